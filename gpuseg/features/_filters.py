"""Gradients and a texture filter bank, of (B, C, *size) float32 pixels with a (B, *size) mask.

Pixels outside the mask must be finite, and influence nothing. Padding needs no more than its mask.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from gpuseg.features._differences import along, count_neighbours, differences, smooth

GAPS = (1, 2, 4)  # the bank's scales, in pixels
DIRECTIONS = {2: ((0, 1), (1, 1), (1, 0), (1, -1)), 3: ((0, 0, 1), (0, 1, 0), (1, 0, 0))}  # from +x toward +y
POOLING_GAPS = (1, 2, 4)  # together, a triangular window of 15 pixels


def derivatives(pixels: Tensor, mask: Tensor | None) -> list[Tensor]:
    """Return Sobel's dx, dy (and dz), each shaped as the pixels. A step from 0 to 1 gives 1 on either side of it."""
    dims = pixels.ndim - 2
    axes = [along(axis, dims) for axis in reversed(range(dims))]
    return [
        smooth(torch.add(*differences(pixels, axis, mask)), (other for other in axes if other != axis), mask)
        for axis in axes
    ]


def gradient(gray: Tensor, mask: Tensor | None, spacing: Sequence[float] | None = None) -> Tensor:
    """Return the derivatives of one channel and then their magnitude, (B, dims + 1, *size).

    With `spacing`, in the order of the axes, they are slopes over the shortest of its steps.
    """
    slopes = derivatives(gray, mask)
    if spacing is not None and min(spacing) != max(spacing):
        slopes = [slope.mul_(min(spacing) / step) for slope, step in zip(slopes, reversed(spacing), strict=True)]
    squares = slopes[0] * slopes[0]
    for slope in slopes[1:]:
        squares += slope * slope
    return torch.cat([*slopes, squares.double().sqrt_().float()], dim=1)  # float32 sqrt is not correctly rounded


def texture_responses(gray: Tensor, mask: Tensor | None) -> Iterator[Tensor]:
    """Yield the bank's rectified responses to one channel: for each gap, one for each direction and then a spot.

    A direction gives the mean absolute difference to the two pixels one gap away, once finer detail is smoothed
    out. The spot is the absolute change that the next smoothing makes.
    """
    dims = gray.ndim - 2
    inside = gray.new_ones(1, *gray.shape[1:]) if mask is None else mask[:, None].float()
    for gap in GAPS:
        for direction in DIRECTIONS[dims]:
            offset = [gap * step for step in direction]
            behind, ahead = differences(gray, offset, mask)
            yield behind.abs().add_(ahead.abs()).div_(count_neighbours(inside, offset).clamp_(min=1))
        finer, gray = gray, smooth(gray, (along(axis, dims, gap) for axis in range(dims)), mask)
        yield (finer - gray).abs_()


def texture_channels(dims: int) -> int:
    return len(GAPS) * (len(DIRECTIONS[dims]) + 1)


def texture(gray: Tensor, mask: Tensor | None) -> Tensor:
    """Return the local mean of each response, which is about constant within a texture, (B, 15 or 12, *size)."""
    dims = gray.ndim - 2
    window = [along(axis, dims, gap) for gap in POOLING_GAPS for axis in range(dims)]
    responses = texture_responses(gray, mask)
    if gray.is_cuda:  # few large operations there, and on the CPU one channel at a time, which stays in the cache
        return smooth(torch.cat(list(responses), dim=1), window, mask)
    return torch.cat([smooth(response, window, mask) for response in responses], dim=1)
