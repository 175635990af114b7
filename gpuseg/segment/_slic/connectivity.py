"""From SLIC's clusters, which may lie in many pieces, to a bounded number of connected regions."""

import torch
from torch import Tensor

from gpuseg._core.labels import MASKED
from gpuseg.graph._keyed import EdgeList
from gpuseg.graph._rounds import components
from gpuseg.ops.graph import edges, keys, pointers
from gpuseg.ops.image.slic import means_of
from gpuseg.ops.reduce.pixel_sums import count_pixels, sum_integers
from gpuseg.regions._adjacency import border_pixels
from gpuseg.regions._parts import find_parts

MAIN_PIECE_BONUS = 4  # a cluster's largest piece yields its place only to a stray piece this many times larger


def connect(clusters: Tensor, features: Tensor, n_segments: int, is_masked: bool) -> Tensor:
    """Keep `n_segments` pieces of each of (B, *size) maps, and merge the others into them by (F, B * N) features.

    Clusters are numbered through the batch, with -1 outside the mask. Each connected part of a mask keeps a piece.
    """
    pieces = find_parts(clusters)
    piece, counts = pieces.spread(pieces.of_run), pieces.counts
    item = torch.cat([counts.new_full((1,), len(counts)), torch.repeat_interleave(counts)])
    count, slots = len(item), piece.view(1, -1)

    area = count_pixels(slots, count)[0]
    area[:1].zero_()  # of the masked pixels
    sums = sum_integers(features[None], slots, count)[0]
    cluster = (sum_integers(clusters.view(1, 1, -1), slots, count)[0, 0] // area.clamp(min=1)).clamp_(min=0)
    u, v = _touching(piece)
    island = components(_graph(u, v, torch.zeros_like(u), count)) if is_masked else item

    is_kept = _choose_kept(area, cluster, island, item, counts, n_segments)
    region = _absorb_strays(u, v, is_kept, torch.cat([sums, area[None]]).T.contiguous())
    return pieces.spread(_numbered(region, item).index_select(0, pieces.of_run))


def _numbered(region: Tensor, item: Tensor) -> Tensor:
    """Return each piece's int64 label: its region's rank by first piece within the item, or -1 for piece 0."""
    piece = torch.arange(len(region), dtype=torch.int32, device=region.device)
    first = piece.scatter_reduce(0, region, piece, "amin").index_select(0, region)
    rank = (first == piece).cumsum(0).index_select(0, first)
    label = rank - rank.index_select(0, torch.searchsorted(item[1:], item).add_(1).clamp_(max=len(item) - 1))
    label[:1].fill_(MASKED)
    return label


def _graph(u: Tensor, v: Tensor, weight: Tensor, count: int) -> EdgeList:
    return EdgeList(u, v, keys.pack(weight.float()), count)


def _touching(piece: Tensor) -> tuple[Tensor, Tensor]:
    """List the pairs of pieces, other than 0, that share a pixel's side in (B, *size) maps."""
    near, far = (piece.flatten().index_select(0, end) for end in border_pixels(piece - 1, 2 * (piece.ndim - 1)))
    pairs = (near.minimum(far).long() << 32 | near.maximum(far)).unique()
    return (pairs >> 32).int(), pairs.int()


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


def _absorb_strays(u: Tensor, v: Tensor, is_kept: Tensor, sums: Tensor) -> Tensor:
    """Return the kept piece that each piece ends in, given (R, F + 1) sums of features and areas.

    In a round, every stray joins the neighbour of the nearest mean. That at least halves their number.
    """
    count = len(is_kept)
    region, totals = torch.arange(count, dtype=torch.int32, device=u.device), sums
    while True:
        u, v = edges.select((u != v) & ~(is_kept.index_select(0, u) & is_kept.index_select(0, v)), u, v)
        if not len(u):
            return region
        means = means_of(totals)
        graph = _graph(u, v, means.index_select(0, u).sub_(means.index_select(0, v)).square_().sum(1), count)
        parent, _ = graph.picks(graph.lightest(None, count).mul_(~is_kept), None)
        root = pointers.roots(parent, count)
        region, u, v = (root.index_select(0, nodes) for nodes in (region, u, v))
        totals = torch.zeros_like(sums).index_add_(0, region.long(), sums)
