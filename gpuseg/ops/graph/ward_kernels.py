"""Triton twins of `ward.py`."""

import torch
import triton.language as tl
from torch import Tensor

from gpuseg.ops.graph.grid_kernels import LANES
from gpuseg.ops.graph.ward import sort_picks
from gpuseg.ops.launch import gather, kernel, lanes, launch


def ward_keys(u: Tensor, v: Tensor, sums: Tensor, size: Tensor) -> Tensor:
    key = torch.empty_like(u, dtype=torch.int64)
    launch(_ward_keys, len(key), u, v, sums.contiguous(), size, len(size), key, DEPTH=len(sums))
    return key


@kernel
def _ward_keys(
    count: tl.int64,
    us: tl.tensor,
    vs: tl.tensor,
    sums: tl.tensor,
    sizes: tl.tensor,
    regions: tl.int64,
    keys: tl.tensor,
    DEPTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    edge, active = lanes(count, BLOCK)
    u, v, one = gather(us, edge, active), gather(vs, edge, active), tl.full((BLOCK,), 1, tl.float32)
    inverse_u = tl.div_rn(one, gather(sizes, u, active).to(tl.float32))
    inverse_v = tl.div_rn(one, gather(sizes, v, active).to(tl.float32))
    square = tl.full((BLOCK,), 0, tl.float32)
    for lane in range(min(LANES, DEPTH)):
        in_lane = tl.full((BLOCK,), 0, tl.float32)
        for group in range((DEPTH + LANES - 1) // LANES):
            feature = group * LANES + lane
            row, wanted = sums + regions.to(tl.int64) * feature, active & (feature < DEPTH)
            here, there = gather(row, u, wanted).to(tl.float32), gather(row, v, wanted).to(tl.float32)
            difference = here * inverse_u - there * inverse_v
            in_lane += difference * difference
        square += in_lane
    bits = tl.div_rn(square, inverse_u + inverse_v).to(tl.int32, bitcast=True) | -(2**31)
    tl.store(keys + edge, bits.to(tl.int64) << 32 | edge, mask=active)


def take_picks(parent: Tensor, best: Tensor, size: Tensor, image: Tensor, quota: Tensor) -> Tensor:
    priority, taken = torch.empty_like(best), torch.empty_like(parent)
    image = image.contiguous()
    launch(_prioritise, len(parent), parent, best, image, priority)
    order, first = sort_picks(priority, len(quota))
    launch(_take_picks, len(parent), parent, best, size, image, quota, priority, order, first, taken)
    return taken


@kernel
def _prioritise(
    count: tl.int64, parents: tl.tensor, best: tl.tensor, images: tl.tensor, priorities: tl.tensor, BLOCK: tl.constexpr
) -> None:
    node, active = lanes(count, BLOCK)
    cost = gather(best, node, active & (gather(parents, node, active) != node)) >> 32
    tl.store(priorities + node, (gather(images, node, active).to(tl.int64) << 32) + cost, mask=active)


@kernel
def _take_picks(
    count: tl.int64,
    parents: tl.tensor,
    best: tl.tensor,
    sizes: tl.tensor,
    images: tl.tensor,
    quotas: tl.tensor,
    priorities: tl.tensor,
    order: tl.tensor,
    firsts: tl.tensor,
    taken: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Each region compares itself with the last that its image's quota admits, so none needs its own rank."""
    node, active = lanes(count, BLOCK)
    parent, image = gather(parents, node, active), gather(images, node, active)
    first, quota = gather(firsts, image, active), gather(quotas, image, active)
    may_merge = quota > 0
    last = gather(order, tl.minimum(first + quota, count) - 1, may_merge)
    priority, limit = gather(priorities, node, may_merge), gather(priorities, last, may_merge)
    is_cheap = may_merge & ((priority < limit) | ((priority == limit) & (node <= last)))

    is_safe = gather(sizes, node, is_cheap) <= gather(sizes, parent, is_cheap)
    is_safe |= gather(best, node, is_cheap) == gather(best, parent, is_cheap)
    is_safe |= gather(order, first, is_cheap) == node
    tl.store(taken + node, tl.where(is_cheap & is_safe, parent, node.to(tl.int32)), mask=active)
