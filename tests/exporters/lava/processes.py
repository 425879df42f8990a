import contextlib
import time

import psutil


def still_running(processes, seconds=20):
    """Those that have not ended in time. A container's first process may never reap them."""
    deadline = time.monotonic() + seconds
    while True:
        alive = []
        for each in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                if each.status() != psutil.STATUS_ZOMBIE:
                    alive.append(each)
        if not alive or time.monotonic() > deadline:
            return alive
        time.sleep(0.05)
