"""DTLN's denoising mask and Silero's voice detection as spiking networks, with default settings.

    python -m benchmarks.recurrent [--models dtln silero] [--spikes one-message] [--format csv]

The first half of speech.wav calibrates, and the second is measured, from rest, as one clip.
"""

import argparse
import time
from typing import get_args

import numpy as np
import onnxruntime
import soundfile
from numpy.lib.stride_tricks import sliding_window_view

import neurodeploy as nd
from neurodeploy.results.tables import Column, Format, Table
from neurodeploy.tasks.held_out import output_error

from .models import DATA

MODELS = {
    "dtln": ("dtln_model_1.onnx", (1, 2, 128, 2)),
    "silero": ("silero_vad_16k_op15.onnx", (2, 1, 128)),
}
"""Each one's file, and the shape of its state."""
NOISE_DB = 5


def path_of(name):
    return DATA / "audio" / MODELS[name][0]


def frames(name, sound, seed):
    if name == "silero":  # 512 new samples, after the 64 before them.
        return sliding_window_view(np.pad(sound, (64, 0)), 576)[::512]
    noise = np.random.default_rng(seed).normal(0, sound.std() / 10 ** (NOISE_DB / 20), len(sound))
    return np.abs(np.fft.rfft(sliding_window_view(sound + noise, 512)[::128]))[:, None]


def recordings(name):
    """One clip to calibrate on, and one to measure on."""
    halves = np.array_split(soundfile.read(DATA / "audio" / "speech.wav")[0], 2)
    return [frames(name, half, seed)[None].astype("f4") for seed, half in enumerate(halves)]


def in_onnxruntime(name, clip):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path_of(name), options)
    names, state = [x.name for x in session.get_inputs()], np.zeros(MODELS[name][1], "f4")
    answers = []
    for frame in clip:
        feed = dict(zip(names, (frame[None], state, np.array(16000)), strict=False))
        answer, state = session.run(None, feed)
        answers.append(answer[0])
    return np.array(answers)


def measure(name, settings):
    (calibration, test), start = recordings(name), time.process_time()
    snn = nd.convert(path_of(name), calibration, **settings)
    seconds = time.process_time() - start
    ours, wanted = nd.simulate(snn, test).output[0], in_onnxruntime(name, test[0])
    same = np.mean((ours > 0.5) == (wanted > 0.5)) if name == "silero" else None
    (cost,) = nd.energy(snn, test, path_of(name), ["45nm-fp32"]).estimates.values()
    figures = cost.snn, cost.host, cost.ann_dense, cost.snn / cost.ann_dense, snn.latency_steps
    return name, len(wanted), output_error([ours], [wanted]), same, *figures, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--spikes")
    parser.add_argument("--tolerance", type=float)
    parser.add_argument("--format", choices=get_args(Format), default="markdown")
    options = parser.parse_args()
    settings = {key: x for key in ("spikes", "tolerance") if (x := getattr(options, key))}
    columns = [Column("Model"), Column("Frames", ","), Column("Error", ".3f")]
    columns += [Column("Same decision", ".1%"), Column("SNN", "J"), Column("Host's part", "J")]
    columns += [Column("Dense ANN", "J"), Column("Share", ".2f"), Column("Latency steps", ",")]
    columns += [Column("Conversion, CPU", "s")]
    rows = [measure(name, settings) for name in options.models]
    print(Table("Energy for a frame, at 45nm-fp32", columns, rows).render(options.format))


if __name__ == "__main__":
    main()
