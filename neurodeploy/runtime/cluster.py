"""Spreads batches over a Dask cluster, and returns their results in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

from neurodeploy_sim.core.errors import NeuroDeployError

if TYPE_CHECKING:
    from distributed import Client, Future

Shared = TypeVar("Shared")
Batch = TypeVar("Batch")
Result = TypeVar("Result")

BATCHES_PER_THREAD = 2
"""One batch runs while the next one travels."""

CONNECT_SECONDS = 10
WORKER_SECONDS = 60


def map_batches(
    function: Callable[[Shared, Batch], Result],
    shared: Shared,
    batches: Iterable[Batch],
    scheduler: str | Client | None,
) -> Iterator[Result]:
    """Yield `function(shared, batch)` for each batch, computed on the scheduler's workers.

    `shared` is sent once, and is one object for all calls on a worker. Batches are read only as
    results are taken. The work of a worker that dies is done again by another. Without a
    scheduler everything runs in this process. The chunks of a clip go to one worker together.
    """
    if scheduler is None:
        yield from (function(shared, batch) for batch in batches)
        return
    with _connected(scheduler) as client:
        from distributed import CancelledError, KilledWorker

        # As a task's result, unlike scattered data, it can be made again when its workers die.
        everywhere = client.submit(_Sealed(shared).open, key=f"shared-{uuid4().hex}")
        pending: deque[Future] = deque()
        try:
            for _, group in groupby(batches, lambda x: getattr(x, "clips", None) or object()):
                task = _Sealed(list(group)).apply
                pending.append(client.submit(task, function, everywhere, pure=False))
                while len(pending) >= BATCHES_PER_THREAD * _threads(client):
                    yield from _result(client, pending.popleft())
            while pending:
                yield from _result(client, pending.popleft())
        except KilledWorker as error:
            raise NeuroDeployError(
                f"Every worker that ran one of the batches died, last {error.last_worker.address}. "
                "Give the workers more memory, and look at their logs."
            ) from None
        except CancelledError as error:
            raise _dropped(error) from None
        finally:
            for future in (*pending, everywhere):
                future.release()


class _Sealed:
    """Hides a value from Dask, which would search it for tasks and rebuild its containers."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def open(self) -> _Sealed:
        return self

    def apply(self, function: Callable[[Any, Any], Any], shared: _Sealed) -> Any:
        return [function(shared.value, each) for each in self.value]


@contextmanager
def _connected(scheduler: str | Client) -> Iterator[Client]:
    """A client that is passed in stays open."""
    try:
        from distributed import Client
    except ImportError:
        raise NeuroDeployError(
            "Running on a cluster needs Dask: pip install 'neurodeploy[cluster]'."
        ) from None
    if isinstance(scheduler, Client):
        if scheduler.status != "running":
            raise NeuroDeployError(f"The Dask client is {scheduler.status}. Open a new one.")
        yield scheduler
        return
    if not isinstance(scheduler, str) or not scheduler:
        raise NeuroDeployError(
            f"scheduler must be an address such as tcp://host:8786 or a Dask client, "
            f"not {scheduler!r}."
        )
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise NeuroDeployError(
            f"No Dask scheduler answers at '{scheduler}' ({error}). "
            "Pass the address that `dask scheduler` prints."
        ) from None
    with client:
        yield client


def _dropped(error: BaseException) -> NeuroDeployError:
    return NeuroDeployError(f"The Dask scheduler dropped the job ({error}). Is it still running?")


def _threads(client: Client) -> int:
    """The cluster's size now, since workers come and go. Waits a while for the first."""
    try:
        if not (threads := sum(client.nthreads().values())):
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        raise NeuroDeployError(
            f"The Dask scheduler has had no worker for {WORKER_SECONDS} s. "
            f"Start one with `dask worker {client.scheduler.address}`."
        ) from None
    except OSError as error:
        raise _dropped(error) from None
    return max(threads, 1)


def _result(client: Client, future: Future) -> Any:
    """Wait for as long as there are workers."""
    while not future.done():
        with suppress(TimeoutError):
            return future.result(timeout=1)
        _threads(client)
    return future.result()
