"""`polar.py` for the Triton kernels."""

import math

import torch
import triton
import triton.language as tl

from gpuseg.ops.sift.addressing_kernels import ROUNDING
from gpuseg.ops.sift.polar import ARCTANGENT

TINY = tl.constexpr(torch.finfo(torch.float32).tiny)
_T1, _T3, _T5, _T7, _T9 = (tl.constexpr(coefficient / math.tau) for coefficient in ARCTANGENT)


@triton.jit
def polar_gradient(x: tl.tensor, y: tl.tensor, level: tl.tensor, active: tl.tensor) -> tl.tensor:
    """As `polar_gradient_`, but both results are 0 in idle lanes and wherever the length is."""
    across, up = tl.abs(x), tl.abs(y)
    tangent = tl.div_rn(across - up, tl.maximum(across + up, TINY))
    square = tangent * tangent
    from_y_axis = ((((square * _T9 + _T7) * square + _T5) * square + _T3) * square + _T1) * tangent + 0.125
    from_x_axis = tl.abs(tl.where(x < 0, -tl.abs(from_y_axis), tl.abs(from_y_axis)) - 0.25)
    turns = tl.where(y.to(tl.int32, bitcast=True) < 0, -from_x_axis, from_x_axis)
    length = tl.sqrt_rn(x * x + y * y)
    is_real = active & (length > tl.abs(level) * ROUNDING)
    return tl.where(is_real, length, 0.0), tl.where(is_real, turns, 0.0)
