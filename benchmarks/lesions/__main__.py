"""Breast-lesion detectors, as ANNs and as spiking networks, beside the papers' figures.

    python -m benchmarks.lesions --out FOLDER [--quick] [--workers N] [PART ...]

The parts are search, designs, best, small, tiny, busi, long, mias, short and lava. Runs that
FOLDER holds are not repeated, and --tables only prints them. A run takes up to 20 minutes.
"""

import argparse
import json
import multiprocessing
import os
import sys
import traceback
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from neurodeploy.training import Recipe
from neurodeploy.training.detector import NETWORK

from . import jobs
from .tables import tables

QUICK = ("teacher", "busi-small", "leaky-both", "source", "mias-transfer-1", "short-csp-n")


def _pool(workers):
    # Forked workers share the decoded images. Only they may touch the GPU.
    return ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))


def _succeeded(future):
    """One failure must not cost the other runs."""
    try:
        print(future.result(), file=sys.stderr, flush=True)
    except Exception:
        traceback.print_exc()
        return False
    return True


def _run_all(waiting, out, options):
    for job in waiting:
        jobs.scans_for(job, options.quick)
    running, outcomes = {}, []
    with _pool(options.workers) as pool:
        while waiting or running:
            busy = [*waiting, *running.values()]
            for job in [job for job in waiting if not any(map(job.needs, busy))]:
                waiting.remove(job)
                running[pool.submit(jobs.run, job, out, options.quick)] = job
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                del running[future]
                outcomes.append(_succeeded(future))
    return outcomes


def _results(out):
    return {path.stem: json.loads(path.read_text()) for path in sorted(out.glob("*.json"))}


def _chosen(options):
    stated = {key: vars(options)[key] for key in ("size", "epochs") if vars(options)[key]}
    changes = {"size": 64, "epochs": 1} if options.quick else stated
    names = options.parts or (QUICK if options.quick else jobs.all_jobs(options.backbone))
    return [
        replace(job, recipe=replace(job.recipe, **changes))
        for part, listed in jobs.all_jobs(options.backbone).items()
        for job in listed
        if part in names or job.name in names
    ]


def _measure(out, options):
    done = {name for name, result in _results(out).items() if result.get("complete")}
    outcomes = _run_all([job for job in _chosen(options) if job.name not in done], out, options)
    if "lava" in options.parts or not (options.parts or options.quick):
        with _pool(1) as pool:
            for name in (name for name in jobs.DETECTORS if (out / name / NETWORK).exists()):
                outcomes.append(
                    _succeeded(pool.submit(jobs.check_in_lava, name, out, options.quick))
                )
    return all(outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="parts, or the names of runs; default: all")
    parser.add_argument("--out", type=Path, help="where runs and their figures are kept")
    parser.add_argument("--quick", action="store_true", help="a few tiny runs, of no meaning")
    parser.add_argument("--tables", action="store_true", help="only print what --out holds")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--backbone", default=Recipe.backbone)
    parser.add_argument("--size", type=int, help="for every run, instead of its own")
    parser.add_argument("--epochs", type=int, help="likewise")
    options = parser.parse_args()
    by_part = jobs.all_jobs(options.backbone)
    names = (job.name for listed in by_part.values() for job in listed)
    if unknown := set(options.parts) - {*by_part, *names, "lava"}:
        parser.error(f"there is no part {unknown.pop()}")
    torch.set_num_threads(1)
    with TemporaryDirectory() as scratch:
        out = options.out or Path(scratch)
        out.mkdir(parents=True, exist_ok=True)
        succeeded = options.tables or _measure(out, options)
        for table in tables(_results(out)):
            print(table.render("markdown"), end="\n\n")
    sys.exit(not succeeded)


if __name__ == "__main__":
    main()
