"""Pointer jumping in forests, held as (n,) int32 parents; a root is its own parent."""

import torch
from torch import Tensor

from gpuseg.ops.backend import has_kernel


@has_kernel
def roots(parent: Tensor, depth: int) -> Tensor:
    """Return each node's root, in a forest that is no deeper than `depth`."""
    jumps = max(depth - 1, 0).bit_length()
    for jump in range(1, jumps + 1):
        previous, parent = parent, parent.index_select(0, parent)
        # A check waits for the device, so none is made while most forests are unfinished.
        if jump % 2 == 0 and 2 < jump < jumps and torch.equal(previous, parent):
            break
    return parent


@has_kernel
def break_mutual_picks(partner: Tensor) -> tuple[Tensor, Tensor]:
    """Make a forest of the nodes' picks, rooted at the lower of each two nodes that picked each other.

    Returns the parents, and a mask of those roots. A node that picked itself is a root outside the mask.
    """
    node = torch.arange(len(partner), dtype=torch.int32, device=partner.device)
    is_root = (partner.index_select(0, partner) == node).logical_and_(node < partner)
    return torch.where(is_root, node, partner), is_root


@has_kernel
def first_heavier_ancestor(parent: Tensor, key: Tensor, depth: int) -> Tensor:
    """Return each node's nearest ancestor whose key is not below its own, as every root's must be."""
    rise = parent - torch.arange(len(parent), dtype=torch.int32, device=parent.device)
    ancestor = parent
    for _ in range(depth - 1):  # on the CPU this product is several times faster than `where`
        ancestor = ancestor.addcmul(rise.index_select(0, ancestor), key.index_select(0, ancestor) < key)
    return ancestor
