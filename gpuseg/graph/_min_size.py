"""The `min_size` pass: in order of weight, an edge joins its two regions if either is still too small.

Whether a region is small at an edge's turn does not depend on merges between two large ones. So the edges
that join are those of the single-linkage tree whose smaller side is under `min_size`.
"""

import torch
from torch import Tensor

from gpuseg.graph._keyed import EdgeList
from gpuseg.graph._rounds import components, merge_tree, run_rounds
from gpuseg.ops.graph import edges, trees
from gpuseg.ops.graph.keys import position_of
from gpuseg.ops.reduce.extremes import scatter_min_
from gpuseg.ops.reduce.numbering import number_kept


def merge_small(graph: EdgeList, region: Tensor, size: Tensor, min_size: int) -> Tensor:
    """Return the new region of each node, given its `region` and `size`. Regions are below `graph.num_nodes`."""
    size = torch.zeros_like(size).scatter_add_(0, region, size)
    number, rows = number_kept(size.bool())
    region, size = number.index_select(0, region), size.index_select(0, rows)
    graph = graph.contract(region, len(rows))
    smaller_end = torch.minimum(size.index_select(0, graph.u), size.index_select(0, graph.v))
    graph = graph.select(smaller_end < min_size).thinned()
    if not graph.num_edges:
        return region
    u, v = edges.select(_joining_edges(graph, size, min_size), graph.u, graph.v)
    return components(u, v, graph.num_nodes).index_select(0, region)


def _joining_edges(graph: EdgeList, size: Tensor, min_size: int) -> Tensor:
    parent, key, levels = merge_tree(run_rounds(graph))
    size = trees.sum_upwards(size, parent, levels)

    # A small child always joins. A large one does if it is the first such, and finds its parent still small.
    is_large = size >= min_size
    first_large = scatter_min_(torch.zeros_like(key), parent, key * is_large).index_select(0, parent)
    so_far = torch.zeros_like(size).scatter_add_(0, parent, size * (key <= first_large)).index_select(0, parent)
    joins = ~is_large | ((key == first_large) & (so_far - size < min_size))
    return size.new_zeros(graph.num_edges).scatter_add_(0, position_of(key), joins.logical_and_(key).int())
