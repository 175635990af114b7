"""SLIC's k-means, in which a pixel chooses among the centres of its own cell and the cells around it.

The pixels of each cell are laid out in tiles of one width, so both steps are batches of small products. Features are
whole numbers held in float64. Every product and sum is then exact, and neither the width, nor the batch, nor the order
in which a device adds can change a label.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.memory import chunk_bytes
from gpuseg.segment._slic_grid import Cells

CHOICES = 32  # a score's remainder by this is its candidate, of up to 27; the lowest wins a tie
NO_SEED = 2.0**52  # the score of a cell without a centre, above any other
WIDEST_TILE = 256


class _Tiles(NamedTuple):
    values: Tensor  # (T, F + 1, width) float64: each pixel's features and a one; zeros in the padding
    cell: Tensor  # (T,) int64
    pixel: Tensor  # (T * width,) int64; the number of pixels in the padding


def largest_feature(count: int) -> int:
    """Return how large each of `count` features may be, for scores to stay under NO_SEED."""
    return int((NO_SEED / (4 * CHOICES * count)) ** 0.5)


def cluster_pixels(features: Tensor, cells: Cells, max_iter: int) -> Tensor:
    """Return the (N,) int32 cell whose centre each pixel ends with, from (F, N) int32 features; -1 if in no cell."""
    tiles = _lay_out(features, cells)
    _, depth, width = tiles.values.shape
    candidates = cells.neighbours.index_select(0, tiles.cell)  # (T, K)
    step = _tiles_per_block(candidates.shape[1] * (width + 3 * depth) * 8, features.device)
    blocks = list(zip(tiles.values.split(step), candidates.long().split(step), strict=True))

    is_idle = torch.cat([~cells.has_seed, cells.has_seed.new_ones(1)])[:, None]
    sums = tiles.cell.new_zeros(len(is_idle), depth).index_add_(0, tiles.cell, tiles.values.sum(2).long())
    centers = _means(sums)
    for _ in range(max_iter - 1):
        forms = _linear_forms(centers, is_idle)
        sums.zero_()
        for values, near in blocks:
            sums.index_add_(0, near.flatten(), _sum_members(_scores(forms, near, values), values))
        centers = _means(sums).where(sums[:, -1:] > 0, centers)

    forms = _linear_forms(centers, is_idle)
    chosen = torch.cat([_choose(_scores(forms, near, values), near) for values, near in blocks])
    # The padding lands in one spare entry, where a maximum is the same in any order.
    labels = chosen.new_full((features.shape[1] + 1,), -1)
    return labels.scatter_reduce_(0, tiles.pixel, chosen.flatten(), "amax")[:-1]


def _lay_out(features: Tensor, cells: Cells) -> _Tiles:
    depth, pixels = features.shape
    device, area = features.device, cells.area
    # A quarter of a mean cell, so that filling up each cell's last tile adds about an eighth
    mean_area = int(area.sum()) // len(area)
    width = min(1 << (max(mean_area // 4, min(mean_area, 16)).bit_length() - 1), WIDEST_TILE)
    needed = (area + (width - 1)) // width
    cell = torch.repeat_interleave(needed)
    ends = area.cumsum(0)
    shift = ends - area - (needed.cumsum(0) - needed) * width  # from a cell's slots to its ranks among the pixels
    rank = torch.arange(len(cell) * width, device=device).view(-1, width).add_(shift[cell, None])
    is_padding = (rank >= ends[cell, None]).flatten()
    pixel = cells.of_pixel.argsort(stable=True).index_select(0, rank.flatten().clamp_(max=pixels - 1))

    values = torch.empty(len(cell), depth + 1, width, dtype=torch.float64, device=device)
    is_real = ~is_padding.view(-1, width)
    values[:, :-1] = features.gather(1, pixel.expand(depth, -1)).view(depth, -1, width).mul_(is_real).transpose(0, 1)
    values[:, -1] = is_real
    return _Tiles(values, cell, pixel.masked_fill_(is_padding, pixels))


def _tiles_per_block(tile_bytes: int, device: torch.device) -> int:
    """Return how many tiles to score at once: on the CPU, as many as stay in a core's cache."""
    block_bytes = chunk_bytes(device) // (4 if device.type == "cuda" else 64)
    return max(block_bytes, 2**18, tile_bytes) // tile_bytes


def _means(sums: Tensor) -> Tensor:
    return sums[:, :-1].double().div_(sums[:, -1:].clamp(min=1)).round_()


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
