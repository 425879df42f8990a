"""Times the CPU engine beside its peers, through `nd.simulate`.

pip install --no-deps -r benchmarks/requirements-peers.txt
python -m benchmarks.speed [FILE.nir ...] [--sections NAME ...] [--threads N] [--quick]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from math import prod
from pathlib import Path

import numba
import numpy as np
import torch

import neurodeploy as nd
from neurodeploy.results.tables import Column, Table
from neurodeploy_sim.engines.cpu.native import WIDE, aligned
from neurodeploy_sim.engines.cpu.vectors import load, registers, size, store, zeros

from .models import DATA
from .peers import spikingjelly_steps
from .speed_shapes import layers, whole_models
from .speed_tools import AGREEMENT, RESNETS, agreement_with, convert_resnet, ours, seconds, subject
from .speed_twin import Sinabs, SnnTorch, SpikingJelly, Twin
from .trained_snns import in_snntorch, keywords

SMALL = 500_000
"""Networks with more neurons would take Lava minutes."""

LANES = 32 if WIDE else 16


def _modes(batch, quick):
    """Each peer's name, neurons, whether it takes all steps at once, and whether it is compiled."""
    yield "SpikingJelly, single-step" + ", compiled" * (not quick), SpikingJelly, False, not quick
    if batch == 1:
        yield "SpikingJelly, multi-step", SpikingJelly, True, False
        yield "snnTorch", SnnTorch, False, False
        yield "Sinabs", Sinabs, True, False


def peers(options):
    rows = []
    for name, network, images in options.subjects:
        for batch in (1, 4 if options.quick else 32):
            x = images[:batch]
            own = ours(network, x, options.threads)
            for mode, *settings in _modes(batch, options.quick):
                torch.compiler.reset()
                twin, answers = Twin(network, *settings), []

                def peer(twin=twin, x=x, answers=answers):
                    answers.append(twin.simulate(x))

                mine, theirs = seconds([own, peer], options.budget, options.clock)
                same = np.mean(answers[-1].argmax(1) == own().output.argmax(1))
                rows.append((name, batch, mode, theirs / batch, mine / batch, theirs / mine, same))
    columns = [Column("Network"), Column("Batch", "d"), Column("Peer"), Column("Peer's time", "s")]
    columns += [Column("Ours", "s"), Column("Speed-up", ".1f"), Column("Same answer", ".0%")]
    return Table("Time an image", columns, rows)


def equal_accuracy(options):
    """Our cheapest conversion beside SpikingJelly's fastest mode, at the steps that it needs."""
    rows = []
    for name, rated, images in options.subjects:
        resnet = next(key for key, each in RESNETS.items() if each[2] == images.shape[1:])
        build, data, _ = RESNETS[resnet]
        calibration, test = data("calibration")[0], data("test")[0]
        network = nd.convert(build(), calibration, spikes="weighted")
        agreement = agreement_with(build(), network, test)
        steps = options.peer_steps.get(resnet) or spikingjelly_steps(build(), calibration, test)[0]
        for batch in (1, 4 if options.quick else 32):
            twins = [
                Twin(rated, *settings)
                for _, *settings in _modes(batch, options.quick)
                if settings[0] is SpikingJelly
            ]
            timed = [partial(each.simulate, images[:batch]) for each in twins]
            torch.compiler.reset()
            own = ours(network, images[:batch], options.threads)
            mine, *theirs = seconds([own, *timed], options.budget, options.clock)
            peer = min(theirs) * steps / rated.steps
            rows.append((name, batch, steps, peer / batch, agreement, mine / batch, peer / mine))
    columns = [Column("Network"), Column("Batch", "d"), Column("Peer's steps", "d")]
    columns += [Column("Peer's time", "s"), Column("Our agreement", ".1%"), Column("Ours", "s")]
    title = f"Time an image, at {AGREEMENT:.0%} agreement"
    return Table(title, [*columns, Column("Speed-up", ".0f")], rows)


def trained(options):
    folder = DATA / "trained_snns"
    network = nd.load(folder / "keywords.nir", dt=1e-4, reset="subtract")
    inputs = np.load(folder / "keywords_inputs.npz")["inputs"].astype(np.float32)
    timed = ours(network, inputs, options.threads), partial(in_snntorch, keywords(DATA), inputs)
    mine, theirs = seconds(timed, options.budget, options.clock)
    columns = [Column("Network"), Column("snnTorch", "s"), Column("Ours", "s")]
    rows = [("keywords.nir", theirs, mine, theirs / mine)]
    return Table(f"Time a batch of {len(inputs)}", [*columns, Column("Speed-up", ".1f")], rows)


