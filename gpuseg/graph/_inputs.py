"""Checks of the edge lists and thresholds that callers bring."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gpuseg._core.inputs import check_integer_tensor, check_same_device, check_tensor
from gpuseg._core.memory import check_fits
from gpuseg._core.parameters import check_integer, check_number
from gpuseg.graph._keyed import EdgeList
from gpuseg.ops.graph import edges

MAX_NODES = 2**29  # a merge tree has up to twice as many, and they are numbered in int32
MAX_EDGES = 2**31 - 1
BYTES_PER_NODE, BYTES_PER_EDGE = 100, 70
LARGEST_K = 1e30


def check_edges(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, int]:
    """Return the checked (2, E) ends as int32, and `num_nodes`."""
    ends = check_integer_tensor("edge_index", edge_index)
    num_nodes = check_integer("num_nodes", num_nodes, minimum=0, maximum=MAX_NODES)
    if ends.dtype == torch.bool:
        raise TypeError("edge_index must hold node numbers, got torch.bool; pass adjacency.nonzero().T")
    if ends.ndim != 2 or len(ends) != 2:
        raise ValueError(f"edge_index must be (2, E), got {tuple(ends.shape)}; transpose a list of pairs")
    count = ends.shape[1]
    if count > MAX_EDGES:
        raise ValueError(f"edge_index has {count:,} edges, past the limit of {MAX_EDGES:,}; split the graph")
    needed = num_nodes * BYTES_PER_NODE + count * BYTES_PER_EDGE
    check_fits(f"a graph of {num_nodes:,} nodes and {count:,} edges", needed, ends.device, "split it")
    if count:
        low, high = torch.stack(ends.long().aminmax()).tolist()
        if low < 0 or high >= num_nodes:
            raise ValueError(
                f"edge_index must hold nodes from 0 to num_nodes - 1 = {num_nodes - 1}, got {low} to {high}"
            )
    return ends.int(), num_nodes


def check_weights(weights: Tensor, ends: Tensor) -> Tensor:
    weights = check_tensor("weights", weights).detach()
    check_same_device("weights", weights, "edge_index", ends)
    if weights.is_complex():
        raise TypeError(f"weights must be real, got {weights.dtype}; pass weights.abs()")
    if weights.shape != ends.shape[1:]:
        raise ValueError(f"weights must be ({ends.shape[1]},), one for each edge, got {tuple(weights.shape)}")
    if not weights.isfinite().all():
        raise ValueError("weights must be finite, got NaN or infinity; leave those edges out")
    return weights


def without_loops(ends: Tensor, key: Tensor, num_nodes: int) -> EdgeList:
    u, v = ends
    return EdgeList(*edges.compact(u != v, u, v, key), num_nodes)


def check_k(k: Any, count: int, each: str, device: torch.device) -> Tensor:
    """Return `k` as float32 on the device: () for a number, or (count,) with one for `each` item."""
    if not isinstance(k, Tensor):
        if isinstance(k, str) or not (isinstance(k, Sequence) or getattr(k, "ndim", 0) > 0):
            number = abs(check_number("k", k, maximum=LARGEST_K))
            return torch.full((), number, dtype=torch.float32, device=device)
        k = [check_number(f"k[{index}]", value) for index, value in enumerate(k)]
    values = torch.as_tensor(k, dtype=torch.float32, device=device).detach()
    if values.shape not in ((), (count,)):
        raise ValueError(f"k must be a number, or {count} of them, one for each {each}; got {tuple(values.shape)}")
    if not (is_valid := (values >= 0) & (values <= LARGEST_K)).all():
        raise ValueError(f"k must be from 0 to {LARGEST_K:g}, got {values[~is_valid][0].item():g}")
    return values.abs()  # -0.0 would order wrongly as a key
