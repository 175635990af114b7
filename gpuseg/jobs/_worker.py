"""One device's share of a run. While a batch is segmented, threads read the next one and write the last."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from gpuseg import viz
from gpuseg.jobs._device import trim_heap
from gpuseg.jobs._outcome import Outcome, Report, RunStopped
from gpuseg.jobs._output import working_in
from gpuseg.jobs._plan import Plan
from gpuseg.jobs._results import Loaded, Results, Ticket
from gpuseg.jobs._sources import Source
from gpuseg.jobs._transfer import transfer_for

FEWEST_THREADS, MOST_THREADS = 2, 16  # for reading, and as many for writing
BATCH_PIXELS = 2**25  # of RGB; an image with more bands counts for more
BATCH_PIXELS_PER_CPU_THREAD = 2**20  # enough to keep every thread busy, while progress still shows
BATCH_IMAGES = 512

Write = Callable[[], Outcome]


class Worker:
    def __init__(self, plan: Plan, device: torch.device) -> None:
        self._plan, self._device = plan, device
        self._results, self._transfer = Results(plan), transfer_for(device)
        self._threads = min(max(torch.get_num_threads(), FEWEST_THREADS), MOST_THREADS)
        self._max_pixels = BATCH_PIXELS
        if device.type == "cpu":
            self._max_pixels = min(BATCH_PIXELS, BATCH_PIXELS_PER_CPU_THREAD * torch.get_num_threads())

    def run(self, sources: Iterable[Source]) -> Generator[Report, None, None]:
        """Yield one report for each source. At most three batches are in memory."""
        try:
            yield from self._run(sources)
        except torch.AcceleratorError as error:  # it shows in whichever thread next waits for the device
            raise RunStopped(f"{self._device} failed: {str(error).splitlines()[0]}; run again to resume") from error

    def _run(self, sources: Iterable[Source]) -> Iterator[Report]:
        with ExitStack() as stack:
            stack.enter_context(working_in(self._plan.base / self._plan.output, self._plan.record))
            readers, gatherer, writers = (ThreadPoolExecutor(count) for count in (self._threads, 1, self._threads))
            for pool in (readers, gatherer, writers):
                stack.callback(pool.shutdown, cancel_futures=True)

            batches = self._batches(self._read_ahead(readers, sources))
            upcoming = gatherer.submit(next, batches, None)
            writes: deque[Future[Outcome]] = deque()
            while gathered := upcoming.result():
                upcoming = gatherer.submit(next, batches, None)
                batch, settled = gathered
                yield from settled
                earlier = len(writes)  # these overlap with this batch, and no later one
                for write in self._segment_each(batch):
                    writes.append(writers.submit(write))
                if batch and self._device.type == "cpu":
                    trim_heap()
                while writes and (earlier > 0 or writes[0].done()):
                    earlier -= 1
                    yield writes.popleft().result()
            for last in writes:
                yield last.result()

    def _read_ahead(self, readers: ThreadPoolExecutor, sources: Iterable[Source]) -> Iterator[Loaded | Report]:
        reads: deque[Future[Loaded | Report]] = deque()
        for source in sources:
            reads.append(readers.submit(self._results.load, source))
            if len(reads) > self._threads:
                yield reads.popleft().result()
        while reads:
            yield reads.popleft().result()

    def _batches(self, items: Iterable[Loaded | Report]) -> Iterator[tuple[list[Loaded], list[Report]]]:
        """Gather images up to the limit, or one that is past it, with the reports of those that need no work."""
        batch: list[Loaded] = []
        settled: list[Report] = []
        total, limit = 0, self._max_pixels  # read once a batch, since the computing thread may lower it at any time
        for item in items:
            pixels = _pixels(item) if isinstance(item, Loaded) else 0
            if (batch and pixels and total + pixels > limit) or len(batch) + len(settled) == BATCH_IMAGES:
                yield self._transfer.upload(batch), settled
                batch, settled, total, limit = [], [], 0, self._max_pixels
            total += pixels
            if isinstance(item, Loaded):
                batch.append(item)
            else:
                settled.append(item)
        yield self._transfer.upload(batch), settled

    def _segment_each(self, batch: list[Loaded]) -> Iterator[Write]:
        """Segment a batch. One that fails is halved, so that only the culprits fail."""
        parts = [batch] if batch else []
        while parts:
            part = parts.pop()
            pixels = sum(map(_pixels, part))
            if len(part) == 1 or pixels <= self._max_pixels:
                try:
                    writes = self._segment(part)
                except (ValueError, TypeError, RuntimeError, MemoryError) as error:
                    cause = _cause_of(error)
                else:
                    yield from writes
                    continue
                if cause is None:  # only now has the error let go of the tensors in its traceback
                    self._transfer.release()
                if len(part) == 1:
                    path = Path(part[0].ticket.source.path)
                    cause = cause or f"{self._device} is out of memory"
                    yield partial(Outcome, path, f"cannot segment {path}: {cause}")
                    continue
                if cause is None:
                    self._max_pixels = -(-pixels // 2)
            parts += [part[len(part) // 2 :], part[: len(part) // 2]]

    def _segment(self, batch: list[Loaded]) -> list[Write]:
        with self._transfer.computing():
            images = [one.image.to(self._device) for one in batch]
            labels = self._label(batch, images)
            overlays: list[Tensor | None] = [None] * len(batch)
            if self._plan.overlay:
                overlays = list(viz.overlay_boundaries(images, labels, thin=True))
            maps, wait = self._transfer.download([one.int() for one in labels] + overlays)
        return [
            partial(self._write, wait, one.ticket, label_map, overlay)
            for one, label_map, overlay in zip(batch, maps[: len(batch)], maps[len(batch) :], strict=True)
        ]

    def _label(self, batch: list[Loaded], images: list[Tensor]) -> list[Tensor]:
        """Return every image's labels: the stored ones, or else the method's."""
        labels = {index: one.labels.to(self._device) for index, one in enumerate(batch) if one.labels is not None}
        if new := [index for index in range(len(batch)) if index not in labels]:
            masks = [None if (mask := batch[index].mask) is None else mask.to(self._device) for index in new]
            masking = {"mask": masks} if any(mask is not None for mask in masks) else {}
            made = self._plan.method([images[index] for index in new], **self._plan.parameters, **masking)
            labels |= zip(new, made, strict=True)
        return [labels[index] for index in range(len(batch))]

    def _write(
        self, wait: Callable[[], object], ticket: Ticket, labels: Tensor | None, overlay: Tensor | None
    ) -> Outcome:
        assert labels is not None
        wait()
        return self._results.write(ticket, labels, overlay)


def _cause_of(error: Exception) -> str | None:
    """Return what is wrong with an image, or None if memory ran out."""
    text = str(error)
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        words in text for words in ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    ):
        return None
    if isinstance(error, torch.AcceleratorError):  # every later call on the device would fail too
        raise error
    return text.replace("images[0]", "image") or type(error).__name__


def _pixels(loaded: Loaded) -> int:
    channels = loaded.image.shape[0 if loaded.image.ndim == 3 else 1]
    return loaded.image.numel() // channels * max(channels, 3) // 3
