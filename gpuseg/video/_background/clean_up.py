"""From each pixel's own verdict to whole objects."""

import math

import torch
from torch import Tensor

from gpuseg.ops.image.morphology import closed, majority
from gpuseg.ops.video.background import STRONG, WEAK
from gpuseg.video._runs import parts_with_seeds, without_holes

BYTES_PER_PIXEL = 32  # of masks with ordinary numbers of runs


def default_radius(height: int, width: int) -> int:
    """Return 1 for thumbnails, 2 at 320x240 and 5 at 1920x1080.

    It grows more slowly than the frame: objects scale with the resolution, but specks of noise do not.
    """
    return max(1, round(2 * math.sqrt(math.sqrt(height * width / (320 * 240)))))


def clean_up(verdicts: Tensor, radius: int) -> Tensor:
    """Return bool masks for (N, H, W) verdicts: a median, hysteresis, a closing and hole filling."""
    # On the CPU, comparing in place is several times faster than making bools.
    changed, seeds = (verdicts.clone().ge_(level).view(torch.bool) for level in (WEAK, STRONG))
    if radius:
        changed, seeds = majority(changed, radius), majority(seeds, (radius + 1) // 2)
    return without_holes(closed(parts_with_seeds(changed, seeds), 2 * radius))
