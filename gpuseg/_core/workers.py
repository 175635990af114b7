"""Runs CPU chunks side by side. Gathers and scatters use one thread, so this is what fills the other cores."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

MAX_WORKERS = 8  # they share the interpreter's lock between operations

Job = TypeVar("Job")
Result = TypeVar("Result")


def map_in_order(work: Callable[[Job], Result], jobs: Sequence[Job], *, side_by_side: bool) -> Iterator[Result]:
    """Yield `work(job)` for each job. Side by side, workers divide `torch.get_num_threads()` between them."""
    threads = torch.get_num_threads()
    workers = min(threads, len(jobs), MAX_WORKERS) if side_by_side else 1
    if workers <= 1:
        yield from map(work, jobs)
        return
    with ThreadPoolExecutor(workers, initializer=_limit_this_thread, initargs=(_openmp(), threads // workers)) as pool:
        pending: deque[Future[Result]] = deque()
        for job in jobs:
            pending.append(pool.submit(copy_context().run, work, job))
            if len(pending) > 2 * workers:  # bounds the results held, and the wait after an error
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@cache
def _openmp() -> ThreadpoolController:
    """The OpenMP runtimes whose limit belongs to the calling thread, unlike that of `torch.set_num_threads`."""
    return ThreadpoolController().select(prefix=["libgomp", "libiomp", "libomp"])


def _limit_this_thread(openmp: ThreadpoolController, threads: int) -> None:
    torch.get_num_threads()  # PyTorch sets a thread's limit on first use, which must come before ours
    openmp.limit(limits=threads)
