"""Runs batches for NeuroDeploy's "lava" back end: one line of JSON in, one out, arrays in files."""

import json
import os
import select
import signal
import sys
import threading
from pathlib import Path

import numpy as np

from .core import Drive, NeuroDeployError, RangeError
from .on_lava.session import Session
from .plan import Plan
from .storage import read_network


def _stop_with_caller() -> None:
    """Standard input closes when the caller dies, which may be in the middle of a batch."""
    watch = select.poll()
    watch.register(sys.stdin, select.POLLHUP)
    watch.poll()
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def serve(steps: int, exchange: Path) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Lava prints too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=_stop_with_caller, daemon=True).start()
    network = read_network()
    names = [layer.name for layer in network.layers]

    def allocate(name: str, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        path = exchange / f"layer{names.index(name)}.npy"
        return np.lib.format.open_memmap(path, "w+", dtype, shape)

    try:
        with Session(Plan(network, steps), names) as session:
            for line in sys.stdin:
                timed, follows = json.loads(line)
                drives = [
                    Drive(source, np.load(exchange / f"input{index}.npy"), timed[index])
                    for index, source in enumerate(network.inputs)
                ]
                if not follows:
                    session.reset()
                session.run(drives, allocate)
                print(json.dumps({}), file=replies)
    except RangeError as error:
        print(json.dumps({"range": error.args[0]}), file=replies)
    except NeuroDeployError as error:
        print(json.dumps({"error": str(error)}), file=replies)


if __name__ == "__main__":
    serve(int(sys.argv[1]), Path(sys.argv[2]))
