"""Differences between pixels a fixed offset apart, and the smoothing that follows from them.

A neighbour outside the image or the mask counts as equal to the pixel. So the edge of a mask, the edge of an
item padded into a chunk and the edge of an image all give the same bits.
"""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor


def along(axis: int, dims: int, gap: int = 1) -> tuple[int, ...]:
    """Return the offset of `gap` pixels along one of `dims` spatial axes."""
    return tuple(gap * (other == axis) for other in range(dims))


def differences(values: Tensor, offset: Sequence[int], mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return v[p] - v[p - offset] and v[p + offset] - v[p], of finite (B, C, *size) values with a (B, *size) mask.

    The two are views of one tensor.
    """

    def subtract(here: tuple, there: tuple, out: Tensor) -> None:
        torch.sub(values[there], values[here], out=out)
        if mask is not None:
            out *= (mask[there] & mask[here])[:, None]

    return _both_ways(values, offset, subtract)


def count_neighbours(inside: Tensor, offset: Sequence[int]) -> Tensor:
    """Return how many of p - offset and p + offset are inside, for (B, 1, *size) floats that are 1 inside, else 0."""
    return torch.add(*_both_ways(inside, offset, lambda here, there, out: out.copy_(inside[there] * inside[here])))


def smooth(values: Tensor, offsets: Iterable[Sequence[int]], mask: Tensor | None) -> Tensor:
    """Filter (B, C, *size) values with [1, 2, 1] / 4 at each offset in turn."""
    for offset in offsets:
        behind, ahead = differences(values, offset, mask)
        values = (ahead - behind).mul_(0.25).add_(values)
    return values


def _both_ways(
    like: Tensor, offset: Sequence[int], write: Callable[[tuple, tuple, Tensor], object]
) -> tuple[Tensor, Tensor]:
    """Have one value written for each pair (p, p + offset), and return it as seen from either end; zero if none."""
    here, there, paired, behind, ahead, padded = [], [], [], [], [], []
    for length, step in zip(like.shape[2:], offset, strict=True):
        gap, order = abs(step), 1 if step >= 0 else -1
        start, end = (slice(0, max(length - gap, 0)), slice(gap, length))[::order]
        back, front = (slice(0, length), slice(gap, length + gap))[::order]
        here.append(start)
        there.append(end)
        paired.append(slice(gap, length))
        behind.append(back)
        ahead.append(front)
        padded.append(length + gap)
    pairs, whole = like.new_zeros(*like.shape[:2], *padded), slice(None)
    write((..., *here), (..., *there), pairs[(whole, whole, *paired)])
    return pairs[(whole, whole, *behind)], pairs[(whole, whole, *ahead)]
