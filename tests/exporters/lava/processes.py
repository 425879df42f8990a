import contextlib
import subprocess
import time

import psutil


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    return done.returncode, done.stdout + done.stderr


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
