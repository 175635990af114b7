"""One image, a batch or a list of mixed sizes, behind a single way of running a stage chunk by chunk."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core import inputs
from gpuseg._core.chunks import MAX_PIXELS, Chunk, group_by_size, pad_into_chunk
from gpuseg._core.memory import check_fits, chunk_bytes

Tensors = Tensor | Sequence[Tensor]


class _Stack(NamedTuple):
    """Checked tensors of one size, with a batch axis."""

    images: Tensor | None  # (B, C, *size)
    mask: Tensor | None  # (B, *size)
    labels: Tensor | None  # (B, *size)
    single: bool  # the caller gave no batch axis
    shape: tuple[int, ...]  # (B, *size)
    device: torch.device

    @property
    def channels(self) -> int:
        return 0 if self.images is None else self.images.shape[1]

    def chunk(self, rows: slice, items: range) -> Chunk:
        images, mask, labels = (None if tensor is None else tensor[rows] for tensor in self[:3])
        return Chunk(images, mask, None if labels is None else labels.long(), None, items)


class Batch:
    """The checked per-pixel arguments of a public function: `images`, `labels` or both, and a `mask`."""

    def __init__(self, **arguments: Tensors | None) -> None:
        if arguments.get("mask") is None:
            arguments.pop("mask", None)
        self._name = "images" if "images" in arguments else "labels"
        self._is_list = isinstance(arguments[self._name], list | tuple)
        if self._is_list:
            self._stacks = _check_lists(self._name, arguments)
        else:
            self._stacks = [_check_stack(arguments)]

    def __len__(self) -> int:
        return sum(stack.shape[0] for stack in self._stacks)

    @property
    def spatial_dims(self) -> int:
        """2 for images, 3 for volumes."""
        return len(self._stacks[0].shape) - 1 if self._stacks else 2

    @property
    def device(self) -> torch.device:
        return self._stacks[0].device if self._stacks else torch.device("cpu")

    def map(
        self, stage: Callable[[Chunk], Tensor], *, bytes_per_pixel: int, bytes_per_value: int = 0
    ) -> Tensor | list[Tensor]:
        """Run `stage` on every chunk, and return its (B, ..., *size) results in the form that came in.

        A pixel takes `bytes_per_pixel` of working memory, and `bytes_per_value` more for each channel.
        A batch of no items is passed to `stage` as it is, to learn the result's shape and dtype.
        """

        def pixels_per_chunk(stack: _Stack) -> int:
            return min(budget // (bytes_per_pixel + bytes_per_value * stack.channels), MAX_PIXELS)

        budget = chunk_bytes(self.device)
        for stack in self._stacks:
            self._check_size(stack, bytes_per_pixel + bytes_per_value * stack.channels)
        if self._is_list:
            return self._map_list(stage, pixels_per_chunk)

        (stack,) = self._stacks
        count, *size = stack.shape
        step = max(1, pixels_per_chunk(stack) // math.prod(size))
        first = stage(stack.chunk(slice(step), range(count)[:step]))
        if count <= step:
            return first[0] if stack.single else first
        result = first.new_empty(count, *first.shape[1:])
        result[:step] = first
        for start in range(step, count, step):
            rows = slice(start, start + step)
            result[rows] = stage(stack.chunk(rows, range(count)[rows]))
        return result

    def _map_list(
        self, stage: Callable[[Chunk], Tensor], pixels_per_chunk: Callable[[_Stack], int]
    ) -> list[Tensor]:
        kinds: dict[object, dict[int, tuple[int, ...]]] = {}  # only these can share a tensor
        for item, stack in enumerate(self._stacks):
            dtype = None if stack.images is None else stack.images.dtype
            kinds.setdefault((stack.channels, dtype), {})[item] = stack.shape[1:]

        results = {}
        for sizes in kinds.values():
            for items in group_by_size(sizes, pixels_per_chunk(self._stacks[min(sizes)])):
                chunks = [self._stacks[item].chunk(slice(1), range(item, item + 1)) for item in items]
                for item, padded in zip(items, stage(pad_into_chunk(chunks)).split(1), strict=True):
                    # A copy, so that keeping or saving one result does not keep its whole chunk.
                    result = padded[(..., *map(slice, sizes[item]))]
                    result = result.clone(memory_format=torch.contiguous_format)
                    results[item] = result[0] if self._stacks[item].single else result
        return [results[item] for item in range(len(results))]

    def _check_size(self, stack: _Stack, bytes_per_pixel: int) -> None:
        size = stack.shape[1:]
        what, remedy = f"{self._name} of size {size}", "resize it or cut it into tiles"
        if math.prod(size) > MAX_PIXELS:
            raise ValueError(f"{what} is past the limit of {MAX_PIXELS:,} pixels; {remedy}")
        check_fits(what, math.prod(size) * bytes_per_pixel, stack.device, remedy)


def _check_stack(arguments: dict, suffix: str = "") -> _Stack:
    images = None
    if "images" in arguments:
        lead_name = "images" + suffix
        images, single = inputs.batched_images(lead_name, arguments["images"])
        lead, shape = images, (len(images), *images.shape[2:])
    else:
        lead_name = "labels" + suffix
        lead, single = inputs.batched_labels(lead_name, arguments["labels"])
        shape = tuple(lead.shape)

    def aligned(name: str, check: Callable[[str, object], Tensor]) -> Tensor | None:
        if name not in arguments:
            return None
        tensor, expected = check(name + suffix, arguments[name]), shape[1:] if single else shape
        if tensor.shape != expected:
            raise ValueError(
                f"{name}{suffix} must have shape {expected} to match {lead_name}, got {tuple(tensor.shape)}"
            )
        inputs.check_same_device(name + suffix, tensor, lead_name, lead)
        return tensor[None] if single else tensor

    mask, labels = aligned("mask", inputs.check_mask), aligned("labels", inputs.check_integer_tensor)
    return _Stack(images, mask, labels, single, shape, lead.device)


def _check_lists(lead_name: str, arguments: dict) -> list[_Stack]:
    count = len(arguments[lead_name])
    for name, value in arguments.items():
        if not isinstance(value, list | tuple):
            raise TypeError(f"{name} must be a list, as {lead_name} is, got {type(value).__name__}")
        if len(value) != count:
            raise ValueError(f"{name} must have {count} items, as {lead_name} has, got {len(value)}")

    stacks = []
    for item in range(count):
        given = {name: value[item] for name, value in arguments.items()}
        if given.get("mask") is None:
            given.pop("mask", None)
        stack = _check_stack(given, f"[{item}]")
        if stack.shape[0] != 1:
            raise ValueError(
                f"{lead_name}[{item}] must be one image or volume, got a batch of {stack.shape[0]}; "
                "pass a batch as a tensor, outside any list"
            )
        stacks.append(stack)
        if (len(stack.shape), stack.device) != (len(stacks[0].shape), stacks[0].device):
            raise ValueError(
                f"{lead_name}[{item}] is {len(stack.shape) - 1}-D on {stack.device} and {lead_name}[0] is "
                f"{len(stacks[0].shape) - 1}-D on {stacks[0].device}; pass them in separate calls"
            )
    return stacks
