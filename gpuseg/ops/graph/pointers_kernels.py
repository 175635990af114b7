"""Triton twins of `pointers.py`."""

import torch
import triton.language as tl
from torch import Tensor

from gpuseg.ops.launch import gather, kernel, lanes, launch

HOPS = 128  # in a launch, which makes the forest that many times shallower: four serve any depth


def roots(parent: Tensor, depth: int) -> Tensor:
    while depth > 1:
        previous, parent = parent, torch.empty_like(parent)
        launch(_hop, len(parent), previous, parent, HOPS=HOPS)
        depth = -(-depth // HOPS)
    return parent


@kernel
def _hop(count: tl.int64, parents: tl.tensor, result: tl.tensor, HOPS: tl.constexpr, BLOCK: tl.constexpr) -> None:
    node, active = lanes(count, BLOCK)
    here, moving, hops = gather(parents, node, active), active, 1
    while (hops < HOPS) & (tl.max(moving.to(tl.int32), 0) > 0):
        above = gather(parents, here, moving)
        moving &= above != here
        here = tl.where(moving, above, here)
        hops += 1
    tl.store(result + node, here, mask=active)


def first_heavier_ancestor(parent: Tensor, key: Tensor, depth: int) -> Tensor:
    ancestor = torch.empty_like(parent)
    launch(_climb, len(parent), parent, key, ancestor)
    return ancestor


@kernel
def _climb(count: tl.int64, parents: tl.tensor, keys: tl.tensor, result: tl.tensor, BLOCK: tl.constexpr) -> None:
    node, active = lanes(count, BLOCK)
    key, ancestor = gather(keys, node, active), gather(parents, node, active)
    is_lighter = active & (gather(keys, ancestor, active) < key)
    while tl.max(is_lighter.to(tl.int32), 0) > 0:
        ancestor = tl.where(is_lighter, gather(parents, ancestor, is_lighter), ancestor)
        is_lighter &= gather(keys, ancestor, is_lighter) < key
    tl.store(result + node, ancestor, mask=active)
