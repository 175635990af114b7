"""Features of zero mean and unit variance."""

import torch
from torch import Tensor

from gpuseg._core.calls import public
from gpuseg._core.points import check_points
from gpuseg.features._moments import mean_of, shares_of, transformed, variances_of


@public
def standardize(points: Tensor, *, weights: Tensor | None = None, valid: Tensor | None = None) -> Tensor:
    """Shift and scale each feature of (N, D) or (B, N, D) points to mean 0 and variance 1, item by item.

    A constant feature becomes 0. A point of weight 2 counts as two. Points that are not `valid` influence
    nothing, and come out as 0.

    >>> standardize(torch.tensor([[1.0, 7], [5, 7]]))
    tensor([[-1.,  0.],
            [ 1.,  0.]])
    """
    checked = check_points(points, weights, valid)
    shares = shares_of(checked)
    mean = mean_of(checked.values, shares)
    variances = variances_of(checked.values, shares, mean)
    scales = torch.where(variances > 0, variances.rsqrt(), 1)[:, None]
    return checked.as_given(transformed(checked, mean, scales.mul, torch.empty_like(checked.values)))
