"""A run on a Dask cluster: each task is a few images, which a worker reads, segments and writes by itself."""

import getpass
import logging
import pickle
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import cache, lru_cache
from itertools import count, islice
from pathlib import Path

import torch

from gpuseg.jobs._device import choose_device, usable_cores
from gpuseg.jobs._locks import locked
from gpuseg.jobs._outcome import Outcome, Report, RunStopped
from gpuseg.jobs._plan import Plan
from gpuseg.jobs._sources import Source
from gpuseg.jobs._worker import Worker

try:
    import cloudpickle
    import distributed
    from distributed.client import ClosedClientError
    from distributed.comm import get_address_host
except ImportError:
    raise ValueError("--scheduler needs Dask; install it with pip install 'gpuseg[dask]'") from None

TASK_IMAGES = 256
TASKS_PER_THREAD = 2  # in flight: one running, and one ready to follow it
SECONDS_TO_CONNECT, SECONDS_BETWEEN_LOOKS, SECONDS_BETWEEN_COUNTS = 10, 0.02, 1
EMPTY_COUNTS_BEFORE_NOTE = 10

_seat_lock = ExitStack()  # held for as long as a worker's process lives


class Cluster:
    def __init__(self, address: str, plan: Plan, device: str) -> None:
        self._address = address
        self._threads: Counter[str] = Counter()  # of the workers, by host
        self._next_count, self._empty_counts = 0.0, 0
        # With a name of its own, so that a worker keeps what it has learnt for this run and no other
        self._job = cloudpickle.dumps((uuid.uuid4(), plan._replace(base=Path.cwd()), device))
        self._connect().close()

    def run(self, sources: Iterable[Source], total: int) -> Generator[Report, None, None]:
        try:
            with self._connect() as client:
                yield from self._run_until_known(client, iter(sources), total)
        except ValueError as error:
            raise RunStopped(str(error)) from error
        except (OSError, CancelledError, ClosedClientError) as error:
            raise RunStopped(f"lost the Dask scheduler at {self._address}; run again to resume") from error

    def _connect(self) -> distributed.Client:
        try:
            if not self._address:  # Dask would start a cluster of its own
                raise ValueError("the address is empty")
            return distributed.Client(self._address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise ValueError(f"cannot reach a Dask scheduler at {self._address}: {error}") from error

    def _run_until_known(self, client: distributed.Client, sources: Iterator[Source], total: int) -> Iterator[Report]:
        """Run all sources. Those of a task that Dask gave up on then run alone, as a death takes bystanders along."""
        suspects: list[Source] = []
        yield from self._run(client, sources, total, suspects)
        for suspect in suspects:
            culprits: list[Source] = []
            yield from self._run(client, iter([suspect]), 1, culprits)
            for path in (Path(culprit.path) for culprit in culprits):
                yield Outcome(path, f"cannot segment {path}: it kills its Dask worker, which may lack the memory")

    def _run(
        self, client: distributed.Client, sources: Iterator[Source], left: int, killers: list[Source]
    ) -> Iterator[Report]:
        flying: dict[distributed.Future, list[Source]] = {}
        while left or flying:
            self._count_threads(client)
            room = TASKS_PER_THREAD * max(self._threads.total(), 1)
            while left and len(flying) < room:
                task = list(islice(sources, min(TASK_IMAGES, 1 + left // (2 * room))))  # smaller towards the end
                left -= len(task)
                flying[client.submit(_work, self._job, pickle.dumps(task), dict(self._threads), pure=False)] = task
            time.sleep(SECONDS_BETWEEN_LOOKS)
            for future in [future for future in flying if future.done()]:
                yield from _reports(future, flying.pop(future), killers)

    def _count_threads(self, client: distributed.Client) -> None:
        """Keep up with the workers that join and leave."""
        if client.status != "running":
            raise ConnectionError
        if time.monotonic() < self._next_count:
            return
        self._threads, self._next_count = Counter(), time.monotonic() + SECONDS_BETWEEN_COUNTS
        for worker, threads in client.nthreads().items():
            self._threads[get_address_host(worker)] += threads
        self._empty_counts = 0 if self._threads else self._empty_counts + 1
        if self._empty_counts == EMPTY_COUNTS_BEFORE_NOTE:
            logging.getLogger("gpuseg").warning("note: waiting for a worker to join the Dask cluster")


def _reports(future: distributed.Future, task: list[Source], killers: list[Source]) -> Iterator[Report]:
    try:
        reports = future.result()
    except distributed.KilledWorker:
        killers += task
        return
    except (RunStopped, CancelledError):
        raise
    except Exception as error:
        raise RunStopped(f"a Dask worker cannot run the job: {type(error).__name__}: {error}") from error
    new = {Path(source.path) for source in task if not source.begun}  # a worker may have died after writing them
    yield from (report._replace(skipped=False) if report and report.path in new else report for report in reports)


def _work(job: bytes, task: bytes, threads_by_host: dict[str, int]) -> list[Report]:
    """Run one task, on a worker."""
    here = distributed.get_worker()
    neighbours = threads_by_host.get(get_address_host(here.address), here.state.nthreads)
    torch.set_num_threads(max(1, usable_cores() // neighbours))
    return list(_worker(job).run(pickle.loads(task)))


@lru_cache(maxsize=4)
def _worker(job: bytes) -> Worker:
    _, plan, device = pickle.loads(job)
    return Worker(plan, choose_device(device, _seat() if torch.cuda.device_count() > 1 else None))


@cache
def _seat() -> int:
    """Return the first seat that no other worker on this machine holds. One that dies leaves its own free.

    A seat goes by its GPU's UUID, as workers may number the GPUs differently: Dask-CUDA rotates the list.
    """
    for seat in count():
        turn, index = divmod(seat, torch.cuda.device_count())
        gpu = torch.cuda.get_device_properties(index).uuid
        path = Path(tempfile.gettempdir(), f"gpuseg-{getpass.getuser()}-{gpu}-{turn}")
        path.touch()
        if _seat_lock.enter_context(locked(path, exclusive=True, wait=False)):
            break
    return seat
