"""One image, a batch or a list of mixed sizes, behind a single way of running a stage chunk by chunk."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from gpuseg._core import inputs
from gpuseg._core.chunks import Chunk, Padded, check_size, crop, items_per_chunk, pad_into_chunk, pad_to
from gpuseg._core.labels import MASKED
from gpuseg._core.memory import chunk_bytes, chunk_groups, is_limited
from gpuseg._core.ranges import ValueRange, check_value_range
from gpuseg._core.sizes import MAX_PIXELS
from gpuseg._core.workers import map_in_order

Tensors = Tensor | Sequence[Tensor]
Stage = Callable[[Chunk], Tensor]
Parts = Iterator[tuple[Sequence[int], Tensor]]  # each chunk's items, and its result
Result = TypeVar("Result")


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

    def chunk(self, rows: slice | None, items: Sequence[int]) -> Chunk:
        images, mask, labels = (tensor if tensor is None or rows is None else tensor[rows] for tensor in self[:3])
        return Chunk(images, mask, None if labels is None else labels.long(), None, items)


class Batch:
    """The checked per-pixel arguments of a public function: `images`, `labels` or both, and a `mask`.

    `Padded` images stand for the tensor that they hold, except that each chunk knows its items' own sizes.
    """

    def __init__(self, *, value_range: ValueRange = None, **arguments: Tensors | Padded | None) -> None:
        self.value_range = check_value_range(value_range)
        self._keeps_zero = False
        if arguments.get("mask") is None:
            arguments.pop("mask", None)
        self._name = "images" if "images" in arguments else "labels"
        self.is_list = isinstance(arguments[self._name], list | tuple)
        self._padded: Padded | None = None
        if self.is_list:
            self._stacks = _check_lists(self._name, arguments)
        elif isinstance(padded := arguments[self._name], Padded):
            self._stacks = [_check_stack(arguments | {"images": padded.images})]
            self._padded = _check_padded(padded.sizes, self._stacks[0])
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

    def is_single(self, item: int = 0) -> bool:
        """Whether the tensor, or an item of the list, came without a batch axis."""
        return self._stacks[item].single

    def size(self, item: int = 0) -> tuple[int, ...]:
        """Return the (H, W) or (D, H, W) of the tensor, or of an item of the list."""
        return self._stacks[item].shape[1:]

    def item_sizes(self) -> Sequence[tuple[int, ...]]:
        """Return the own size of each item of a list or of `Padded` images, or the one size of a tensor."""
        return self._padded.sizes if self._padded else [stack.shape[1:] for stack in self._stacks]

    def map(self, stage: Stage, *, bytes_per_pixel: int, bytes_per_value: int = 0) -> Tensor | list[Tensor]:
        """As `run`, for a `stage` that gives (B, ..., *size) maps: return them in the form that came in."""
        parts = self.run(stage, bytes_per_pixel=bytes_per_pixel, bytes_per_value=bytes_per_value)
        return self._as_given(parts, cropped=True)

    def measure(self, stage: Stage, *, bytes_per_pixel: int, bytes_per_value: int = 0) -> Tensor | list[Tensor]:
        """As `map`, for a `stage` that gives (B, ...) results with no pixel axes."""
        parts = self.run(stage, bytes_per_pixel=bytes_per_pixel, bytes_per_value=bytes_per_value)
        return self._as_given(parts, cropped=False)

    def run(
        self, stage: Callable[[Chunk], Result], *, bytes_per_pixel: int, bytes_per_value: int = 0
    ) -> Iterator[tuple[Sequence[int], Result]]:
        """Run `stage` on every chunk, and yield the chunk's items with its result. A tensor's come in order.

        A pixel takes `bytes_per_pixel` of working memory, and `bytes_per_value` more for each channel.
        On the CPU, `stage` may run on other threads, several chunks at once.
        A batch of no items is passed to `stage` as it is, to learn the result's shape and dtype.
        """
        pixel_bytes, largest_item = [bytes_per_pixel + bytes_per_value * stack.channels for stack in self._stacks], 0
        for stack, each in zip(self._stacks, pixel_bytes, strict=True):
            check_size(self._name, stack.shape[1:], each, stack.device)
            largest_item = max(largest_item, each * math.prod(stack.shape[1:]))
        # Chunks that run together add up in memory: not past a stated budget, and not for very large items.
        side_by_side = largest_item <= 4 * chunk_bytes(self.device) and self.device.type == "cpu" and not is_limited()
        groups = self._list_groups(pixel_bytes) if self.is_list else self._ranges(pixel_bytes[0])
        results = map_in_order(lambda items: stage(self._ranged(self._chunk(items))), groups, side_by_side=side_by_side)
        return zip(groups, results, strict=True)

    def _ranges(self, pixel_bytes: int) -> list[Sequence[int]]:
        items, step = range(len(self)), items_per_chunk(self.device, pixel_bytes, len(self), self.size())
        return [items[start : start + step] for start in items[::step]] or [items]

    def _list_groups(self, pixel_bytes: list[int]) -> list[Sequence[int]]:
        kinds: dict[object, dict[int, tuple[int, ...]]] = {}  # only items of one kind can share a tensor
        for item, stack in enumerate(self._stacks):
            dtype = None if stack.images is None else stack.images.dtype
            kinds.setdefault((stack.channels, dtype), {})[item] = stack.shape[1:]
        return [
            items
            for sizes in kinds.values()
            for items in chunk_groups(self.device, pixel_bytes[min(sizes)], sizes, most=MAX_PIXELS)
        ]

    def keep_zero(self) -> None:
        """Unless a range is given, leave black at 0, from which a cosine's angles are measured. Scale changes none."""
        self._keeps_zero = True

    def _ranged(self, chunk: Chunk) -> Chunk:
        if self.value_range is None and self._keeps_zero:
            return replace(chunk, value_range=(0, inputs.WHITE.get(chunk.images.dtype, 1)))
        return replace(chunk, value_range=self.value_range)

    def _chunk(self, items: Sequence[int]) -> Chunk:
        if self.is_list:
            return pad_into_chunk([self._stacks[item].chunk(None, [item]) for item in items])
        if self._padded and items:
            assert self._stacks[0].mask is not None
            return self._padded.chunk(self._stacks[0].mask, items)
        return self._stacks[0].chunk(None if len(items) == len(self) else slice(items[0], items[-1] + 1), items)

    def _as_given(self, parts: Parts, *, cropped: bool) -> Tensor | list[Tensor]:
        if self.is_list:
            return self._as_list(parts, cropped)
        for items, part in parts:
            if cropped and self._padded:
                part = pad_to(part, self.size(), MASKED if part.dtype == torch.int64 else 0)
            if len(items) == len(self):
                return part[0] if self.is_single() else part
            if items[0] == 0:
                result = part.new_empty(len(self), *part.shape[1:])
            result[items[0] : items[-1] + 1] = part
        return result

    def _as_list(self, parts: Parts, cropped: bool) -> list[Tensor]:
        results = {}
        for items, padded in parts:
            for row, item in enumerate(items):
                result = padded[row] if self.is_single(item) else padded[row : row + 1]
                result = crop(result, self.size(item)) if cropped else result
                # A copy, so that keeping or saving one result does not keep its whole chunk.
                results[item] = result.clone(memory_format=torch.contiguous_format)
        return [results[item] for item in range(len(results))]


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
        tensor = check(name + suffix, arguments[name])
        inputs.check_aligned(name + suffix, tensor, shape[1:] if single else shape, lead_name, lead)
        return tensor[None] if single else tensor

    mask, labels = aligned("mask", inputs.check_mask), aligned("labels", inputs.check_integer_tensor)
    return _Stack(images, mask, labels, single, shape, lead.device)


def _check_padded(given: Sequence[Sequence[int]], stack: _Stack) -> Padded:
    sizes, (count, *canvas) = [tuple(size) for size in given], stack.shape
    if stack.single or stack.images is None or stack.mask is None or stack.labels is not None:
        raise ValueError("padded images need a batch axis and a mask, and take no labels")
    if len(sizes) != count:
        raise ValueError(f"padded images must have a size for each of their {count} items, got {len(sizes)}")
    for size in set(sizes):
        if len(size) != len(canvas) or not all(0 < own <= room for own, room in zip(size, canvas, strict=True)):
            raise ValueError(f"padded images must have sizes that fit their canvas of {tuple(canvas)}, got {size}")
    return Padded(stack.images, sizes)


def _check_lists(lead_name: str, arguments: dict) -> list[_Stack]:
    count = len(arguments[lead_name])
    for name, value in arguments.items():
        inputs.check_list(name, value, lead_name, count)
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
