"""The numbering that every label map comes out in."""

import torch
from torch import Tensor

from gpuseg._core.labels import MASKED, rank_labels
from gpuseg.ops.reduce.extremes import scatter_min_


def number_by_first(region: Tensor, count: int, mask: Tensor | None = None) -> Tensor:
    """Renumber (B, N) regions, below `count` and each within one row, from 0 in order of first appearance.

    Returns int64. Entries outside the (B, N) `mask` must be in regions of their own, and get -1.
    """
    flat = region.reshape(-1)
    entry = torch.arange(len(flat), dtype=torch.int32, device=flat.device)
    first = scatter_min_(entry.new_full((count,), len(flat)), flat, entry).remainder_(len(flat))
    # Unused numbers now mark entry 0, which is the first of its region anyway.
    is_first = torch.zeros_like(flat, dtype=torch.bool).scatter_(0, first, True).view(region.shape)
    if mask is None:
        rank = is_first.cumsum(1, dtype=torch.int32)
    else:
        rank = is_first.logical_and_(mask).cumsum(1, dtype=torch.int32).mul_(mask)
    return rank.view(-1).index_select(0, first).long().sub_(1).index_select(0, flat).view(region.shape)


def renumber(labels: Tensor, width: int | None = None) -> Tensor:
    """Number each of (B, *size) int64 maps from 0 in raster order of first pixel, and keep -1.

    Labels may be any integers. A `width` says that they run from -1 to `width` - 1, which spares a sort.

    >>> renumber(torch.tensor([[[70, -1], [-5, 70]]])).tolist()
    [[[0, -1], [1, 0]]]
    """
    if not labels.numel():
        return labels.clone()
    index = labels.flatten(1)
    if width is None:
        index, width = rank_labels(index), index.shape[1]
    return number_by_first(*through_batch(index, width), index != MASKED).view(labels.shape)


def through_batch(labels: Tensor, width: int) -> tuple[Tensor, int]:
    """Number the labels -1 to `width` - 1 of (B, *size) maps through the batch.

    Returns them as (B, N), and a bound that leaves one number unused.
    """
    first = torch.arange(len(labels), device=labels.device)[:, None] * (width + 1) + 1
    return labels.flatten(1) + first, len(labels) * (width + 1) + 1


def number_kept(kept: Tensor) -> tuple[Tensor, Tensor]:
    """Number the kept entries from 1 in int32, and the others 0. Also return each number's row; 0 for 0."""
    number = kept.cumsum(0, dtype=torch.int32).mul_(kept)
    return number, torch.nn.functional.pad(kept.nonzero().view(-1), (1, 0))
