"""Runs this spiking network in Lava. Without inputs, it checks itself against recorded spikes."""

import argparse
import signal
import sys
from collections import Counter
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from .core import RECORDED, Drive, drive_batches, request_for, require_kind, staged, steps_for
from .host import model_output
from .on_lava.process import chip_is_present
from .on_lava.session import Session
from .plan import Plan
from .storage import BUNDLE, read_network

BATCH = 16


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("inputs", nargs="*", type=Path, help=".npy files, one for each input of the source model")
    add("--out", type=Path, default=Path("outputs.npz"), help="where their outputs go")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    add("--cpu", action="store_true", help="simulate, even where a chip is present")
    add("--stock-models", action="store_true", help="take Lava's own, slower CPU models")
    return parser.parse_args()


def announce(plan: Plan, record: list[str], options: argparse.Namespace) -> Session:
    on_chip = chip_is_present() and not options.cpu
    session = Session(plan, record, on_chip, options.stock_models)
    circuit = session.process.circuit
    kinds = Counter(part.kind for part in circuit.parts)
    where = "Loihi 2" if on_chip else "the CPU, simulating Loihi 2 in fixed point"
    print(f"Running on {where} ({type(session.config).__name__}).")
    print("Processes:", ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items())))
    lines = [f"{name!r}: needs microcode, as {why}" for name, why in circuit.microcode.items()]
    print("No known hardware model:", *lines or ["none"], sep="\n  ", flush=True)
    return session


def run_samples(session: Session, drives: list[Drive]) -> dict[str, np.ndarray]:
    """Each from rest."""
    if not session.plan.stateful:
        return session.run(drives)
    runs = []
    for index in range(len(drives[0])):
        session.reset()
        runs.append(session.run([drive[index : index + 1] for drive in drives]))
    return {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}


def check(options: argparse.Namespace) -> bool:
    network = read_network()
    with np.load(BUNDLE / RECORDED) as file:
        recorded = dict(file)
    inputs = tuple(recorded[f"input{index}"] for index in range(len(network.inputs)))
    [drives] = drive_batches(network, inputs, len(inputs[0]))
    plan = Plan(network, steps_for(network, drives, None))
    with announce(plan, [layer.name for layer in network.layers], options) as session:
        trains = run_samples(session, drives)
    matches = True
    for index, layer in enumerate(network.layers):
        expected = recorded[f"layer{index}"]
        if wrong := np.count_nonzero(trains[layer.name] != expected):
            print(f"Layer {layer.name!r} differs in {wrong:,} of {expected.size:,} values.")
            matches = False
    if matches:
        counts = f"{len(network.layers)} layers, {plan.steps} steps, {len(inputs[0])} samples"
        print(f"Every spike matches the recording: {counts}.")
    return matches


def infer(options: argparse.Namespace) -> None:
    network = read_network()
    if len(options.inputs) != len(network.inputs):
        names = ", ".join(repr(source.name) for source in network.inputs)
        raise ValueError(f"Give one .npy file for each of the model's inputs: {names}.")
    inputs = tuple(np.load(path) for path in options.inputs)
    batches = list(drive_batches(network, inputs, BATCH))
    plan = Plan(network, request_for(network, steps_for(network, batches[0], None)).steps)
    require_kind(options.out, folder=False)
    with staged(options.out, options.overwrite) as fresh:
        with announce(plan, list(network.tail.inputs), options) as session:
            results = [model_output(plan, run_samples(session, drives)) for drives in batches]
        rows = (each if isinstance(each, tuple) else (each,) for each in results)
        with fresh.open("wb") as file:
            np.savez(file, *map(np.concatenate, zip(*rows, strict=True)))
    print(f"Wrote the model's outputs, in order, to {options.out}.")


def main() -> int:
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if not options.inputs:
            return 0 if check(options) else 1
        infer(options)
    except KeyboardInterrupt:
        return 130
    except (BadZipFile, EOFError, OSError, ValueError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return 0
