"""A batch as it lies in one buffer: stacks of images, and behind them the room for their results."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuseg._core.sizes import group_by_size

ALIGNMENT = 64
SHORTEST_SHOWN, LONGEST_SHOWN = 240, 8192  # pixels of a volume's longest side in an overlay
GAP = 4  # between its slices

Size = tuple[int, ...]


class Loaded(NamedTuple):
    pixels: np.ndarray  # (C, *size)
    mask: np.ndarray | None  # size
    labels: np.ndarray | None  # the stored ones, when only the overlay is missing
    spacing: tuple[float, ...] | None  # a volume's own


class Span(NamedTuple):
    """Where an array lies among bytes."""

    start: int
    stop: int
    dtype: str
    shape: Size

    def of(self, memory: np.ndarray) -> np.ndarray:
        return memory[self.start : self.stop].view(self.dtype).reshape(self.shape)


class Stack(NamedTuple):
    """Images of one kind, padded to one size at the far end of each axis."""

    items: list[int]  # their places in the batch
    sizes: list[Size]
    images: Span  # (B, *size, C) as decoders give them, among the inputs
    mask: Span | None  # (B, *size), False in the padding
    stored: Span | None  # (B, *size) labels
    labels: Span  # (B, *size) int32, among the outputs
    overlays: Span | None  # (B, 3, H, W) uint8
    spacing: tuple[float, ...] | None

    @property
    def row_weight(self) -> int:
        return weight((self.images.shape[-1], *self.images.shape[1:-1]))


class BatchLayout(NamedTuple):
    stacks: list[Stack]
    input_bytes: int
    output_bytes: int

    @property
    def nbytes(self) -> int:
        return self.input_bytes + self.output_bytes

    def split(self, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bytes of the inputs and those of the outputs. Each go to or from a device in one copy."""
        return memory[: self.input_bytes], memory[self.input_bytes : self.nbytes]


class Limits(NamedTuple):
    """In pixels of RGB; an image with more bands counts for more."""

    batch: int  # reading stops with the image that reaches this
    stack: int  # one call of the method
    unpadded: int  # this many of one size are worth a call of their own


def weight(shape: Size) -> int:
    """Return the pixels that a (C, *size) image counts for."""
    return math.prod(shape[1:]) * max(shape[0], 3) // 3


def corner(size: Size) -> tuple:
    """Return the index of an image's own pixels in its padded row."""
    return (..., *map(slice, size))


def shown_sides(size: Size, spacing: Sequence[float] | None) -> list[int]:
    """Return the pixels that a volume's sides take in an overlay, in their true proportions."""
    steps = spacing if spacing is not None and len(spacing) == 3 else (1, 1, 1)
    lengths = [side * step / min(steps) for side, step in zip(size, steps, strict=True)]
    zoom = math.ceil(SHORTEST_SHOWN / max(lengths))  # or the lines would cover a small volume
    return [min(round(length * zoom), LONGEST_SHOWN) for length in lengths]


def overlay_size(size: Size, spacing: Sequence[float] | None) -> Size:
    """A volume shows its three middle slices side by side: (H, W), (D, W) and (D, H)."""
    if len(size) == 2:
        return size
    depth, height, width = shown_sides(size, spacing)
    return max(height, depth), 2 * width + height + 2 * GAP


def lay_out(images: dict[int, Loaded], limits: Limits, overlays: bool, spacing: Sequence[float] | None) -> BatchLayout:
    inputs, outputs, stacks = _Allocator(), _Allocator(), []
    for items in _stacks(images, limits):
        first, sizes = images[items[0]], [images[item].pixels.shape[1:] for item in items]
        count, size = len(items), tuple(map(max, zip(*sizes, strict=True)))
        is_masked = len(set(sizes)) > 1 or any(images[item].mask is not None for item in items)
        stack = Stack(
            items,
            sizes,
            inputs.take(first.pixels.dtype.name, count, *size, len(first.pixels)),
            inputs.take("bool", count, *size) if is_masked else None,
            None if first.labels is None else inputs.take("int32", count, *size),
            outputs.take("int32", count, *size),
            outputs.take("uint8", count, 3, *overlay_size(size, spacing or first.spacing)) if overlays else None,
            first.spacing,
        )
        stacks.append(stack)
    return BatchLayout(stacks, inputs.used, outputs.used)


def fill(batch: BatchLayout, images: dict[int, Loaded], memory: np.ndarray) -> None:
    def place(rows: np.ndarray, stack: Stack, field: str, padding: int) -> None:
        for row, item, size in zip(rows, stack.items, stack.sizes, strict=True):
            if row.shape[-len(size) :] != size:
                row.fill(padding)
            values = getattr(images[item], field)
            row[corner(size)] = True if values is None else values

    for stack in batch.stacks:
        place(np.moveaxis(stack.images.of(memory), -1, 1), stack, "pixels", 0)
        if stack.mask:
            place(stack.mask.of(memory), stack, "mask", False)
        if stack.stored:
            place(stack.stored.of(memory), stack, "labels", -1)


def _stacks(images: dict[int, Loaded], limits: Limits) -> Iterator[list[int]]:
    kinds: dict[tuple, dict[Size, dict[int, Size]]] = {}
    for item, (pixels, _, labels, spacing) in images.items():
        size = pixels.shape[1:]
        kind = (
            len(pixels),
            pixels.dtype.name,
            labels is None,
            spacing,
            len(size) == 3 and size,
        )  # volumes are not padded
        kinds.setdefault(kind, {}).setdefault(size, {})[item] = size
    for (channels, *_), by_size in kinds.items():
        rare: dict[int, Size] = {}
        most = limits.stack * 3 // max(channels, 3)
        for size, items in by_size.items():
            if len(items) * weight((channels, *size)) >= limits.unpadded:
                yield from group_by_size(items, most)
            else:
                rare |= items
        if rare:
            yield from group_by_size(rare, most)


class _Allocator:
    used = 0

    def take(self, dtype: str, *shape: int) -> Span:
        span = Span(self.used, self.used + math.prod(shape) * np.dtype(dtype).itemsize, dtype, shape)
        self.used = span.stop + -span.stop % ALIGNMENT
        return span
