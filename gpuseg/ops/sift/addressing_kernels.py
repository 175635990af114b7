"""`addressing.py` for the Triton kernels."""

import triton
import triton.language as tl

from gpuseg.ops.sift import addressing

BORDER = tl.constexpr(addressing.BORDER)
ROUNDING = tl.constexpr(addressing.ROUNDING)
LEAST_DIFFERENCE = tl.constexpr(addressing.LEAST_DIFFERENCE)


@triton.jit
def load_layout(layouts: tl.tensor, keypoint: tl.tensor, active: tl.tensor) -> tl.tensor:
    start = tl.load(layouts + 5 * keypoint, mask=active, other=0)
    row_stride = tl.load(layouts + 5 * keypoint + 1, mask=active, other=0)
    level_stride = tl.load(layouts + 5 * keypoint + 2, mask=active, other=0)
    width = tl.load(layouts + 5 * keypoint + 3, mask=active, other=0)
    height = tl.load(layouts + 5 * keypoint + 4, mask=active, other=0)
    return start, row_stride, level_stride, width, height


@triton.jit
def load_difference(place: tl.tensor, level_stride: tl.tensor, active: tl.tensor, SUBTRACT: tl.constexpr) -> tl.tensor:
    """Load a difference of Gaussians: the value at `place`, or the next level's less that."""
    value = tl.load(place, mask=active, other=0)
    if SUBTRACT:
        value = tl.load(place + level_stride, mask=active, other=0) - value
    return value
