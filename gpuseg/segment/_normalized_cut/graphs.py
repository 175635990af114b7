"""The two graphs of `normalized_cut`: superpixels joined by colour, and patches joined by their features."""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.chunks import Chunk
from gpuseg._core.points import check_points
from gpuseg.cluster.internal import AffinityGraph, embed_, point_graph
from gpuseg.ops.points.nearest import pick
from gpuseg.ops.points.pairwise import squared_distances
from gpuseg.ops.reduce.sums import add_rows_, sum_by_group
from gpuseg.regions.internal import border_pixels
from gpuseg.segment._appearance import appearance_despite_shading
from gpuseg.segment._feature_maps import Maps, cell_table

# Differences are measured in units of their mean over the image's borders, so the range of values does not matter.
BORDER_SCALE = 0.2
COLOR_SCALE = 0.4
REACH = 0.25  # of the side of a square as large as the image
DISTANT = 3.0  # the weight of the links that need no common border
FLOOR = 1e-6  # the affinity of nearby superpixels however unlike; more gives fewer specks, but splits large regions


class Superpixels(NamedTuple):
    """The superpixels of a chunk, padded to R for each image, and the E pairs of pixels across their borders."""

    slots: Tensor  # (B, N) each pixel's superpixel, and R outside the mask
    areas: Tensor  # (B, R) float64
    pixel_pairs: Tensor  # (2, E) numbered through the chunk
    cells: Tensor  # (E,) the place of each pair in a flat (B, R, R) matrix

    @staticmethod
    def of(labels: Tensor) -> "Superpixels":
        count, dims = max(1, int(labels.max()) + 1), labels.ndim - 1
        slots = labels.flatten(1).remainder(count + 1)
        areas = sum_by_group(torch.ones_like(slots), slots, count + 1)[:, :count].double()
        pixel_pairs = torch.stack(border_pixels(labels, 2 * dims))
        near, far = slots.flatten()[pixel_pairs]
        return Superpixels(slots, areas, pixel_pairs, (pixel_pairs[0] // slots.shape[1] * count + near) * count + far)

    def means(self, values: Tensor) -> Tensor:
        """Return the (B, R, C) means of (B, N, C) float64 values."""
        return sum_by_group(values, self.slots, self.areas.shape[1] + 1)[:, :-1] / self.areas.clamp(min=1)[..., None]

    def along_borders(self, values: Tensor | None = None) -> Tensor:
        """Return the symmetric (B, R, R) sums of (E,) float64 values over each border; by default its length."""
        batch, count = self.areas.shape
        values = self.areas.new_ones(len(self.cells)) if values is None else values
        sums = add_rows_(values.new_zeros(batch * count * count), self.cells, values).view(batch, count, count)
        return sums + sums.mT

    def paint(self, labels: Tensor) -> Tensor:
        """Give each pixel the (B, R) label of its superpixel, or -1."""
        return torch.nn.functional.pad(labels, (0, 1), value=-1).gather(1, self.slots)


def color_embedding(chunk: Chunk, superpixels: Superpixels, count: int) -> tuple[Tensor, Tensor]:
    """Return the (B, R, count) spectral rows of the superpixels, and their (B, R) shares of the volume."""
    colors = appearance_despite_shading(chunk).flatten(2).mT.to(torch.float64, memory_format=torch.contiguous_format)
    lengths, areas, dims = superpixels.along_borders(), superpixels.areas, len(chunk.size)
    total_length = lengths.sum((1, 2), keepdim=True).clamp_(min=1)

    def relative(differences: Tensor) -> Tensor:
        typical = (differences * lengths).sum((1, 2), keepdim=True) / total_length
        return differences / typical.clamp_(min=1e-300)

    near, far = (colors.flatten(0, 1).index_select(0, pixel) for pixel in superpixels.pixel_pairs)
    contrast = relative(superpixels.along_borders((near - far).norm(dim=1)) / lengths.clamp(min=1))
    means = superpixels.means(colors).float().double()  # rounded, so that equal colours have equal means
    unlike = relative(squared_distances(means, means, tolerance=1e-10).sqrt_())
    touching = _falloff_((contrast + unlike) / (2 * BORDER_SCALE)).mul_(lengths / total_length)

    axes = [torch.arange(length, dtype=torch.float64, device=areas.device) for length in chunk.size]
    places = torch.stack(torch.meshgrid(axes, indexing="ij"), -1).view(1, -1, dims).expand(len(areas), -1, -1)
    side = areas.sum(1).clamp_(min=1)[:, None, None] ** (1 / dims)
    centres = superpixels.means(places) / (REACH * side)
    nearby = _falloff_(squared_distances(centres, centres, tolerance=1e-10)).mul_(areas[:, None] * areas[..., None])
    nearby /= nearby.sum((1, 2), keepdim=True).clamp_(min=1)
    edges = touching.addcmul_(nearby, _falloff_((unlike / COLOR_SCALE).square_()).add_(FLOOR), value=DISTANT)

    itself = torch.arange(areas.shape[1], device=areas.device).expand_as(areas)
    values, rows, shares = embed_(AffinityGraph(edges, areas > 0, itself), count)
    return rows * _commute_scales(values)[:, None], shares


def _commute_scales(eigenvalues: Tensor) -> Tensor:
    """Return (B, K) factors in proportion to 1 / √λ, so that cheap cuts count for more (Qiu and Hancock, 2007).

    The first column is constant, or marks a component, and takes the factor of the second, which is 1.
    """
    values = eigenvalues.clamp(FLOOR, 2)
    return (values[:, :2].amax(1, keepdim=True) / values).clamp_(max=1).sqrt_()


def patch_embedding(features: Maps, chunk: Chunk, superpixels: Superpixels, count: int) -> tuple[Tensor, Tensor]:
    """Embed the patches of each item's (F, *grid) features, and return what `color_embedding` does."""
    vectors, grids = cell_table(features, chunk)  # (B, P, F)
    (batch, regions), patches = superpixels.areas.shape, vectors.shape[1]
    cell = superpixels.slots * patches + _patch_of_pixels(grids, chunk)
    overlap = sum_by_group(torch.ones_like(cell), cell, (regions + 1) * patches).view(batch, -1, patches)[:, :-1]
    covered = overlap.sum(1)  # (B, P) pixels within the mask

    given = check_points(vectors, valid=covered > 0, name="features")
    graph = point_graph(given, "cosine", count, None, None)
    _, rows, shares = embed_(graph, min(count, patches))
    node_area = sum_by_group(covered, graph.stand_in, patches).clamp_(min=1)
    volumes = overlap * (shares / node_area).gather(1, graph.stand_in)[:, None]  # (B, R, P)
    shares = volumes.sum(2)
    return volumes @ pick(rows, graph.stand_in) / shares.clamp(min=1e-300)[..., None], shares


def _patch_of_pixels(grids: Tensor, chunk: Chunk) -> Tensor:
    """Return the (B, N) patch under each pixel's centre, when grids of (B, dims) sizes each span their own image."""
    device = grids.device
    extent = torch.tensor([chunk.size], device=device) if chunk.extent is None else chunk.extent
    patch = grids.new_zeros(len(grids), 1)
    for axis, length in enumerate(chunk.size):
        cells = grids[:, axis, None]
        along = (2 * torch.arange(length, device=device) + 1) * cells // (2 * extent[:, axis, None])
        patch = ((patch * cells)[..., None] + along.minimum(cells - 1)[:, None]).flatten(1)
    return patch


def _falloff_(exponent: Tensor) -> Tensor:
    """Return exp(-exponent), kept clear of subnormal numbers, which are slow."""
    return exponent.clamp_(max=40).neg_().exp_()
