"""Vectors in polar form, from operations whose bits do not depend on a value's place in a tensor."""

import math

import torch
from torch import Tensor

from gpuseg.ops.sift.addressing import ROUNDING

# arctan(t) / t in powers of t², to 1e-5 radians for |t| ≤ 1 (Abramowitz and Stegun, 4.4.47)
ARCTANGENT = (0.9998660, -0.3302995, 0.1801410, -0.0851330, 0.0208351)


def polar_(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return the length of finite vectors, and their direction in turns from -1/2 to 1/2. Overwrites `x` and `y`."""
    across, total = x.abs(), y.abs()
    tangent = across - total
    tangent /= total.add_(across).clamp_(min=torch.finfo(x.dtype).tiny)  # of the angle to the quadrant's diagonal
    square = torch.mul(tangent, tangent, out=across)
    turns = torch.mul(square, ARCTANGENT[-1] / math.tau, out=total)
    for coefficient in reversed(ARCTANGENT[1:-1]):
        turns.add_(coefficient / math.tau).mul_(square)
    from_y_axis = turns.add_(ARCTANGENT[0] / math.tau).mul_(tangent).add_(1 / 8).copysign_(x)
    direction = from_y_axis.sub_(1 / 4).copysign_(y)
    return x.mul_(x).add_(y.mul_(y)).sqrt_(), direction


def polar_gradient_(x: Tensor, y: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
    """As `polar_`, for differences around the values `level`. NaN and mere rounding get length 0."""
    length, turns = polar_(x, y)
    is_real = level.abs().mul_(ROUNDING).lt_(length)
    return length.nan_to_num_(0).mul_(is_real), turns.nan_to_num_(0)
