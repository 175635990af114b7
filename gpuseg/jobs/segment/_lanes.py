"""A lane is a thread, a worker and the buffer that they share. It takes a batch from its files to its results."""

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from gpuseg._core.sizes import host_bytes
from gpuseg.io.results.listing import Source
from gpuseg.jobs._outcome import Outcome
from gpuseg.jobs.segment._batch import BatchLayout
from gpuseg.jobs.segment._buffer import Buffer, SharedBuffer
from gpuseg.jobs.segment._output import sweep_beside
from gpuseg.jobs.segment._plan import Plan
from gpuseg.jobs.segment._process import Died, Local, Remote
from gpuseg.jobs.segment._segmenter import Causes, Segmenter
from gpuseg.jobs.segment._sizing import Sizing
from gpuseg.jobs.segment._transfer import Transfer
from gpuseg.jobs.segment._worker import Done, Item, Worker

Result = TypeVar("Result")

ATTEMPTS = 2  # alone, so that a death is the image's own doing
WORKING_BYTES = 400  # for each pixel that is being segmented
KEPT_BYTES = 16  # of a buffer, for each pixel of a full batch


class Driver:
    """The thread that iterates over the job. It alone calls the method, whenever it is waiting for a lane."""

    def __init__(self, segmenter: Segmenter, transfer: Transfer) -> None:
        self.stopped: Future[Any] = Future()
        self._segmenter, self._transfer = segmenter, transfer
        self._requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def wait_for(self, future: "Future[Result]") -> Result:
        future.add_done_callback(lambda _: self._requests.put(lambda: None))
        while not future.done():
            self._requests.get()()
        return future.result()

    def segment(self, batch: BatchLayout, buffer: Buffer) -> Causes:
        """Called by a lane, which makes the copies itself, while the driver computes for another."""
        answer: Future[Causes] = Future()

        def compute() -> None:
            with self._transfer.computing():
                causes = self._segmenter(batch, *memory)
            answer.set_result(causes)

        with self._transfer.staged(*batch.split(buffer.view(batch.nbytes))) as memory:
            self._requests.put(compute)
            if answer not in wait([answer, self.stopped], return_when=FIRST_COMPLETED).done:
                raise CancelledError
        return answer.result()


class Lane:
    def __init__(self, plan: Plan, sizing: Sizing, segmenter: Segmenter | None, driver: Driver) -> None:
        """With a `segmenter`, the worker segments its batches itself."""
        self._plan, self._driver, self._limits = plan, driver, sizing.limits
        self._buffer = SharedBuffer() if sizing.processes else Buffer()
        worker = Worker(plan, sizing.limits, self._buffer, segmenter)
        self._worker: Local[Worker] = Remote(worker) if sizing.processes else Local(worker)
        # Images too large for every worker to segment one at once go to the driver, in turn.
        self._own_pixels = host_bytes() // (2 * sizing.lanes * WORKING_BYTES) if segmenter else 0

    def carry(self, items: Sequence[Item]) -> list[Done]:
        done: list[Done] = []
        try:
            while len(done) < len(items):
                done += self._carry_batch(items[len(done) :])
        except (Died, MemoryError):
            self._sweep(items[len(done) :])
            done += map(self._carry_alone, items[len(done) :])
        return done

    def persist(self, method: Callable[..., Result], *arguments: object) -> Result:
        """Call the worker, and again if it dies, for steps that may be repeated."""
        for _ in range(ATTEMPTS):
            with suppress(Died):
                return self._worker.call(method, *arguments, unless=self._driver.stopped)
        return self._worker.call(method, *arguments, unless=self._driver.stopped)

    def close(self) -> None:
        self._worker.close()
        self._buffer.close()

    def _carry_batch(self, items: Sequence[Item]) -> list[Done]:
        batch, causes = self._worker.call(Worker.read, items, unless=self._driver.stopped), {}
        if batch.stacks and max(stack.row_weight for stack in batch.stacks) <= self._own_pixels:
            causes = self._worker.call(Worker.segment, unless=self._driver.stopped)
        elif batch.stacks:
            causes = self._driver.segment(batch, self._buffer)
        done = self._worker.call(Worker.write, causes)  # never interrupted, so that no .part file is left
        if batch.nbytes > KEPT_BYTES * self._limits.batch:
            self._buffer.release()
        return done

    def _carry_alone(self, item: Item) -> Done:
        path = Path(item.path)
        for _ in range(ATTEMPTS):
            try:
                ((outcome, members),) = self._carry_batch([item])
            except Died:
                self._sweep([item])
                continue
            except MemoryError:
                self._buffer.release()
                return Done(Outcome(path, f"cannot segment {path}: cpu is out of memory"))
            if outcome and isinstance(item, Source) and not item.begun:  # the dead worker may have written it
                outcome = outcome._replace(skipped=False)
            return Done(outcome, members)
        return Done(Outcome(path, f"cannot segment {path}: it kills its worker, which may lack the memory"))

    def _sweep(self, items: Sequence[Item]) -> None:
        output = self._plan.base / self._plan.output
        sweep_beside([output / item.name for item in items if isinstance(item, Source)])


class Lanes:
    """Threads that take work in turn, each on its own lane. They are daemons, as a job may be dropped halfway."""

    def __init__(self, make_lane: Callable[[], Lane], count: int) -> None:
        self._make_lane, self._count = make_lane, count
        self._threads: list[threading.Thread] = []
        self._work: queue.SimpleQueue[tuple[Future, Callable[[Lane], Any]] | None] = queue.SimpleQueue()

    def submit(self, step: Callable[..., Result], *arguments: object) -> "Future[Result]":
        """Run `step(lane, *arguments)`."""
        if len(self._threads) < self._count:
            self._threads.append(threading.Thread(target=self._serve, args=(self._make_lane(),), daemon=True))
            self._threads[-1].start()
        future: Future[Result] = Future()
        self._work.put((future, lambda lane: step(lane, *arguments)))
        return future

    def close(self) -> None:
        for _ in self._threads:
            self._work.put(None)
        while self._threads:
            self._threads.pop().join()

    def _serve(self, lane: Lane) -> None:
        try:
            for future, step in iter(self._work.get, None):
                try:
                    future.set_result(step(lane))
                except BaseException as error:
                    future.set_exception(error)
        finally:
            lane.close()
