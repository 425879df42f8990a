"""How long the command line takes to answer, with a warm compile cache.

python -m benchmarks.startup [--quick]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import neurodeploy as nd
from neurodeploy.results.tables import Column, Table

from .models import DATA, mnist

COMMANDS = "--help", "simulate mnist-8.nir digits.npy"


def seconds(command, folder):
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "neurodeploy", *command.split()]
    subprocess.run(arguments, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true")
    runs = 3 if parser.parse_args().quick else 15
    images, rows = mnist("train")[0][:100], []
    with tempfile.TemporaryDirectory() as folder:
        network = nd.convert(DATA / "onnx_models" / "mnist-8.onnx", images, method="quick")
        nd.save(network, f"{folder}/mnist-8.nir")
        np.save(f"{folder}/digits.npy", images[:10])
        for command in COMMANDS:
            _, *times = (seconds(command, folder) for _ in range(runs + 1))
            rows.append((f"neurodeploy {command}", statistics.median(times)))
    columns = [Column("Command"), Column("Median", "s")]
    print(Table(f"Start to exit, {runs} runs, on 10 images", columns, rows).render("markdown"))


if __name__ == "__main__":
    main()
