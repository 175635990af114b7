"""Linear resizing in a fixed order of operations. `interpolate` picks its kernel by batch size and thread count."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def resize(values: Tensor, size: Sequence[int]) -> Tensor:
    """Resize (B, C, *any size) float32 values as `interpolate(mode="bilinear", antialias=True)` does.

    A constant stays exactly that constant. Values that have the size already are returned as they are.
    """
    for dim, length in reversed(list(enumerate(size, start=2))):  # the last axis is the slowest to gather along
        if length != values.shape[dim]:
            values = _resize_axis(values, dim, length)
    return values


def _resize_axis(values: Tensor, dim: int, length: int) -> Tensor:
    sources, weights = _taps(values.shape[dim], length, values.device)
    weights = weights.view(*weights.shape, *[1] * (values.ndim - 1 - dim))
    result = first = values.index_select(dim, sources[0])
    for source, weight in zip(sources[1:], weights[1:], strict=True):
        result = values.index_select(dim, source).sub_(first).mul_(weight).add_(result)
    return result


def _taps(old: int, new: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the (taps, new) sources and weights of a triangle as wide as the coarser of the two grids."""
    radius = max(1, old / new)
    centres = (torch.arange(new, dtype=torch.float64, device=device) + 0.5) * (old / new) - 0.5
    sources = (centres - radius).floor() + 1 + torch.arange(math.ceil(2 * radius), device=device)[:, None]
    weights = (radius - (sources - centres).abs()).clamp(min=0) * ((sources >= 0) & (sources < old))
    return sources.clamp(0, old - 1).long(), (weights / weights.sum(0)).float()
