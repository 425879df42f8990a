"""What hundreds of Lava's processes need from the operating system."""

import contextlib
import gc
import mmap
import multiprocessing
import os
import resource
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from types import SimpleNamespace
from unittest import mock

from lava.magma.runtime import runtime
from lava.magma.runtime.message_infrastructure.shared_memory_manager import SharedMemoryManager

FILES_A_PROCESS = 20
SHARED_MEMORY, AMPLE_BYTES = "/dev/shm", 1 << 30


def raise_limits(processes: int) -> bool:
    """Make room for open files and for the compiler's recursion. Return whether that worked."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + 2 * processes))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 256 + FILES_A_PROCESS * processes
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return allowed == wanted


@contextlib.contextmanager
def starting(processes: int) -> Iterator[None]:
    """Start Lava's runtime in this block."""
    cramped = os.path.isdir(SHARED_MEMORY) and shutil.disk_usage(SHARED_MEMORY).free < AMPLE_BYTES
    with contextlib.ExitStack() as stack:
        if not raise_limits(processes) or cramped:
            # Forked processes can share memory that has no file, and one queue for their errors.
            errors = multiprocessing.Queue()  # type: ignore[var-annotated]
            stack.enter_context(mock.patch.object(runtime, "Queue", lambda: errors))
            stack.enter_context(
                mock.patch.object(SharedMemoryManager, "create_shared_memory", _anonymous_memory)
            )
        stack.enter_context(mock.patch.object(_lifeline, "wanted", True))
        gc.freeze()  # Or each process would copy the pages that the collector visits.
        stack.callback(gc.unfreeze)
        yield


def _anonymous_memory(_: SharedMemoryManager, size: int) -> SimpleNamespace:
    return SimpleNamespace(buf=memoryview(mmap.mmap(-1, size)))


class _Lifeline:
    """Ends Lava's processes when their parent dies, even if it is killed outright."""

    def __init__(self) -> None:
        self.wanted = False
        self.reading, self.writing = os.pipe()
        os.register_at_fork(after_in_child=self._follow_parent)

    def _follow_parent(self) -> None:
        if self.wanted:
            self.wanted = False
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
            os.close(self.writing)
            threading.Thread(target=self._wait, daemon=True).start()

    def _wait(self) -> None:
        os.read(self.reading, 1)
        os._exit(1)


_lifeline = _Lifeline()
