"""The CPU engine on weighted, one-message and sigma-delta networks, against their ANNs.

    python -m benchmarks.speed_frames [--cache FOLDER] [ROW ...]

Both sides take one sample a call on one thread, the ANN in onnxruntime. They take turns, and times
are CPU times. Ours include quantising the input, the counts and the tail. The rows are those of
`benchmarks.efficiency`, whose --cache this can share, and the clips of `benchmarks.streams`.
"""

import argparse
import time
from itertools import cycle, islice

import numpy as np
import torch

import neurodeploy as nd
from neurodeploy.ann.source import open_model
from neurodeploy.results.tables import Column, Table

from . import efficiency, streams
from .rows import parsed
from .speed_tools import seconds

SAMPLES, BUDGET = 16, 1.5


def on_stills(row, cache):
    model, _, test = efficiency.task(row.partition("-")[0])
    if not (cache / f"{row}.nir").exists():
        efficiency.result(row, cache, False)
    snn = nd.load(cache / f"{row}.nir")
    images = test if isinstance(test, np.ndarray) else (x for batch in test for x in batch)
    images = np.stack(list(islice(images, SAMPLES)))
    ann, running = streams.in_onnxruntime(open_model(model, images[:1])), nd.stream(snn, "cpu", 1)
    ours, theirs = cycle(images), cycle(images)
    calls = (
        lambda: running.step(next(ours)),
        lambda: ann(next(theirs)),
        lambda: nd.simulate(snn, images, "cpu", 1),
    )
    alone, dense, together = seconds(calls, BUDGET, time.thread_time)
    return snn, dense, alone, together / SAMPLES


def on_clip(clip, cache):
    """The mean over the whole clip, but for the first frame, which compiles."""
    model, times = open_model(streams.CFG), []
    snn = streams.network(model, clip, cache)
    ann, running = streams.in_onnxruntime(model), nd.stream(snn, "cpu", 1)
    frames = streams.frames_of(streams.CLIPS[clip][0], *model.input_shapes)
    while some := list(islice(frames, SAMPLES)):
        turns = [[streams.timed(call, x)[1] for x in some] for call in (ann, running.step)]
        times += zip(*turns, strict=True)
    return snn, *np.mean(times[1:], axis=0), None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    names, rows = [*efficiency.ROWS, *streams.CLIPS], []
    torch.set_num_threads(1)
    with parsed(parser, names) as options:
        for row in options.rows or names:
            measure = on_clip if row in streams.CLIPS else on_stills
            snn, dense, alone, together = measure(row, options.cache)
            times = [each and each * 1e3 for each in (dense, alone, together)]
            ratios = [each and each / dense for each in (alone, together)]
            rows.append([row, snn.metadata["conversion"]["spikes"], *times, *ratios])
    columns = [Column("Network"), Column("Spikes")]
    columns += [Column(f"{each} (ms)", ".2f") for each in ("ANN", "step", "simulate")]
    columns += [Column(f"{each} over ANN", ".2f") for each in ("step", "simulate")]
    title = f"Time a sample: alone in a stream's step, and in a batch of {SAMPLES} in simulate"
    print(Table(title, columns, rows).render("markdown"))


if __name__ == "__main__":
    main()
