"""Triton twins of `trees.py`. Each level has its own launch, so a level is read only once it is complete."""

from itertools import accumulate

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuseg.ops.launch import gather, kernel, lanes, launch, lower_key


def _levels_with_parents(levels: list[int]) -> list[tuple[int, int]]:
    """Return the length and the first node of each."""
    return list(zip(levels[:-2], accumulate(levels, initial=0), strict=False))


def sum_upwards(leaf_size: Tensor, parent: Tensor, levels: list[int]) -> Tensor:
    size = torch.nn.functional.pad(leaf_size, (0, len(parent) - len(leaf_size)))
    for count, first in _levels_with_parents(levels):
        launch(_add_level, count, first, len(parent) - 1, parent, size)
    return size


@triton.jit
def _add_once(sizes: tl.tensor, node: tl.tensor, parent: tl.tensor, size: tl.tensor) -> None:
    total = tl.sum(tl.where(parent == node, size, 0), 0)
    tl.atomic_add(sizes + node, total, mask=total != 0, sem="relaxed")


@kernel
def _add_level(
    count: tl.int64, first: tl.int64, sink: tl.int64, parents: tl.tensor, sizes: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Two parents may take most of a level, and get one atomic a program: the sink, and that of lone nodes."""
    index, active = lanes(count, BLOCK)
    parent, size = gather(parents, first + index, active), gather(sizes, first + index, active)
    lone_parent = first + count  # the next level's first node, which is never the sink
    _add_once(sizes, sink, parent, size)
    _add_once(sizes, lone_parent, parent, size)
    is_spread = active & (parent != sink) & (parent != lone_parent)
    tl.atomic_add(sizes + parent.to(tl.int64), size, mask=is_spread, sem="relaxed")


def stop_at_refusals(
    stop: Tensor, children: Tensor, parent: Tensor, key: Tensor, weight: Tensor, size: Tensor, k: Tensor
) -> Tensor:
    total = size.index_select(0, children).cumsum(0)
    last_total = torch.empty_like(stop)  # for each parent, `total` at its last child
    launch(_note_last_children, len(children), children, parent, total, last_total)
    inputs = children, parent, key, weight, size, total, last_total, k
    launch(_stop_at_refusals, len(children), *inputs, stop, K_STRIDE=k.ndim)
    return stop


@kernel
def _note_last_children(
    count: tl.int64,
    children: tl.tensor,
    parents: tl.tensor,
    totals: tl.tensor,
    last_totals: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row, active = lanes(count, BLOCK)
    parent = gather(parents, gather(children, row, active), active)
    has_next = row + 1 < count
    is_last = active & (gather(parents, gather(children, row + 1, has_next), has_next) != parent)
    tl.store(last_totals + parent.to(tl.int64), gather(totals, row, is_last), mask=is_last)


@kernel
def _stop_at_refusals(
    count: tl.int64,
    children: tl.tensor,
    parents: tl.tensor,
    keys: tl.tensor,
    weights: tl.tensor,
    sizes: tl.tensor,
    totals: tl.tensor,
    last_totals: tl.tensor,
    ks: tl.tensor,
    stops: tl.tensor,
    K_STRIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, active = lanes(count, BLOCK)
    child = gather(children, row, active)
    parent = gather(parents, child, active)
    still_to_come = gather(last_totals, parent, active) - gather(totals, row, active)
    so_far = tl.where(active, gather(sizes, parent, active) - still_to_come, 1)
    bonus = tl.div_rn(gather(ks, parent * K_STRIDE, active), so_far.to(tl.float32))

    has_next = row + 1 < count
    next_child = gather(children, row + 1, has_next)
    next_node = tl.where(gather(parents, next_child, has_next) == parent, next_child, parent.to(tl.int64))
    refuses = active & (gather(weights, next_node, active) > gather(weights, child, active) + bonus)
    lower_key(stops, parent, ((gather(keys, child, refuses) >> 32) + 1) << 32, refuses)


def stop_upwards(stop: Tensor, parent: Tensor, key: Tensor, levels: list[int]) -> Tensor:
    stop = stop.clone()
    for count, first in _levels_with_parents(levels):
        launch(_stop_level, count, first, parent, key, stop)
    return stop


@kernel
def _stop_level(
    count: tl.int64,
    first: tl.int64,
    parents: tl.tensor,
    keys: tl.tensor,
    stops: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    index, active = lanes(count, BLOCK)
    node = first + index
    has_stop = gather(stops, node, active) < 0
    lower_key(stops, gather(parents, node, has_stop), gather(keys, node, has_stop), has_stop)
