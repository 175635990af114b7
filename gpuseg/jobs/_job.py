"""One run over a dataset: threads read, the caller's thread segments in batches, and threads write."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg import viz
from gpuseg.io._files import FilePath
from gpuseg.io._images import Frame, read_frame
from gpuseg.jobs._device import choose_device
from gpuseg.jobs._layout import make_record
from gpuseg.jobs._output import OutputFolder
from gpuseg.jobs._sources import Source, find_sources

THREADS = 4  # for reading, and as many for writing
BATCH_PIXELS = 2**25  # of RGB; an image with more bands counts for more
BATCH_PIXELS_PER_CPU_THREAD = 2**20  # enough to keep every thread busy, while progress still shows
BATCH_IMAGES = 512


class Outcome(NamedTuple):
    """What became of one image."""

    path: Path
    error: str | None = None  # names the file and the cause; None when its results were written
    pixels: int = 0
    notes: tuple[str, ...] = ()  # what the file holds that was left out


class _Loaded(NamedTuple):
    source: Source
    frame: Frame


class SegmentJob:
    """Segments image files into a folder of label files, as `gpuseg segment` does.

    Making a job checks everything that can be checked before any work, and writes run.json.
    Iterating over it does the work, and yields an `Outcome` for each of its `len(job)` images.

    Args:
        inputs: image files, and folders to search.
        output: the folder for the results.
        method: a function of `gpuseg.segment`.
        parameters: its keyword arguments, which run.json records.
        device: "auto", "cpu", "cuda" or "cuda:N".
        overlay: also write each image with its boundaries drawn.
        overwrite: delete results of other settings, rather than refuse them.

    >>> import tempfile
    >>> from gpuseg import io, segment
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     io.write_picture(f"{folder}/dark.png", torch.zeros(3, 4, 5, dtype=torch.uint8))
    ...     job = SegmentJob([folder], f"{folder}/out", segment.felzenszwalb, {"k": 100})
    ...     [(outcome.path.name, outcome.error) for outcome in job]
    [('dark.png', None)]
    """

    def __init__(
        self,
        inputs: Sequence[FilePath],
        output: FilePath,
        method: Callable[..., Tensor | list[Tensor]],
        parameters: Mapping[str, object],
        *,
        device: str = "auto",
        overlay: bool = False,
        overwrite: bool = False,
    ) -> None:
        if isinstance(inputs, str | Path):
            raise TypeError(f"inputs must be a list of paths, got {inputs!r}; put it in a list")
        if output == "":
            raise ValueError("output is empty; name a folder")
        self.device = choose_device(device)
        self._method, self._parameters, self._overlay = method, dict(parameters), overlay
        # The method knows best which parameters it accepts.
        method(torch.zeros(1, 3, 8, 8, dtype=torch.uint8, device=self.device), **parameters)
        self._listing = find_sources(inputs)
        self._output = OutputFolder(Path(output), self._listing.sources, overwrite)
        self._output.claim(make_record(method, parameters))

    def __len__(self) -> int:
        return len(self._listing.sources) + len(self._listing.unlisted)

    def __iter__(self) -> Iterator[Outcome]:
        for folder, error in self._listing.unlisted:
            yield Outcome(folder, f"cannot read {folder}: {error.strerror}")
        with ThreadPoolExecutor(THREADS) as readers, ThreadPoolExecutor(THREADS) as writers:
            writes: deque[Future[Outcome]] = deque()
            for batch in _batches(_read_ahead(readers, self._listing.sources), self._batch_pixels()):
                if isinstance(batch, Outcome):
                    yield batch
                    continue
                earlier = len(writes)  # these overlap with this batch, and no later one
                for result in self._segment_each(batch):
                    if isinstance(result, Outcome):
                        yield result
                    else:
                        writes.append(writers.submit(self._write, *result))
                for _ in range(earlier):
                    yield writes.popleft().result()
            for write in writes:
                yield write.result()

    def _batch_pixels(self) -> int:
        if self.device.type == "cuda":
            return BATCH_PIXELS
        return min(BATCH_PIXELS, BATCH_PIXELS_PER_CPU_THREAD * torch.get_num_threads())

    def _segment_each(self, batch: list[_Loaded]) -> Sequence[tuple[_Loaded, Tensor, Tensor | None] | Outcome]:
        """Segment a batch or, if that fails, its images one by one, so that only the culprits fail."""
        try:
            return self._segment(batch)
        except (ValueError, TypeError, RuntimeError, MemoryError) as error:
            if len(batch) == 1:
                path, cause = batch[0].source.path, str(error).replace("images[0]", "image")
                return [Outcome(path, f"cannot segment {path}: {cause or 'out of memory'}")]
        return [result for loaded in batch for result in self._segment_each([loaded])]

    def _segment(self, batch: list[_Loaded]) -> list[tuple[_Loaded, Tensor, Tensor | None]]:
        images = [frame.image.to(self.device) for _, frame in batch]
        masks = [None if frame.mask is None else frame.mask.to(self.device) for _, frame in batch]
        masking = {"mask": masks} if any(mask is not None for mask in masks) else {}
        labels = self._method(images, **self._parameters, **masking)
        overlays: Sequence[Tensor | None] = [None] * len(batch)
        if self._overlay:
            overlays = [picture.cpu() for picture in viz.overlay_boundaries(images, labels, thin=True)]
        return list(zip(batch, [label_map.cpu() for label_map in labels], overlays, strict=True))

    def _write(self, loaded: _Loaded, labels: Tensor, overlay: Tensor | None) -> Outcome:
        path = loaded.source.path
        try:
            self._output.write(loaded.source, labels, overlay)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            return Outcome(path, f"cannot write the results of {path}: {cause}")
        return Outcome(path, None, labels.numel(), loaded.frame.notes)


def _read(source: Source) -> _Loaded | Outcome:
    try:
        return _Loaded(source, read_frame(source.path))
    except OSError as error:
        return Outcome(source.path, f"cannot read {source.path}: {error.strerror}")
    except ValueError as error:
        return Outcome(source.path, str(error))


def _read_ahead(readers: ThreadPoolExecutor, sources: Iterable[Source]) -> Iterator[_Loaded | Outcome]:
    """Yield the images in order, with only a few of them decoded before their turn."""
    reads: deque[Future[_Loaded | Outcome]] = deque()
    for source in sources:
        reads.append(readers.submit(_read, source))
        if len(reads) > THREADS:
            yield reads.popleft().result()
    while reads:
        yield reads.popleft().result()


def _batches(items: Iterable[_Loaded | Outcome], max_pixels: int) -> Iterator[list[_Loaded] | Outcome]:
    """Gather images into batches of at most `max_pixels`, or of one image. Failures pass straight through."""
    batch: list[_Loaded] = []
    total = 0
    for item in items:
        if isinstance(item, Outcome):
            yield item
            continue
        channels, height, width = item.frame.image.shape
        pixels = height * width * max(channels, 3) // 3
        if batch and (total + pixels > max_pixels or len(batch) == BATCH_IMAGES):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += pixels
    if batch:
        yield batch
