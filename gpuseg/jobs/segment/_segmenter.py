"""The one step of a run that needs torch: from a batch's input bytes to its output bytes."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuseg import segment, viz
from gpuseg._core.chunks import Padded
from gpuseg._core.labels import MASKED
from gpuseg._core.memory import is_out_of_memory
from gpuseg._core.options import current_options, options
from gpuseg._core.workers import map_in_order
from gpuseg.jobs._device import trim_heap
from gpuseg.jobs._methods import hierarchy
from gpuseg.jobs.segment._batch import Batch, Size, Span, Stack, corner

Bytes = Tensor | np.ndarray
Causes = dict[int, str]  # why images failed, by their places in the batch

SIDE_BY_SIDE_PIXELS = 2**21  # larger stacks would add up in memory, and fill the threads by themselves


class Segmenter:
    def __init__(self, method: Callable[..., Any], parameters: Mapping[str, object], device: torch.device) -> None:
        self.device, self._method, self._parameters = device, method, dict(parameters)
        # A function of the caller's own may keep state, so it runs in the calling thread, one call at a time.
        self._is_ours = _is_ours(method)
        self.runs_on_cores = self._is_ours and device.type == "cpu"
        self._options = current_options()._asdict()
        self._max_pixels = math.inf

    def __call__(self, batch: Batch, inputs: Bytes, outputs: Bytes) -> Causes:
        """Fill `outputs`. The bytes may lie on the device or, if it had no room for them, on the host."""
        work = partial(self._isolating, inputs=torch.as_tensor(inputs, device=_device_of(inputs)), outputs=outputs)
        together = (
            self.runs_on_cores
            and self._options["chunk_bytes"] is None
            and all(stack.row_weight * len(stack.items) <= SIDE_BY_SIDE_PIXELS for stack in batch.stacks)
        )
        causes: Causes = {}
        with options(**self._options):
            for found in map_in_order(work, batch.stacks, side_by_side=together):
                causes |= found
        if self.runs_on_cores and torch.get_num_threads() > 1:
            trim_heap()
        return causes

    def _isolating(self, stack: Stack, inputs: Tensor, outputs: Bytes) -> Causes:
        """Segment a stack. Rows that fail are halved, so that only the culprits fail."""
        parts, causes = [range(len(stack.items))], {}
        while parts:
            rows = parts.pop()
            pixels = stack.row_weight * len(rows)
            if len(rows) == 1 or pixels <= self._max_pixels:
                try:
                    self._segment(stack, slice(rows.start, rows.stop), inputs, outputs)
                    continue
                except (ValueError, TypeError, RuntimeError, MemoryError) as error:
                    cause = _cause_of(error)
                if cause is None and self.device.type == "cuda":  # only now has the error let go of its tensors
                    torch.cuda.empty_cache()
                if len(rows) == 1:
                    causes[stack.items[rows.start]] = cause or f"{self.device} is out of memory"
                    continue
                if cause is None:
                    self._max_pixels = -(-pixels // 2)
            parts += [rows[len(rows) // 2 :], rows[: len(rows) // 2]]
        return causes

    def _segment(self, stack: Stack, rows: slice, inputs: Tensor, outputs: Bytes) -> None:
        sizes = stack.sizes[rows]
        part = (rows, *corner(tuple(map(max, zip(*sizes, strict=True)))))

        def read(span: Span) -> Tensor:
            return _view(span, inputs)[part].to(self.device)

        images = _view(stack.images, inputs).movedim(-1, 1)[part].to(self.device)
        mask = None if stack.mask is None else read(stack.mask)
        labels = self._label(images, mask, sizes) if stack.stored is None else read(stack.stored)
        _store(_view(stack.labels, outputs)[part], labels)
        if stack.overlays is not None:
            labels = labels if mask is None else labels.masked_fill(~mask, MASKED)
            _store(_view(stack.overlays, outputs)[part], viz.overlay_boundaries(images, labels, thin=True))

    def _label(self, images: Tensor, mask: Tensor | None, sizes: list[Size]) -> Tensor:
        """Return the (B, *size) labels of padded images."""
        if len(set(sizes)) == 1:
            labels = self._call(images, mask)
        elif self._is_ours:
            return self._method(Padded(images, sizes), **self._parameters, mask=mask)
        else:
            assert mask is not None
            rows = [(slice(row, row + 1) if len(size) == 3 else row, *corner(size)) for row, size in enumerate(sizes)]
            is_masked = int(mask.count_nonzero()) < sum(map(math.prod, sizes))
            labels = self._call([images[row] for row in rows], [mask[row] for row in rows] if is_masked else None)
        if isinstance(labels, Tensor):
            return labels
        padded = images.new_empty(len(images), *images.shape[2:], dtype=torch.int32)
        for row, size, one in zip(padded, sizes, labels, strict=True):
            row[corner(size)] = one
        return padded

    def _call(self, images: Tensor | list[Tensor], mask: Tensor | list[Tensor] | None) -> Tensor | list[Tensor]:
        takes_mask = mask is not None and (self._is_ours or isinstance(mask, list) or not mask.all())
        return self._method(images, **self._parameters, **({"mask": mask} if takes_mask else {}))


def _is_ours(method: Callable[..., Any]) -> bool:
    """By identity, since a wrapper may have copied the names."""
    return any(method is one for one in (hierarchy, *(getattr(segment, name) for name in segment.__all__)))


def _device_of(memory: Bytes) -> torch.device | str:
    return memory.device if isinstance(memory, Tensor) else "cpu"


def _view(span: Span, memory: Any) -> Any:
    if isinstance(memory, np.ndarray):
        return span.of(memory)
    return memory[span.start : span.stop].view(getattr(torch, span.dtype)).view(span.shape)


def _store(target: Bytes, values: Any) -> None:
    if values.shape != target.shape:
        raise ValueError(f"the method gave shape {tuple(values.shape)}, and {tuple(target.shape)} was due")
    # NumPy copies on one thread, where PyTorch would set its team spinning on the workers' cores.
    target[...] = values if isinstance(target, Tensor) else values.cpu().numpy()


def _cause_of(error: Exception) -> str | None:
    """Return what is wrong with an image, or None if memory ran out."""
    if is_out_of_memory(error):
        return None
    if isinstance(error, torch.AcceleratorError):  # every later call on the device would fail too
        raise error
    return str(error).replace("images[0]", "image").replace("images ", "image ", 1) or type(error).__name__