def lava(options):
    rows = []
    for name, network, images in options.subjects:
        if sum(prod(layer.shape) for layer in network.layers) < SMALL:
            (mine,) = seconds([ours(network, images[:1], options.threads)], options.budget)
            (theirs,) = seconds([partial(nd.simulate, network, images[:1], "lava")], options.budget)
            rows.append((name, theirs, mine, theirs / mine))
    columns = [Column("Network"), Column("Lava", "s"), Column("Ours", "s")]
    return Table(
        "Time an image, once Lava has started", [*columns, Column("Speed-up", ",.0f")], rows
    )


@numba.njit
def _add_rows(address, rounds):
    """Nothing but 16-bit additions of rows that lie in the first-level cache."""
    sums = registers(zeros(np.int16, LANES))
    for turn in range(rounds):
        for each in range(8):
            sums[each] = sums[each] + load(
                sums[0], address + (turn % 16 * 8 + each) * size(sums[0])
            )
    for each in range(8):
        store(address + each * size(sums[0]), sums[each])


def cores(options):
    memory, rounds = aligned((128, LANES), np.int16), 1 << 20
    (adding,) = seconds([partial(_add_rows, memory.ctypes.data, rounds)], 0.2, options.clock)
    limit, rows = rounds * 8 * LANES / adding, []
    for name, network, images in options.subjects:
        for batch in (1, 4 if options.quick else 32):
            runs = [ours(network, images[:batch], threads) for threads in (1, 2)]
            one, two = seconds(runs, 2 * options.budget)
            rate = runs[0]().accumulates.sum() / one
            rows.append(
                (name, batch, rate / 1e9, rate / limit, one / batch, two / batch, one / two)
            )
    columns = [Column("Network"), Column("Batch", "d"), Column("Billion accumulates/s", ".0f")]
    columns += [Column("Of the limit", ".0%"), Column("One thread", "s")]
    columns += [Column("Two threads", "s"), Column("Speed-up", ".2f")]
    note = (
        f"One core's limit is {limit / 1e9:.0f} billion 16-bit additions a second from its cache."
    )
    return Table("Use of the cores", columns, rows, [note])


def memory(options):
    """The networks are converted afresh, with room in the chip's range for long runs."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        file, inputs = f"{folder}/network.nir", f"{folder}/images.npy"

        def peak(simulator, steps=32, batches=1):
            arguments = simulator, file, inputs, steps, batches, options.threads
            command = [sys.executable, "-m", "benchmarks.speed_memory", *map(str, arguments)]
            return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

        for name in list(RESNETS)[: 1 if options.quick else None]:
            _, network, images = subject(name, convert_resnet(name, max_steps=640))
            nd.save(network, file, overwrite=True)
            ours(network, images[:1], 1)()  # Fills the compile cache.
            for batch in (1, 32):
                np.save(inputs, images[:batch])
                theirs, mine = peak("spikingjelly"), peak("neurodeploy")
                longer, more = peak("neurodeploy", steps=320), peak("neurodeploy", batches=10)
                rows.append((name, batch, theirs, mine, mine / theirs, longer, more))
    columns = [Column("Network"), Column("Batch", "d"), Column("SpikingJelly", ",.0f")]
    columns += [Column("Ours", ".0f"), Column("Share", ".0%"), Column("10 x steps", ".0f")]
    return Table("Peak memory of the process, MB", [*columns, Column("10 x samples", ".0f")], rows)


SECTIONS = {
    "peers": peers,
    "equal": equal_accuracy,
    "trained": trained,
    "lava": lava,
    "cores": cores,
    "memory": memory,
    "models": whole_models,
    "layers": layers,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path, help="by default the ResNets are converted")
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="fewer cases, no torch.compile")
    parser.add_argument("--busy", action="store_true", help="count CPU time, on a shared machine")
    parser.add_argument(
        "--peer-steps",
        type=json.loads,
        default={},
        help="""those that SpikingJelly needs, if known: '{"ResNet-18": 256}'""",
    )
    options = parser.parse_args()
    options.budget = 0.2 if options.quick else 1.0
    options.clock = time.process_time if options.busy else time.perf_counter
    torch.set_num_threads(options.threads)
    options.subjects = [subject(path.name, nd.load(path)) for path in options.files]
    if not options.files and {"peers", "equal", "lava", "cores"} & set(options.sections):
        names = list(RESNETS)[: 1 if options.quick else None]
        options.subjects = [subject(name, convert_resnet(name)) for name in names]
    vectors = "AVX-512" if WIDE else "no AVX-512"
    print(f"{options.threads} thread(s), {vectors}, torch {torch.__version__}", flush=True)
    for name in options.sections:
        print(f"\n{SECTIONS[name](options).render('markdown')}", flush=True)


if __name__ == "__main__":
    main()
