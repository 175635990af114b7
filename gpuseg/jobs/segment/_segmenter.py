"""The one step of a run that needs torch: from a batch's input bytes to its output bytes."""

import inspect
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
from gpuseg.jobs._methods import LABELLING
from gpuseg.jobs.segment._batch import GAP, BatchLayout, Size, Span, Stack, corner, shown_sides

Bytes = Tensor | np.ndarray
Causes = dict[int, str]  # why images failed, by their places in the batch

GROUND = -2  # what a method left unlabelled, as `objects` does, is shown as one more region
SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
SIDE_BY_SIDE_PIXELS = 2**21  # larger stacks would add up in memory, and fill the threads by themselves


class Segmenter:
    def __init__(self, method: Callable[..., Any], parameters: Mapping[str, object], device: torch.device) -> None:
        self.device, self._method = device, method
        self._parameters: dict[str, Any] = dict(parameters)
        self._takes_spacing = "spacing" in inspect.signature(method).parameters
        # A function of the caller's own may keep state, so it runs in the calling thread, one call at a time.
        self._is_ours = _is_ours(method)
        self.runs_on_cores = self._is_ours and device.type == "cpu"
        self._options = current_options()._asdict()
        self._max_pixels = math.inf

    def __call__(self, batch: BatchLayout, inputs: Bytes, outputs: Bytes) -> Causes:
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
        parameters = self._parameters
        if stack.spacing and self._takes_spacing and parameters.get("spacing") is None:
            parameters = parameters | {"spacing": stack.spacing}
        labels = self._label(images, mask, sizes, parameters) if stack.stored is None else read(stack.stored)
        _store(_view(stack.labels, outputs)[part], labels)
        if stack.overlays is None:
            return
        labels = labels.masked_fill(labels == MASKED, GROUND)
        labels = labels if mask is None else labels.masked_fill_(~mask, MASKED)
        if labels.ndim == 4:
            sides = shown_sides(sizes[0], parameters.get("spacing") or stack.spacing)
            images, labels, part = (
                _middle_slices(images, sides, 0),
                _middle_slices(labels.long(), sides, MASKED),
                (rows,),
            )
        overlays = viz.overlay_boundaries(images, labels, thin=True, value_range=parameters.get("value_range"))
        _store(_view(stack.overlays, outputs)[part], overlays)

    def _label(self, images: Tensor, mask: Tensor | None, sizes: list[Size], parameters: dict[str, Any]) -> Tensor:
        """Return the (B, *size) labels of padded images."""
        given: Any = images
        masks: Any = mask
        if len(set(sizes)) > 1 and self._is_ours:
            given = Padded(images, sizes)
        elif mask is not None and not self._is_ours:  # which may take neither padding nor, if none is needed, a mask
            if len(set(sizes)) > 1:
                given, masks = (
                    [row[corner(size)] for row, size in zip(rows, sizes, strict=True)] for rows in (images, mask)
                )
            masks = masks if int(mask.count_nonzero()) < sum(map(math.prod, sizes)) else None
        labels = self._method(given, **parameters, **({} if masks is None else {"mask": masks}))
        if isinstance(labels, Tensor):
            return labels
        padded = images.new_empty(len(images), *images.shape[2:], dtype=torch.int32)
        for row, size, one in zip(padded, sizes, labels, strict=True):
            row[corner(size)] = one
        return padded


def _middle_slices(volumes: Tensor, sides: list[int], fill: int) -> Tensor:
    """Return (..., D, H, W) volumes as the pictures that `overlay_size` describes."""
    signed = volumes.view(SIGNED.get(volumes.dtype, volumes.dtype))  # few operations take the wider unsigned types
    panels = []
    for across in range(3):
        panel = signed.select(across - 3, signed.shape[across - 3] // 2)
        for axis, shown in zip((-2, -1), sides[:across] + sides[across + 1 :], strict=True):
            panel = panel.index_select(axis, torch.arange(shown, device=panel.device) * panel.shape[axis] // shown)
        below = max(sides[:2]) - panel.shape[-2]
        panels.append(torch.nn.functional.pad(panel, (0, GAP * (across < 2), 0, below), value=fill))
    return torch.cat(panels, -1).view(volumes.dtype)


def _is_ours(method: Callable[..., Any]) -> bool:
    """By identity, since a wrapper may have copied the names."""
    return any(method is one for one in (*LABELLING.values(), *(getattr(segment, name) for name in segment.__all__)))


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
