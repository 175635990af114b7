"""The steps of a round of Ward merging. Regions are in order of image, and edges carry `keys`."""

import torch
from torch import Tensor

from gpuseg.ops.backend import has_kernel
from gpuseg.ops.graph import keys
from gpuseg.ops.graph.grid import squared_norm_


@has_kernel
def ward_keys(u: Tensor, v: Tensor, sums: Tensor, size: Tensor) -> Tensor:
    """Weigh each edge by |mean a - mean b|² / (1/|a| + 1/|b|), from (D, n) int64 sums and (n,) int32 sizes."""
    inverse_size = size.float().reciprocal_()
    means = sums.float().mul_(inverse_size)
    here, there = (means.gather(1, end.long().expand(len(means), -1)) for end in (u, v))
    cost = squared_norm_(here.sub_(there))
    cost /= inverse_size.index_select(0, u).add_(inverse_size.index_select(0, v))
    return keys.pack(cost)


@has_kernel
def take_picks(parent: Tensor, best: Tensor, size: Tensor, image: Tensor, quota: Tensor) -> Tensor:
    """Return the forest of the picks that this round takes. Region a, whose `best` edge leads to b, joins b if

        rank(a) < quota  and  (|a| ≤ |b|  or  best(a) = best(b)  or  rank(a) = 0),

    where rank orders an image's picks by cost from 0, and `quota` is (B,). A region that followed a smaller one would
    land wherever that goes, at a cost that was never weighed, unless the two picked each other. Rank 0 is always
    taken, or a quota filled with such picks of tied cost would stop the merging short.
    """
    node = torch.arange(len(parent), dtype=torch.int32, device=parent.device)
    order, first = sort_picks(((best >> 32) * (parent != node)).add_(image, alpha=2**32), len(quota))
    rank = torch.empty_like(node).scatter_(0, order, node).sub_(first.int().index_select(0, image))
    is_cheap = rank < quota.int().index_select(0, image)
    is_safe = (size <= size.index_select(0, parent)).logical_or_(best == best.index_select(0, parent))
    is_safe.logical_or_(rank == 0)
    return torch.where(is_cheap.logical_and_(is_safe), parent, node)


def sort_picks(priority: Tensor, images: int) -> tuple[Tensor, Tensor]:
    """Return the regions in order, and where each image's begin.

    Around 2³² times its number, an image's picks run from -2³¹ up, by cost, and its roots come after them at 0.
    """
    ranked, order = priority.sort(stable=True)
    starts = torch.arange(-(2**31), (images << 32) - 2**31, 2**32, device=priority.device)
    return order, torch.searchsorted(ranked, starts)
