"""Ward merging of a pixel grid down to a set number of regions, in few rounds.

In a round every region picks the neighbour that it costs least to merge with. The picks form a forest, so each
one that is taken leaves exactly one region fewer, and each image takes its cheapest, as many as its quota allows.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg.graph._clusters import number_kept
from gpuseg.graph._keyed import EdgeList, Grid
from gpuseg.ops import grid, keys, pointers

FIRST_SHARE = 0.7
SHARE = 0.4
LAST = 0.1


class Regions(NamedTuple):
    """Regions in order of image. Those of size 0 stand for masked pixels."""

    sums: Tensor  # (D, n) int64: in integers they come out the same in any order
    size: Tensor  # (n,) int32
    image: Tensor  # (n,) int32


def merge_down_to(target: int, pixels: Grid, vectors: Tensor, inside: Tensor) -> tuple[Tensor, int]:
    """Merge each image's (B, N) `inside` pixels, of (B, D, N) `vectors`, until `target` regions or no edges are left.

    The first round goes by the grid's own weights. Returns each pixel's int32 region, and a bound on those.
    """
    batch, dims, count = vectors.shape
    largest = vectors.flatten(1).abs().amax(1).clamp_(min=1e-20)
    sums = (vectors * (2**24 / largest)[:, None, None]).movedim(1, 0).to(torch.int64, memory_format=torch.contiguous_format).view(dims, -1)
    image = torch.arange(batch, dtype=torch.int32, device=inside.device)[:, None].expand(batch, count).flatten()
    regions, remaining = Regions(sums, inside.flatten().int(), image), inside.sum(1)

    graph: EdgeList | Grid = pixels
    hosts = []
    while True:
        best = graph.lightest(None, graph.num_nodes)
        parent, _ = graph.picks(best, None)
        excess = (remaining - target).clamp_(min=0)
        share = SHARE if hosts else FIRST_SHARE
        quota = torch.minimum((excess * share + LAST * target).ceil_().long(), excess)
        parent, taken = _take_cheapest(parent, best, regions.image, quota)
        remaining = remaining - taken
        host, regions = _merge(parent, regions)
        hosts.append(host)
        if not ((remaining > target) & (taken > 0)).any():
            break
        graph = _by_ward_cost(graph.contract(host, len(regions.size)), regions)

    region = hosts.pop()
    for host in reversed(hosts):
        region = region.index_select(0, host)
    return region, len(regions.size)


def _take_cheapest(parent: Tensor, best: Tensor, image: Tensor, quota: Tensor) -> tuple[Tensor, Tensor]:
    """Keep each image's (B,) `quota` of cheapest picks. Return the forest of those, and how many each has."""
    node = torch.arange(len(parent), dtype=torch.int32, device=parent.device)
    rank_key = ((best >> 32) * (parent != node)).add_(image, alpha=2**32)
    ordered, order = rank_key.sort(stable=True)
    images = torch.arange(len(quota), device=quota.device) << 32
    start, end = torch.searchsorted(ordered, images - 2**31), torch.searchsorted(ordered, images)
    taken = torch.minimum(quota, end - start)
    is_taken = node < (start + taken).index_select(0, image.index_select(0, order))
    is_taken = torch.empty_like(is_taken).scatter_(0, order, is_taken)
    return torch.where(is_taken, parent, node), taken


def _merge(parent: Tensor, regions: Regions) -> tuple[Tensor, Regions]:
    node = torch.arange(len(parent), dtype=torch.int32, device=parent.device)
    number, rows = number_kept((parent == node).logical_and_(regions.size))
    host = number.index_select(0, pointers.roots(parent, len(parent)))
    sums = regions.sums.new_zeros(len(regions.sums), len(rows))
    sums.scatter_add_(1, host.long().expand_as(regions.sums), regions.sums)
    size = regions.size.new_zeros(len(rows)).scatter_add_(0, host, regions.size)
    return host, Regions(sums, size, regions.image.index_select(0, rows))


def _by_ward_cost(graph: EdgeList, regions: Regions) -> EdgeList:
    graph = replace(graph, key=torch.arange(graph.num_edges, device=graph.key.device).add_(keys.LIGHTEST)).thinned()
    share = regions.size.float().reciprocal_()
    means = regions.sums.float().mul_(share)
    u, v = (end.long().expand(len(means), -1) for end in (graph.u, graph.v))
    cost = grid._squared_norm(means.gather(1, u).sub_(means.gather(1, v)))
    cost /= share.index_select(0, graph.u).add_(share.index_select(0, graph.v))
    return replace(graph, key=keys.pack(cost))
