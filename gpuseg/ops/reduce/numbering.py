"""The numbering that every label map comes out in."""

import torch
from torch import Tensor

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
