"""Foreground masks as separate objects."""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.batch import Batch
from gpuseg._core.calls import public
from gpuseg._core.chunks import Chunk
from gpuseg._core.inputs import check_mask
from gpuseg._core.labels import MASKED
from gpuseg._core.neighbours import check_connectivity
from gpuseg._core.parameters import check_integer
from gpuseg._core.records import public_record
from gpuseg.regions import properties
from gpuseg.regions.internal import areas, connected_parts, slots_of


@public_record
class Objects(NamedTuple):
    """Each frame's objects, in raster order of first pixel. R is the most in any frame, and padding is zero."""

    labels: Tensor  # (..., H, W) int64: an object's row, or -1 for background
    box: Tensor  # (..., R, 4) int64 xyxy, end exclusive
    area: Tensor  # (..., R) int64, in pixels
    centroid: Tensor  # (..., R, 2) float32 (x, y)
    valid: Tensor  # (..., R) bool


@public
def moving_objects(masks: Tensor, *, min_size: int = 1, connectivity: int = 8) -> Objects:
    """Split foreground masks into connected regions, and measure each. Frames are numbered on their own.

    Args:
        masks: bool (H, W), (T, H, W) or (B, T, H, W), as the background models give them.
        min_size: regions of fewer pixels count as background.
        connectivity: 4 or 8.

    >>> masks = torch.tensor([[[1, 1, 0, 0, 1], [0, 1, 0, 0, 0]]], dtype=torch.bool)
    >>> moving_objects(masks).box.tolist()
    [[[0, 0, 2, 2], [4, 0, 5, 1]]]
    """
    masks = check_mask("masks", masks)
    if not 2 <= masks.ndim <= 4 or 0 in masks.shape[-2:]:
        raise ValueError(f"masks must be (H, W), (T, H, W) or (B, T, H, W), with pixels, got {tuple(masks.shape)}")
    frames, size = masks.shape[:-2], masks.shape[-2:]
    min_size = min(check_integer("min_size", min_size, minimum=0), size.numel() + 1)
    neighbours = check_connectivity(connectivity, 2)

    def stage(chunk: Chunk) -> Tensor:
        parts = connected_parts(chunk.labels + MASKED, neighbours)
        return _without_small(parts, min_size) if min_size > 1 and len(parts) else parts

    labels = Batch(labels=masks.reshape(frames.numel(), *size)).map(stage, bytes_per_pixel=96)
    found = properties(labels)
    assert isinstance(labels, Tensor) and not isinstance(found, list)
    parts = labels, found.box, found.area, found.centroid, found.valid
    return Objects(*(part.reshape(*frames, *part.shape[1:]) for part in parts))


def _without_small(labels: Tensor, min_size: int) -> Tensor:
    """Mask the small regions of (B, H, W) maps that are numbered from 0, and close the gaps in the numbering."""
    slots = slots_of(labels)  # (B, pixels), 0 for background
    kept = torch.nn.functional.pad(areas(slots, int(labels.amax()) + 1) >= min_size, (1, 0))
    return (kept.cumsum(1) * kept).add_(MASKED).gather(1, slots).view(labels.shape)
