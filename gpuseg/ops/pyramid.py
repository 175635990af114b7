"""Doubling an image, and finding the extrema of a stack of images."""

import torch
from torch import Tensor


def double(pixels: Tensor, extent: Tensor | None = None) -> Tensor:
    """Interpolate (B, C, H, W) pixels to (B, C, 2H, 2W), with pixel i at 2i so that nothing shifts.

    The last row and column of each item's own (B, 2) `extent` are repeated.
    """
    for axis, dim in enumerate((2, 3)):
        size = pixels.shape[dim]
        following = torch.cat([pixels.narrow(dim, 1, size - 1), pixels.narrow(dim, size - 1, 1)], dim)
        if extent is not None:
            is_last = torch.arange(1, size + 1, device=pixels.device) == extent[:, axis, None]  # (B, size)
            following = torch.where(is_last[:, None].unsqueeze(3 - axis), pixels, following)
        pixels = torch.stack([pixels, following.add_(pixels).mul_(0.5)], dim + 1).flatten(dim, dim + 1)
    return pixels


def pool_3x3x3(stack: Tensor, *, largest: bool) -> Tensor:
    """Return `max_pool3d(stack, 3, stride=1)` of (B, L, H, W), or the minimum, one axis at a time. NaN spreads."""
    pick = torch.maximum if largest else torch.minimum
    for dim in (1, 2, 3):
        before, middle, after = (stack.narrow(dim, start, stack.shape[dim] - 2) for start in range(3))
        stack = pick(before, middle)
        pick(stack, after, out=stack)
    return stack


def extreme_samples(stack: Tensor, threshold: float) -> Tensor:
    """Mark the inner samples of (B, L, H, W) that reach ±`threshold`, and that none of their 26 neighbours passes."""
    centre = stack[:, 1:-1, 1:-1, 1:-1]
    below_peak = pool_3x3x3(stack, largest=True).clamp_(min=threshold).sub_(centre)
    above_pit = pool_3x3x3(stack, largest=False).clamp_(max=-threshold).sub_(centre).neg_()
    return torch.minimum(below_peak, above_pit, out=below_peak).bool().logical_not_()
