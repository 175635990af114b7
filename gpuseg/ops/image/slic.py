"""SLIC's k-means, in which a pixel chooses among the centres of its own cell and the cells around it.

The pixels of each cell are laid out in tiles of one width, so both steps are batches of small products. Features are
whole numbers held in float64. Every product and sum is then exact, and neither the width, nor the batch, nor the order
in which a device adds can change a label.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.memory import block_length
from gpuseg.ops.backend import has_kernel
from gpuseg.ops.reduce.extremes import scatter_max_

CHOICES = 32  # a score's remainder by this is its candidate, of up to 27; the lowest wins a tie
NO_SEED = 2.0**52  # the score of a cell without a centre, above any other
WIDEST_TILE = 256
SAMPLES_PER_CELL = 24  # centres are fitted to a sample of the pixels, but to no fewer than this
LONGEST_STRIDE = 8
GOLDEN = 40503  # 2¹⁶ / φ, whose multiples modulo 2¹⁶ are evenly spread


class SeedCells(NamedTuple):
    """The M cells of a chunk that hold pixels, item by item. The number M stands for no cell."""

    of_pixel: Tensor  # (B * N,) int32
    area: Tensor  # (M,) int64
    typical_area: Tensor  # (M,) int64, of the cells of the same item
    neighbours: Tensor  # (M, 3^dims) int32, the cell itself first
    has_seed: Tensor  # (M,) bool


class _Tiles(NamedTuple):
    values: Tensor  # (T, F + 1, width) float64: each pixel's features and a one; zeros in the padding
    candidates: Tensor  # (T, K) int64 cells, the tile's own first
    pixel: Tensor  # (T * width,) int64; the number of pixels in the padding

    def blocks(self) -> list[tuple[Tensor, Tensor]]:
        """Split values and candidates into runs that are scored at once."""
        tiles, depth, width = self.values.shape
        tile_bytes = 8 * self.candidates.shape[1] * (width + 3 * depth)
        step = block_length(self.values.device, tile_bytes, tiles, least=max(2**18 // tile_bytes, 1))
        return list(zip(self.values.split(step), self.candidates.split(step), strict=True))


def largest_feature(count: int) -> int:
    """Return how large each of `count` features may be, for scores to stay under NO_SEED."""
    return int((NO_SEED / (4 * CHOICES * count)) ** 0.5)


@has_kernel
def cluster_pixels(features: Tensor, cells: SeedCells, max_iter: int) -> Tensor:
    """Return the (N,) int32 cell whose centre each pixel ends with, from (F, N) int32 features; -1 if in no cell."""
    by_cell = cells.of_pixel.argsort(stable=True)
    is_idle = torch.cat([~cells.has_seed, cells.has_seed.new_ones(1)])[:, None]
    centers = _fit_centers(_lay_out(features, cells, by_cell, sampling_stride(cells)), is_idle, max_iter - 1)

    tiles, forms = _lay_out(features, cells, by_cell, None), _linear_forms(centers, is_idle)
    chosen = torch.cat([_choose(_scores(forms, near, values), near) for values, near in tiles.blocks()])
    labels = chosen.new_full((len(by_cell) + 1,), -1)
    labels[-1:].fill_(len(is_idle))  # the dummy for the padding
    return scatter_max_(labels, tiles.pixel, chosen.flatten())[:-1]


def _fit_centers(tiles: _Tiles, is_idle: Tensor, updates: int) -> Tensor:
    """Return (M + 1, F) centres, which start as the means of their cells."""
    cell, blocks = tiles.candidates[:, 0], tiles.blocks()
    sums = cell.new_zeros(len(is_idle), tiles.values.shape[1]).index_add_(0, cell, tiles.values.sum(2).long())
    centers = means_of(sums)
    for _ in range(updates):
        forms = _linear_forms(centers, is_idle)
        sums.zero_()
        for values, near in blocks:
            sums.index_add_(0, near.flatten(), _sum_members(_scores(forms, near, values), values))
        centers = moved_centers(centers, sums)
    return centers


def sampling_stride(cells: SeedCells) -> Tensor:
    return (cells.typical_area // SAMPLES_PER_CELL).clamp_(1, LONGEST_STRIDE)


def list_tiles(cells: SeedCells, by_cell: Tensor, stride: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Tile the pixels, which `by_cell` sorts; with an (M,) `stride`, one of every so many in each cell.

    Returns the (T,) cells, the (T * width,) pixels, and a (T, width) mask that is False in the padding.
    """
    taken = cells.area if stride is None else (cells.area // stride).clamp_(min=1)
    width = _tile_width(int(taken.sum()) // len(taken))
    needed = (taken + (width - 1)) // width
    cell = torch.repeat_interleave(needed)
    first_slot, first_pixel = (needed.cumsum(0) - needed) * width, cells.area.cumsum(0) - cells.area

    rank = torch.arange(len(cell) * width, device=cell.device).view(-1, width).sub_(first_slot[cell, None])
    is_real = rank < taken[cell, None]
    if stride is not None:  # jittered, or a cell whose rows are a multiple of the stride would give whole columns
        jitter = (rank * GOLDEN).bitwise_and_(2**16 - 1).mul_(stride.minimum(cells.area)[cell, None]) >> 16
        rank.mul_(stride[cell, None]).add_(jitter)
    place = rank.add_(first_pixel[cell, None]).clamp_(max=len(by_cell) - 1)
    return cell, by_cell.index_select(0, place.flatten()), is_real


def _lay_out(features: Tensor, cells: SeedCells, by_cell: Tensor, stride: Tensor | None) -> _Tiles:
    cell, pixel, is_real = list_tiles(cells, by_cell, stride)
    (depth, pixels), width = features.shape, is_real.shape[1]
    values = torch.empty(len(cell), depth + 1, width, dtype=torch.float64, device=cell.device)
    values[:, :-1] = features.gather(1, pixel.expand(depth, -1)).view(depth, -1, width).mul_(is_real).transpose(0, 1)
    values[:, -1] = is_real
    return _Tiles(values, cells.neighbours.index_select(0, cell).long(), pixel.masked_fill_(~is_real.flatten(), pixels))


def _tile_width(mean_area: int) -> int:
    """Return a multiple of the vector length that holds a small cell whole, and a large one in a few tiles."""
    if mean_area < 8:
        return mean_area
    tiles = -(-mean_area // WIDEST_TILE)
    return -(-mean_area * 9 // (64 * tiles)) * 8  # with an eighth to spare, as cells differ


def means_of(sums: Tensor) -> Tensor:
    """Return the rounded float64 means of (M, F + 1) sums, whose last column counts pixels."""
    return sums[:, :-1].double().div_(sums[:, -1:].clamp(min=1)).round_()


def moved_centers(centers: Tensor, sums: Tensor) -> Tensor:
    """Move centres to their means. One that lost all its pixels stays put."""
    return means_of(sums).where(sums[:, -1:] > 0, centers)


def _linear_forms(centers: Tensor, is_idle: Tensor) -> Tensor:
    """Return (M, F + 1) rows that take a pixel (x, 1) to CHOICES (|c|² - 2 c·x), which orders centres by distance."""
    centers = centers.masked_fill(is_idle, 0)
    constant = centers.square().sum(1, keepdim=True).mul_(CHOICES).masked_fill_(is_idle, NO_SEED)
    return torch.cat([centers.mul_(-2 * CHOICES), constant], 1)


def _scores(forms: Tensor, near: Tensor, values: Tensor) -> Tensor:
    """Return the (T, K, width) scores of each tile's (T, K) candidates. No two of a pixel's are equal."""
    rows = forms.index_select(0, near.flatten()).view(*near.shape, -1)
    rows[..., -1].add_(torch.arange(near.shape[1], dtype=rows.dtype, device=rows.device))
    return rows.bmm(values)


def _sum_members(scores: Tensor, values: Tensor) -> Tensor:
    """Return the (T * K, F + 1) int64 sums of the pixels that chose each candidate. Overwrites `scores`."""
    return scores.eq_(scores.amin(1, keepdim=True)).bmm(values.mT).flatten(0, 1).long()


def _choose(scores: Tensor, near: Tensor) -> Tensor:
    return near.int().gather(1, scores.amin(1).long().bitwise_and_(CHOICES - 1))
