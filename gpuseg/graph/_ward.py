"""Ward merging of a pixel grid down to a set number of regions, in few rounds.

In a round every region picks the neighbour that it costs least to merge with. The picks form a forest, so each
one that is taken leaves exactly one region fewer, and each image takes from its cheapest, up to a quota.
"""

from dataclasses import replace

import torch
from torch import Tensor

from gpuseg.graph._keyed import EdgeList, PixelGraph
from gpuseg.graph._region_graph import RegionGraph
from gpuseg.ops.graph import pointers, ward
from gpuseg.ops.reduce.numbering import number_kept

# A round's quota is these shares of an image's excess regions and of its target.
EXCESS_SHARE, TARGET_SHARE = 0.6, 0.1
RESOLUTION = 2**24  # whole units in an image's largest value


def merge_down_to(target: int, pixels: PixelGraph, vectors: Tensor, inside: Tensor) -> tuple[Tensor, int]:
    """Merge each image's (B, N) `inside` pixels, of (B, D, N) `vectors`, until `target` regions or no edges are left.

    The first round goes by the grid's own weights. Returns each pixel's int32 region, and a bound on those.
    """
    edges: EdgeList | PixelGraph = pixels
    size, sums, remaining, labels = inside.flatten().int(), _in_whole_units(vectors), inside.sum(1), []
    image = torch.arange(len(inside), dtype=torch.int32, device=inside.device)[:, None].expand_as(inside).flatten()
    while True:
        excess = (remaining - target).clamp_(min=0)
        quota = (excess.double() * EXCESS_SHARE + target * TARGET_SHARE).ceil_().long().minimum(excess)
        best = edges.lightest(None, edges.num_nodes)
        parent, _ = edges.picks(best, None)
        label, roots = _number_trees(ward.take_picks(parent, best, size, image, quota), size)
        labels.append(label)
        image, before = image.index_select(0, roots), remaining
        remaining = _count_by_image(image, len(inside))
        if not ((remaining > target) & (remaining < before)).any():
            break
        size, sums, edges = RegionGraph.contracted(size, sums, edges, label, len(roots))
        if not edges.num_edges:
            break
        # Thinning by position keeps the first of parallel edges, so ties break alike in any batch.
        edges = EdgeList.unweighted(edges.u, edges.v, len(size)).thinned()
        edges = replace(edges, key=ward.ward_keys(edges.u, edges.v, sums, size))

    region = labels.pop()
    for label in reversed(labels):
        region = region.index_select(0, label)
    return region, len(image)


def _in_whole_units(vectors: Tensor) -> Tensor:
    """Return (B, D, N) floats as (D, B N) int64."""
    largest = vectors.flatten(1).abs().amax(1).clamp_(min=1e-20)
    units = (vectors * (RESOLUTION / largest)[:, None, None]).movedim(1, 0)
    return units.to(torch.int64, memory_format=torch.contiguous_format).flatten(1)


def _number_trees(parent: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Return each region's tree, numbered from 1 with 0 for masked pixels, and each tree's root."""
    node = torch.arange(len(parent), dtype=torch.int32, device=parent.device)
    number, roots = number_kept((parent == node).logical_and_(size))
    return number.index_select(0, pointers.roots(parent, len(parent))), roots


def _count_by_image(image: Tensor, images: int) -> Tensor:
    """Count each image's regions. They are in order, after the one that stands for masked pixels."""
    return torch.searchsorted(image[1:], torch.arange(images + 1, dtype=torch.int32, device=image.device)).diff()
