"""Brings an image of any value range into the levels of a picture file."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch
    from torch import Tensor

ValueRange = tuple[float, float] | None


def in_levels(image: "Tensor", mask: "Tensor | None", value_range: ValueRange, dtype: "torch.dtype") -> "Tensor":
    """Return a (C, H, W) image with its black at 0 and its white at the most that `dtype` holds; 0 outside the mask."""
    from gpuseg._core.inputs import WHITE, stretched
    from gpuseg._core.ranges import find_limits

    images, masks, white = image[None], None if mask is None else mask[None], WHITE[dtype]
    levels = stretched(images, masks, white, find_limits(images, masks, value_range))
    return levels[0].clamp_(0, white).round_().to(dtype)
