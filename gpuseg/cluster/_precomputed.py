"""Checks of the distances that callers bring to linkage: a matrix, or the weights of edges."""

import math

import torch
from torch import Tensor

from gpuseg._core.inputs import LARGEST_VALUE, check_integer_tensor, check_same_device, check_tensor
from gpuseg._core.memory import block_bytes, check_fits
from gpuseg._core.points import Points, check_points, working_dtype
from gpuseg.cluster._linkage.matrix_rounds import empty_matrix
from gpuseg.graph.internal import check_edges

BYTES_PER_PAIR = 12  # the float64 matrix, and its first smaller copy
ASYMMETRY = 0.01  # of the greatest distance: more than rounding explains, even in half precision


def check_matrix_fits(count: int, device: torch.device) -> int:
    """Return the bytes that linkage of all pairs of `count` points takes, if the device has them."""
    needed = BYTES_PER_PAIR * (count + 1) ** 2
    remedy = "pass edge_index, such as each point's nearest neighbours: that graph form builds no dense matrix"
    check_fits(f"linkage of all pairs of {count:,} points", needed, device, remedy)
    return needed


def check_matrix(points: object, weights: object, valid: object) -> tuple[Tensor, Points]:
    """Return (B, N, N) distances, whose values are not yet checked, and their points, which have no position."""
    matrix = _check_real(points)
    if matrix.ndim not in (2, 3) or matrix.shape[-1] != matrix.shape[-2]:
        raise ValueError(
            f"with metric='precomputed', points must be (N, N) or (B, N, N) distances, got {tuple(matrix.shape)}; "
            "expand condensed distances to a square, or pass edge_index with the weights of edges"
        )
    nodes = _nodes(matrix, matrix.shape[:-1], weights, valid)
    return matrix[None] if nodes.single else matrix, nodes


def symmetric_matrix(given: Tensor, valid: Tensor) -> Tensor:
    """Check (B, N, N) distances between valid points. Return them in float64, with a spare row and column."""
    batch, count = valid.shape
    padded = empty_matrix(batch, count, given.device).zero_()
    matrix = padded[:, :-1, :-1].copy_(given)
    matrix.masked_fill_(~valid[:, None], 0).masked_fill_(~valid[..., None], 0).diagonal(dim1=1, dim2=2).zero_()
    _check_distances(padded)

    step, asymmetry = math.isqrt(block_bytes(given.device, cpu=2**21, cuda=2**29) // 8), matrix.new_zeros(batch)
    for row in range(0, count, step):
        for column in range(row, count, step):
            upper = matrix[:, row : row + step, column : column + step]
            lower = matrix[:, column : column + step, row : row + step].mT
            asymmetry.clamp_min_((upper - lower).abs_().amax((1, 2)))
            mean = (upper + lower).mul_(0.5)
            upper.copy_(mean)
            lower.copy_(mean)
    if (asymmetry > ASYMMETRY * padded.amax((1, 2))).any():
        raise ValueError(
            f"precomputed distances must be symmetric, got d[i, j] and d[j, i] {asymmetry.max().item():g} apart; "
            "pass (d + d.mT) / 2, or d + d.mT if only one triangle is filled"
        )
    return padded


def check_edge_weights(
    points: object, edge_index: Tensor, num_nodes: int | None, weights: object, valid: object
) -> tuple[Tensor, Tensor, Points]:
    """Return (B, E) edge weights, their (2, E) int32 ends, and their points, which have no position."""
    values = _check_real(points)
    if num_nodes is None:
        per_node = [given for given in (valid, weights) if isinstance(given, Tensor) and given.ndim]
        named = check_integer_tensor("edge_index", edge_index).long()
        num_nodes = per_node[0].shape[-1] if per_node else max(int(named.max()) + 1, 0) if named.numel() else 0
    ends, num_nodes = check_edges(edge_index, num_nodes)
    check_same_device("edge_index", ends, "points", values)
    if values.ndim not in (1, 2) or values.shape[-1] != ends.shape[1]:
        raise ValueError(
            f"with metric='precomputed' and edge_index, points must be (E,) or (B, E) edge weights with "
            f"E = {ends.shape[1]}, got {tuple(values.shape)}; from a matrix, pass d[..., edge_index[0], edge_index[1]]"
        )
    nodes = _nodes(values, (*values.shape[:-1], num_nodes), weights, valid)
    is_used = nodes.valid.index_select(1, ends[0]) & nodes.valid.index_select(1, ends[1]) & (ends[0] != ends[1])
    values = torch.where(is_used, values.to(nodes.values.dtype), 0)
    _check_distances(values)
    return values, ends, nodes


def _check_real(points: object) -> Tensor:
    values = check_tensor("points", points).detach()
    if values.is_complex():
        raise TypeError(f"precomputed distances must be real, got {values.dtype}; pass their abs()")
    return values


def _nodes(distances: Tensor, shape: tuple[int, ...], weights: object, valid: object) -> Points:
    return check_points(distances.new_zeros(*shape, 1, dtype=working_dtype(distances.dtype)), weights, valid)


def _check_distances(values: Tensor) -> None:
    low, high = torch.stack(values.aminmax()).tolist() if values.numel() else (0, 0)
    if not (low >= 0 and high <= LARGEST_VALUE):
        raise ValueError(
            f"precomputed distances must be from 0 to {LARGEST_VALUE:g}, got {low:g} to {high:g}; pass "
            "dissimilarities, such as (1 - similarity).clamp(min=0), and leave out missing pairs with edge_index"
        )
