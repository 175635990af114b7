"""Images laid out flat, so that a row of every pixel's window is one strided view."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpuseg._core.chunks import crop
from gpuseg._core.memory import block_length
from gpuseg.ops.constants import table

CPU_BLOCK_BYTES = 2**23  # fits the last cache, and makes a call's overhead small


class Run(NamedTuple):
    """Neighbours that follow one another along the last axis."""

    start: int  # the flat offset of the first
    squares: Tensor  # (K, 1, 1) float32 squared distance in space of each


class Window:
    """The offsets of up to `radius` along each axis. Gaps of that width keep one row's window out of the next row."""

    def __init__(self, size: Sequence[int], radius: int, device: torch.device) -> None:
        self.size, self.device = size, device
        self.radii = [min(radius, length - 1) for length in size]
        self.canvas = [size[0], *(length + gap for length, gap in zip(size[1:], self.radii[1:], strict=True))]
        self.strides = [math.prod(self.canvas[axis + 1 :]) for axis in range(len(size))]
        self.margin = sum(gap * stride for gap, stride in zip(self.radii, self.strides, strict=True))

    def flat(self, maps: Tensor, fill: float) -> Tensor:
        """Return (..., *size) maps as (..., L), with `fill` in the gaps and in a margin at each end."""
        gaps = [end for gap in reversed(self.radii[1:]) for end in (0, gap)]
        return pad(pad(maps, gaps, value=fill).flatten(-len(self.size)), (self.margin, self.margin), value=fill)

    def maps(self, flat: Tensor) -> Tensor:
        """Undo `flat`."""
        return crop(flat.narrow(-1, self.margin, math.prod(self.canvas)).unflatten(-1, self.canvas), self.size)

    def runs(self, reach: float = math.inf) -> list[Run]:
        """Return the offsets within a distance of `reach`, in raster order. A run lies wholly before or after 0."""
        *outer, last = (range(-radius, radius + 1) for radius in self.radii)
        spans: list[tuple[int, int]] = []
        squares: list[int] = []
        for row in itertools.product(*outer):
            square = sum(step * step for step in row)
            steps = [step for step in last if square + step * step <= reach * reach]
            for part in [steps] if square else [steps[: len(steps) // 2], steps[len(steps) // 2 + 1 :]]:
                if part:
                    spans.append((sum(a * b for a, b in zip((*row, part[0]), self.strides, strict=True)), len(part)))
                    squares += [square + step * step for step in part]
        if not spans:
            return []
        parts = table(tuple(squares), torch.float32, self.device).view(-1, 1, 1).split([count for _, count in spans])
        return [Run(start, part) for (start, _), part in zip(spans, parts, strict=True)]

    def blocks(self, bytes_each: int) -> Iterator[slice]:
        """Cut the flat places into blocks."""
        count = math.prod(self.canvas)
        step = block_length(self.device, bytes_each, count, least=256, cpu=CPU_BLOCK_BYTES)
        for start in range(0, count, step):
            yield slice(self.margin + start, self.margin + min(start + step, count))


def neighbours(values: Tensor, block: slice, run: Run) -> Tensor:
    """View (B, L) values as the (K, B, n) neighbours of a block's places."""
    stretch = values[:, block.start + run.start : block.stop + run.start + len(run.squares) - 1]
    return stretch.unfold(1, block.stop - block.start, 1).transpose(0, 1)


def squared_distances(colors: Sequence[Tensor], block: slice, run: Run) -> Tensor:
    """Return the (K, B, n) |Δcolour|² + |Δposition|² from a block's places to their neighbours."""
    # Left to itself, PyTorch would make the short axis K the innermost, at twice the time.
    total, term = (colors[0].new_empty(len(run.squares), *colors[0][:, block].shape) for _ in range(2))
    for index, channel in enumerate(colors):
        theirs, own = neighbours(channel, block, run), channel[:, block].expand_as(total)
        torch.ops.aten.mse_loss.out(theirs, own, 0, out=term if index else total)  # (a - b)² in one pass
        total.add_(term if index else run.squares)
    return total
