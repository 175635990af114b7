"""Ward merging of a pixel grid down to a set number of regions, in few rounds.

In a round every region picks the neighbour that it costs least to merge with. The picks form a forest, so each
one that is taken leaves exactly one region fewer, and each image takes from its cheapest, up to a quota.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg.graph._keyed import EdgeList, PixelGraph
from gpuseg.ops.graph import keys, pointers, ward
from gpuseg.ops.reduce.numbering import number_kept

# A round's quota is these shares of an image's excess regions and of its target.
EXCESS_SHARE, TARGET_SHARE = 0.6, 0.1
RESOLUTION = 2**24  # whole units in an image's largest value


class Regions(NamedTuple):
    """Regions in order of image. Those of size 0 stand for masked pixels."""

    sums: Tensor  # (D, n) int64, which add up to the same in any order
    size: Tensor  # (n,) int32
    image: Tensor  # (n,) int32


def merge_down_to(target: int, pixels: PixelGraph, vectors: Tensor, inside: Tensor) -> tuple[Tensor, int]:
    """Merge each image's (B, N) `inside` pixels, of (B, D, N) `vectors`, until `target` regions or no edges are left.

    The first round goes by the grid's own weights. Returns each pixel's int32 region, and a bound on those.
    """
    graph: EdgeList | PixelGraph = pixels
    regions, remaining, hosts = _single_pixels(vectors, inside), inside.sum(1), []
    while True:
        excess = (remaining - target).clamp_(min=0)
        quota = (excess.double() * EXCESS_SHARE + target * TARGET_SHARE).ceil_().long().minimum(excess)
        best = graph.lightest(None, graph.num_nodes)
        parent, _ = graph.picks(best, None)
        host, regions = _merge(ward.take_picks(parent, best, regions.size, regions.image, quota), regions)
        hosts.append(host)
        before = remaining
        remaining = _count_by_image(regions.image, len(inside))
        if not ((remaining > target) & (remaining < before)).any():
            break
        graph = _by_ward_cost(graph.contract(host, len(regions.size)), regions)
        if not graph.num_edges:
            break

    region = hosts.pop()
    for host in reversed(hosts):
        region = region.index_select(0, host)
    return region, len(regions.size)


def _single_pixels(vectors: Tensor, inside: Tensor) -> Regions:
    largest = vectors.flatten(1).abs().amax(1).clamp_(min=1e-20)
    units = (vectors * (RESOLUTION / largest)[:, None, None]).movedim(1, 0)
    sums = units.to(torch.int64, memory_format=torch.contiguous_format).flatten(1)
    image = torch.arange(len(inside), dtype=torch.int32, device=inside.device)[:, None].expand_as(inside)
    return Regions(sums, inside.flatten().int(), image.flatten())


def _merge(parent: Tensor, regions: Regions) -> tuple[Tensor, Regions]:
    """Return each region's tree, numbered from 1 with 0 for masked pixels, and the trees as regions."""
    node = torch.arange(len(parent), dtype=torch.int32, device=parent.device)
    number, rows = number_kept((parent == node).logical_and_(regions.size))
    host = number.index_select(0, pointers.roots(parent, len(parent)))
    sums = regions.sums.new_zeros(len(regions.sums), len(rows))
    sums.scatter_add_(1, host.long().expand_as(regions.sums), regions.sums)
    size = regions.size.new_zeros(len(rows)).scatter_add_(0, host, regions.size)
    return host, Regions(sums, size, regions.image.index_select(0, rows))


def _count_by_image(image: Tensor, images: int) -> Tensor:
    """Count each image's regions. They are in order, after the one that stands for masked pixels."""
    return torch.searchsorted(image[1:], torch.arange(images + 1, dtype=torch.int32, device=image.device)).diff()


def _by_ward_cost(graph: EdgeList, regions: Regions) -> EdgeList:
    """Weigh each edge by the squared error that its merge would add."""
    # Thinning by position keeps the first of parallel edges, so ties break alike in any batch.
    graph = replace(graph, key=torch.arange(graph.num_edges, device=graph.key.device).add_(keys.LIGHTEST)).thinned()
    return replace(graph, key=ward.ward_keys(graph.u, graph.v, regions.sums, regions.size))
