"""The saliency paper's comparison of detectors: time and energy for one image, as ANN and as SNN.

    python -m benchmarks.latency [--cache FOLDER] [--run RUN] [ROW ...]

RUN is a lesion detector's folder with its network.nir, such as benchmarks.lesions writes. Rows with
random weights are good to count and to time, but their spikes' energy would mean nothing.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np

import neurodeploy as nd
from neurodeploy.analysis.energy import ann_joules
from neurodeploy.cost.ann_counts import MacCounter
from neurodeploy.cost.prices import load_cost_model
from neurodeploy.results.tables import Column, Table
from neurodeploy.training import open_run

from .baselines import BASELINES
from .models import DATA
from .rows import kept, parsed

COST = "45nm-fp32"
IMAGES = 8
RUNTIMES = ("PyTorch", "onnxruntime", "NeuroDeploy")


def _figures(source, snn, images):
    timings = nd.latency(snn, images, source, threads=1).timings
    times = {each.runtime: each.median for each in timings if each.device == "CPU"}
    layers = MacCounter(source.graph).layers()
    priced = None if source.random_weights else nd.energy(snn, images, None, [COST])
    joules = ann_joules(load_cost_model(COST), layers, True), priced and priced.estimates[COST].snn
    size = images.shape[-1], sum(each.dense_macs for each in layers) / 1e9
    return [*size, *map(times.get, RUNTIMES), snn.latency_steps, *joules]


def _photographs(source, folder, count):
    return np.concatenate(list(nd.open_data(DATA / folder, source.sample_shapes, limit=count)))


def converted(row, cache):
    source, path = BASELINES[row][1](), cache / f"{row}.nir"
    if not path.exists():
        calibration = _photographs(source, "coco128_val", 4 if source.random_weights else 128)
        with warnings.catch_warnings(action="ignore" if source.random_weights else None):
            nd.save(nd.convert(source, calibration, spikes="weighted"), path)
    return source, nd.load(path)


def measure(row, cache):
    if row not in BASELINES:
        detector = open_run(row)
        images = np.concatenate(list(detector.images(DATA / "busi", "unseen", IMAGES)))
        return [Path(row).name, "trained", *_figures(detector.source, detector.network(), images)]
    source, snn = converted(row, cache)
    figures = _figures(source, snn, _photographs(source, "voc100", IMAGES))
    return [BASELINES[row][0], "random" if source.random_weights else "trained", *figures]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--run", action="append", default=[], help="a further detector of ours")
    with parsed(parser, names := [*BASELINES, "busi-small"]) as options:
        chosen, cache = [*(options.rows or names), *options.run], options.cache
        rows = [kept(cache / f"{Path(x).name}.json", measure, x, cache) for x in chosen]
    columns = [Column("Detector"), Column("Weights"), Column("Image side", "d")]
    columns += [Column("Billion MACs", ".2f"), Column("ANN, PyTorch", "s")]
    columns += [Column("ANN, onnxruntime", "s"), Column("SNN", "s"), Column("SNN steps", ",d")]
    columns += [Column("ANN energy", "J"), Column("SNN energy", "J")]
    print(Table("One image, on one thread", columns, rows).render("markdown"))


if __name__ == "__main__":
    main()
