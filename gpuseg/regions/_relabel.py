"""New label maps from old: renumbered, split into connected parts, or rid of small regions."""

import torch
from torch import Tensor

from gpuseg._core.batch import Batch, Tensors
from gpuseg._core.calls import public
from gpuseg._core.chunks import Chunk
from gpuseg._core.compiling import compilable
from gpuseg._core.inputs import scaled_pixels
from gpuseg._core.labels import MASKED
from gpuseg._core.neighbours import check_connectivity
from gpuseg._core.parameters import check_integer
from gpuseg._core.shapes import labels_of_labels
from gpuseg.graph import _min_size
from gpuseg.graph._inputs import MAX_NODES
from gpuseg.graph._keyed import EdgeList
from gpuseg.ops.graph import keys
from gpuseg.ops.reduce.numbering import number_by_first, renumber
from gpuseg.regions._adjacency import Borders, find_borders
from gpuseg.regions._parts import connected_parts
from gpuseg.regions._pool import pool_rows
from gpuseg.regions._rows import areas, slots_of
from gpuseg.regions._tables import label_batch


@compilable(labels_of_labels)
@public
def relabel(labels: Tensors) -> Tensor | list[Tensor]:
    """Number the regions of each (H, W), (B, H, W) or (B, D, H, W) map from 0, in raster order of first pixel.

    >>> relabel(torch.tensor([[70, -1, 5, 70]])).tolist()
    [[0, -1, 1, 0]]
    """
    return Batch(labels=labels).map(lambda chunk: _renumber(chunk.labels), bytes_per_pixel=64)


def _renumber(labels: Tensor) -> Tensor:
    """Do as `renumber` does, without its sort when the labels are small enough to index a table."""
    if not labels.numel():
        return labels.clone()
    low, high = torch.stack(labels.aminmax()).tolist()
    if low < MASKED or high >= labels[0].numel():
        return renumber(labels)
    slots = slots_of(labels)
    inside, first_slot = slots > 0, _first_slots(labels, high + 1)
    return number_by_first(slots.add_(first_slot), len(labels) * (high + 2), inside).view(labels.shape)


def _first_slots(labels: Tensor, width: int) -> Tensor:
    """Return the (B, 1) offsets that number each map's `width` + 1 slots through the batch."""
    return torch.arange(len(labels), device=labels.device)[:, None] * (width + 1)


@compilable(labels_of_labels)
@public
def connected_components(labels: Tensors, *, connectivity: int | None = None) -> Tensor | list[Tensor]:
    """Give each connected part of a region its own label.

    Args:
        labels: (H, W), (B, H, W), (B, D, H, W) or a list. -1 stays, and 0 is a region like any other.
        connectivity: 4 or 8 (6 or 26 in a volume). By default, pixels connect through their sides.

    >>> connected_components(torch.tensor([[7, 7, 3, 7, -1]])).tolist()
    [[0, 0, 1, 2, -1]]
    """
    batch = Batch(labels=labels)
    neighbours = check_connectivity(connectivity, batch.spatial_dims)
    return batch.map(lambda chunk: connected_parts(chunk.labels, neighbours), bytes_per_pixel=96)


@compilable(labels_of_labels)
@public
def merge_small(
    labels: Tensors, min_size: int, images: Tensors | None = None, *, connectivity: int | None = None
) -> Tensor | list[Tensor]:
    """Merge regions of under `min_size` pixels into their neighbours, until every one that is left has none.

    Borders are taken in turn, and each joins its two regions if either is still too small. The longest goes
    first or, with `images`, that between the closest mean values. Two regions that are large enough never join.

    Args:
        labels: (H, W), (B, H, W), (B, D, H, W) or a list; -1 stays. A region in several pieces counts as one.
        min_size: in pixels.
        images: the matching images or features.
        connectivity: 4 or 8 (6 or 26 in a volume). By default, pixels touch through their sides.

    >>> merge_small(torch.tensor([[4, 4, 9, 6, 6]]), 2, torch.tensor([[0.0, 0.0, 0.8, 1.0, 1.0]])).tolist()
    [[0, 0, 1, 1, 1]]
    """
    min_size = min(check_integer("min_size", min_size, minimum=0), MAX_NODES)

    def stage(chunk: Chunk) -> Tensor:
        neighbours = check_connectivity(connectivity, len(chunk.size))
        index = _renumber(chunk.labels)  # so that ties do not depend on the caller's numbering
        pixels = None if images is None else scaled_pixels(chunk.images, index != MASKED, white=1)
        return merge_small_rows(index, min_size, pixels, neighbours) if len(index) else index

    return label_batch(labels, images).map(stage, bytes_per_pixel=128, bytes_per_value=12)


def merge_small_rows(index: Tensor, min_size: int, pixels: Tensor | None, connectivity: int) -> Tensor:
    """Merge (B, *size) maps that are numbered from 0, by their borders or by (B, C, *size) float32 pixels."""
    width = int(index.amax()) + 1
    borders = find_borders(index, width, connectivity=connectivity)
    slots = slots_of(index)
    area = torch.nn.functional.pad(areas(slots, width), (1, 0), value=1).flatten()  # the masked slot is a node too
    area = torch.nn.functional.pad(area, (0, 1)).int()  # a spare one, since merged regions are numbered from 1

    u, v = ((node + node // max(width, 1) + 1).int() for node in (borders.u, borders.v))
    graph = EdgeList(u, v, keys.pack(_border_weights(borders, index, width, pixels)), len(area))
    merged = _min_size.merge_small(graph, torch.arange(len(area), dtype=torch.int32, device=u.device), area, min_size)
    region = merged.index_select(0, (slots + _first_slots(index, width)).flatten()).view(slots.shape)
    return number_by_first(region, len(area), slots > 0).view(index.shape)


def _border_weights(borders: Borders, index: Tensor, width: int, pixels: Tensor | None) -> Tensor:
    if pixels is None:
        return borders.length.double().reciprocal_().float()
    means = pool_rows(pixels, index, width).flatten(0, 1).double()
    return means.index_select(0, borders.u).sub_(means.index_select(0, borders.v)).square_().sum(1).sqrt_().float()
