"""Runs this spiking network in Lava. Without inputs, it checks itself against recorded spikes."""

import argparse
import json
import signal
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from .core import (
    RECORDED,
    Drive,
    Network,
    NeuroDeployError,
    Sequences,
    drive_batches,
    drives_for,
    request_for,
    require_kind,
    staged,
    steps_for,
)
from .host import as_frames, model_output
from .on_lava.probe import measure_lags
from .on_lava.process import chip_is_present
from .on_lava.session import Session
from .plan import Lags, Plan
from .storage import BUNDLE, CHIP_CHECK, read_network

BATCH = 16
BLOCKING = "needs microcode", "out of range"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("inputs", nargs="*", type=Path, help=".npy files, one for each input of the source model")
    add("--out", type=Path, default=Path("outputs.npz"), help="where their outputs go")
    add("--overwrite", action="store_true", help="replace that file if it exists")
    add("--cpu", action="store_true", help="simulate, even where a chip is present")
    add("--stock-models", action="store_true", help="take Lava's own, slower CPU models")
    add("--probe", action="store_true", help="only test and time the adapters, with 12 neurons")
    add("--lags", nargs=2, type=int, metavar=("IN", "OUT"), help="the adapters' steps, if known")
    add("--read", nargs="*", metavar="LAYER", help="check only the outputs and these, as on a chip")
    add("--force", action="store_true", help="try a chip even with layers that are out of range")
    options = parser.parse_args()
    if min(options.lags or [0]) < 0:
        parser.error("--lags takes no negative number")
    options.on_chip = not options.cpu and chip_is_present()
    return options


def probe(on_chip: bool) -> Lags:
    lags = measure_lags(on_chip)
    whose = "The chip's adapters" if on_chip else "The CPU's stand-ins for the adapters"
    print(f"{whose} work, and take these steps: --lags {lags.input} {lags.output}", flush=True)
    return lags


def list_findings(options: argparse.Namespace) -> None:
    """What the checker found. A chip is not given what it is known to get wrong."""
    layers = json.loads((BUNDLE / CHIP_CHECK).read_text("utf-8"))
    counts = Counter(layer["status"] for layer in layers)
    print("On a real Loihi 2:", ", ".join(f"{n} {status}" for status, n in counts.items()) + ".")
    for layer in layers:
        for status, reasons in layer["findings"].items():
            print(f"  {layer['name']!r}: {status}: {'; '.join(reasons)}")
    blocking = {status for layer in layers for status in layer["findings"]} & {*BLOCKING}
    if options.on_chip and blocking - ({BLOCKING[1]} if options.force else set()):
        raise NeuroDeployError(
            f"A chip cannot run this network: a layer {' or is '.join(sorted(blocking))}. "
            "--cpu simulates it, and README.md says what else to do."
        )


def announce(
    network: Network, steps: int, record: Iterable[str], options: argparse.Namespace
) -> Session:
    list_findings(options)
    lags = Lags(*options.lags) if options.lags else probe(True) if options.on_chip else Lags()
    plan = Plan(network, steps, lags, options.read or ())
    session = Session(plan, list(record), options.on_chip, options.stock_models)
    kinds = Counter(part.kind for part in session.process.parts)
    where = "Loihi 2" if options.on_chip else "the CPU, simulating Loihi 2 in fixed point"
    print("Processes:", ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items())))
    print(f"Running on {where} ({type(session.config).__name__}).", flush=True)
    return session


def check(options: argparse.Namespace) -> bool:
    network = read_network()
    names = [layer.name for layer in network.layers]
    if unknown := set(options.read or ()) - set(names):
        raise ValueError(f"There is no layer {min(unknown)!r}. {CHIP_CHECK} lists them.")
    read = names
    if options.on_chip or options.read is not None:
        read = [name for name in names if name in (*network.tail.inputs, *(options.read or ()))]
    with np.load(BUNDLE / RECORDED) as file:
        inputs = tuple(file[f"input{index}"] for index in range(len(network.inputs)))
        recorded = {name: file[f"layer{names.index(name)}"] for name in read}
    drives = drives_for(network, inputs)
    steps = network.steps if network.is_framed else steps_for(network, drives, None)
    with announce(network, steps, read, options) as session:
        trains = session.run(as_frames(network, drives) if network.is_framed else drives)
    matches = True
    for name, expected in recorded.items():
        if len(wrong := np.argwhere(trains[name] != expected)):
            first = tuple(wrong[0])
            print(
                f"Layer {name!r} differs in {len(wrong):,} of {expected.size:,} values. The first "
                f"is {trains[name][first]} for {expected[first]}, in sample {first[0]}, step "
                f"{first[1]}, neuron {wrong[0, 2:].tolist()}."
            )
            matches = False
    if matches:
        layers = f"{len(read)}{f' of {len(names)}' * (read != names)} layers"
        counts = f"{layers}, {steps} steps, {len(recorded[read[0]])} samples"
        print(f"Every spike matches the recording: {counts}.")
    return matches


def answers(session: Session, drives: list[Drive]) -> tuple[np.ndarray, ...]:
    """The model's outputs. Each sample or clip starts from rest."""
    plan = session.plan
    clips = plan.network.is_framed and any(drive.timed for drive in drives)
    if not (clips or plan.network.keeps_state):
        return _outputs(session, drives)
    rows = []
    for index in range(len(drives[0])):
        session.reset()
        frames = as_frames(plan.network, [drive[index : index + 1] for drive in drives])
        rows.append(_outputs(session, frames))
    return tuple(map(np.stack if clips else np.concatenate, zip(*rows, strict=True)))


def _outputs(session: Session, drives: list[Drive]) -> tuple[np.ndarray, ...]:
    output = model_output(session.plan, session.run(drives))
    return output if isinstance(output, tuple) else (output,)


def infer(options: argparse.Namespace) -> None:
    network = read_network()
    if len(options.inputs) != len(network.inputs):
        names = ", ".join(repr(source.name) for source in network.inputs)
        raise ValueError(f"Give one .npy file for each of the model's inputs: {names}.")
    inputs = tuple(np.load(path) for path in options.inputs)
    batches = list(drive_batches(network, inputs, BATCH))
    if network.is_recurrent and not any(drive.timed for drive in batches[0]):
        batches = list(drive_batches(network, tuple(frames[None] for frames in inputs), 1))
    steps = network.steps if network.is_framed else steps_for(network, batches[0], None)
    request_for(network, steps)  # It refuses steps that the network cannot run.
    require_kind(options.out, folder=False)
    with staged(options.out, options.overwrite) as fresh:
        with announce(network, steps, network.tail.inputs, options) as session:
            rows = []
            for number, drives in enumerate(batches, 1):
                print(f"Batch {number:,} of {len(batches):,}.", flush=True)
                rows.append(answers(session, drives))
        outputs = [np.concatenate(each) for each in zip(*rows, strict=True)]
        layout = Sequences.stored_in(network)
        with fresh.open("wb") as file:
            np.savez(file, *(layout.answers(outputs) if layout else outputs))
    print(f"Wrote the model's outputs, in order, to {options.out}.")


def main() -> int:
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if options.probe:
            probe(options.on_chip)
        elif options.inputs:
            infer(options)
        elif not check(options):
            return 1
    except KeyboardInterrupt:
        return 130
    except (BadZipFile, EOFError, OSError, ValueError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return 0
