"""From SLIC's clusters, which may lie in many pieces, to a bounded number of connected regions."""

import torch
from torch import Tensor

from gpuseg._core.labels import MASKED
from gpuseg.graph.internal import RegionGraph, components
from gpuseg.ops.graph import pointers
from gpuseg.ops.reduce.numbering import number_by_first
from gpuseg.ops.reduce.pixel_sums import sum_integers
from gpuseg.regions.internal import find_parts, region_graph

MAIN_PIECE_BONUS = 4  # a cluster's largest piece yields its place only to a stray piece this many times larger


def connect(clusters: Tensor, features: Tensor, n_segments: int, is_masked: bool) -> Tensor:
    """Keep `n_segments` pieces of each of (B, *size) maps, and merge the others into them by (F, B * N) features.

    Clusters are numbered through the batch, with -1 outside the mask. Each connected part of a mask keeps a piece.
    """
    pieces = find_parts(clusters)
    piece, counts = pieces.spread(pieces.of_run), pieces.counts
    item = torch.cat([counts.new_full((1,), len(counts)), torch.repeat_interleave(counts)])
    graph = region_graph(clusters, piece, len(item), 2 * (piece.ndim - 1), features)
    area = graph.size
    area[:1].zero_()  # of the masked pixels
    cluster = sum_integers(clusters.view(1, 1, -1), piece.view(1, -1), len(item))[0, 0] // area.clamp(min=1)
    island = components(graph.edges.u, graph.edges.v, len(item)) if is_masked else item
    region = _absorb_strays(graph, _choose_kept(area, cluster.clamp_(min=0), island, item, counts, n_segments))

    number = number_by_first(region[None], len(item))[0]  # through the batch
    first_piece = torch.searchsorted(item[1:], item).add_(1).clamp_(max=len(item) - 1)  # of each piece's item
    label = number - number.index_select(0, first_piece)
    label[:1].fill_(MASKED)
    return pieces.spread(label.index_select(0, pieces.of_run))


def _is_largest(area: Tensor, group: Tensor) -> Tensor:
    """Mark the largest piece in each group, and of equals the first."""
    key = (area << 32) - torch.arange(len(area), device=area.device)
    largest = key.new_zeros(int(group.max()) + 1).scatter_reduce_(0, group, key, "amax")
    return key == largest.index_select(0, group)


def _choose_kept(
    area: Tensor, cluster: Tensor, island: Tensor, item: Tensor, counts: Tensor, n_segments: int
) -> Tensor:
    """Mark the largest piece of each island, and then those with the best claims, up to `n_segments` in an item."""
    is_needed = _is_largest(area, island)
    claim = torch.where(_is_largest(area, cluster), MAIN_PIECE_BONUS * area, area).masked_fill_(is_needed, 2**31)
    place = ((item << 32) - claim).argsort(stable=True).argsort(stable=True)  # item by item, best claim first
    first_place = torch.cat([counts.new_zeros(1), counts.cumsum(0)]).index_select(0, item)
    return is_needed | (place - first_place < n_segments)


def _absorb_strays(graph: RegionGraph, is_kept: Tensor) -> Tensor:
    """Return the kept piece that each piece ends in.

    In a round, every stray joins the neighbour of the nearest mean. That at least halves their number.
    """
    count = len(is_kept)
    region = torch.arange(count, dtype=torch.int32, device=is_kept.device)
    while True:
        are_kept = is_kept.index_select(0, graph.edges.u) & is_kept.index_select(0, graph.edges.v)
        graph = graph._replace(edges=graph.edges.select(~are_kept))
        if not graph.edges.num_edges:
            return region
        edges = graph.edges.weighted(graph.squared_distances(graph.means().round_()))
        parent, _ = edges.picks(edges.lightest(None, count).mul_(~is_kept), None)
        root = pointers.roots(parent, count)
        region, graph = root.index_select(0, region), graph.merged(root)
