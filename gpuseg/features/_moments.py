"""Weighted moments and linear maps of point sets, in float64, a slice of the points at a time."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from gpuseg._core.memory import block_length
from gpuseg._core.points import Points

TINY = torch.finfo(torch.float64).tiny
FEW_FEATURES = 16  # fewer make rows too short for vector instructions


def row_slices(values: Tensor) -> list[slice]:
    """Cut the N of (B, N, D) values so that a few float64 copies of a slice fit in a chunk."""
    batch, count, features = values.shape
    row, least = max(1, batch * features), max(64, features)  # fewer rows would starve a matrix product
    step = block_length(values.device, 32 * row, count, least, cpu=2**23, cuda=2**32)
    return [slice(start, start + step) for start in range(0, count, step)]


def shares_of(points: Points) -> Tensor:
    """Return (B, N) float64 weights that sum to 1, or are all 0."""
    weights = points.weights.double()
    return weights / weights.sum(1, keepdim=True).clamp_(min=TINY)


def float64_like(values: Tensor, features: int) -> Tensor:
    """Return room for `features` numbers for each of (B, N, D) points. If they are few, each lies in a run."""
    if features < FEW_FEATURES:
        return values.new_empty(len(values), features, values.shape[1], dtype=torch.float64).mT
    return values.new_empty(*values.shape[:2], features, dtype=torch.float64)


def centered(values: Tensor, mean: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield slices of (B, N, D) values, each with a float64 copy less the (B, D) mean."""
    for rows in row_slices(values):
        yield rows, float64_like(values[:, rows], values.shape[2]).copy_(values[:, rows]).sub_(mean[:, None])


def mean_of(values: Tensor, shares: Tensor) -> Tensor:
    """Return the (B, D) mean. It is summed from one of the points, so that a constant's is exact."""
    batch, count, features = values.shape
    offset = shares.new_zeros(batch, features)
    if count == 0:
        return offset
    origin = values.take_along_dim(shares.argmax(1)[:, None, None], dim=1)[:, 0].double()
    for rows, part in centered(values, origin):
        offset += (shares[:, None, rows] @ part)[:, 0]
    return origin + offset


def variances_of(values: Tensor, shares: Tensor, mean: Tensor) -> Tensor:
    """Return the (B, D) variances."""
    total = torch.zeros_like(mean)
    for rows, part in centered(values, mean):
        total += (shares[:, None, rows] @ part.square_())[:, 0]
    return total


def covariance_of(values: Tensor, shares: Tensor, mean: Tensor) -> Tensor:
    """Return the (B, D, D) covariance."""
    total = mean.new_zeros(*mean.shape, mean.shape[1])
    for rows, part in centered(values, mean):
        total.baddbmm_((part * shares[:, rows, None]).mT, part)
    return total


def transformed(points: Points, mean: Tensor, transform: Callable[[Tensor], Tensor], out: Tensor) -> Tensor:
    """Fill (B, N, K) `out` with `transform(points - mean)`, and with zero where the points are not valid."""
    for rows, part in centered(points.values, mean):
        out[:, rows] = transform(part)
    return out.masked_fill_(~points.valid[..., None], 0)
