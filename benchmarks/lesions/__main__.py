"""Breast-lesion detectors, as ANNs and as spiking networks, beside the papers' figures.

    python -m benchmarks.lesions --out FOLDER [--quick] [--workers N] [PART ...]

The parts are search, small, tiny, busi, mias, short and latency. Runs that FOLDER holds are not
repeated, and --tables only prints them. Without a GPU, a run takes about half an hour.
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

from . import jobs
from .tables import tables

TIMED = ("clean-both", "busi-small", "tiny-yolo")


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
                running[pool.submit(jobs.run, job, out, options.quick, options.method)] = job
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                del running[future]
                outcomes.append(_succeeded(future))
    return outcomes


def _results(out):
    return {path.stem: json.loads(path.read_text()) for path in sorted(out.glob("*.json"))}


def _measure(out, options):
    by_part = jobs.all_jobs(options.backbone)
    if options.quick:
        tiny = {"size": 64, "epochs": 1, "batch_size": 16}
        for part, listed in by_part.items():
            listed = [listed[0], listed[-1]] if part in ("busi", "mias") else listed[:1]
            by_part[part] = [replace(job, recipe=replace(job.recipe, **tiny)) for job in listed]
    parts = options.parts or [*by_part, "latency"]
    done = {name for name, result in _results(out).items() if result.get("complete")}
    wanted = [job for part in parts for job in by_part.get(part, ()) if job.name not in done]
    outcomes = _run_all(wanted, out, options)
    if "latency" in parts:
        with _pool(1) as pool:
            for job in (job for listed in by_part.values() for job in listed):
                if job.name in TIMED and (out / job.name).is_dir():
                    timing = pool.submit(jobs.time_on_this_machine, job, out, options.quick)
                    outcomes.append(_succeeded(timing))
    return all(outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="default: all")
    parser.add_argument("--out", type=Path, help="where runs and their figures are kept")
    parser.add_argument("--quick", action="store_true", help="a few tiny runs, of no meaning")
    parser.add_argument("--tables", action="store_true", help="only print what --out holds")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--backbone", default=Recipe.backbone)
    parser.add_argument("--method", default="quick", help="of the conversion")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*jobs.all_jobs(options.backbone), "latency"}:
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
