"""Triton twin of `slic.py`. A lane scores one pixel where it lies, and only one that changes centre touches a sum."""

import torch
import triton.language as tl
from torch import Tensor

from gpuseg.ops.image.slic import SeedCells, list_tiles, means_of, moved_centers, sampling_stride
from gpuseg.ops.launch import gather, kernel, lanes, launch

FARTHEST = tl.constexpr(2**62)


def cluster_pixels(features: Tensor, cells: SeedCells, max_iter: int) -> Tensor:
    idle = len(cells.area)
    cell, pixel, is_real = list_tiles(cells, cells.of_pixel.argsort(stable=True), sampling_stride(cells))
    sample = features.index_select(1, pixel).view(-1, *is_real.shape).mul_(is_real)  # (F, T, width)
    sums = cell.new_zeros(idle + 1, len(features) + 1)
    sums.index_add_(0, cell, torch.cat([sample.sum(2), is_real.sum(1)[None]]).T)
    centers, home = means_of(sums), cell.int()[:, None].where(is_real, idle).flatten()

    # A cell without a seed is no candidate, so it stands as the idle one.
    has_seed = torch.nn.functional.pad(cells.has_seed, (0, 1))
    candidates = cells.neighbours.where(has_seed[cells.neighbours], idle).contiguous()
    shape = {"DEPTH": len(features), "CANDIDATES": candidates.shape[1]}
    labels = home.clone()
    for _ in range(max_iter - 1):
        launch(_assign, len(home), sample, home, candidates, _whole(centers), idle, labels, sums, **shape)
        centers = moved_centers(centers, sums)

    labels, inputs = torch.empty_like(cells.of_pixel), (features.contiguous(), cells.of_pixel, candidates)
    launch(_assign, len(labels), *inputs, _whole(centers), idle, labels, None, **shape)
    return labels


def _whole(centers: Tensor) -> Tensor:
    return centers.to(torch.int32, memory_format=torch.contiguous_format)


@kernel
def _assign(
    count: tl.int64,
    features: tl.tensor,
    homes: tl.tensor,
    candidates: tl.tensor,
    centers: tl.tensor,
    idle: tl.int64,
    labels: tl.tensor,
    sums: tl.tensor,
    DEPTH: tl.constexpr,
    CANDIDATES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    pixel, active = lanes(count, BLOCK)
    home = gather(homes, pixel, active)
    inside, plane = active & (home != idle), count.to(tl.int64)
    chosen, least = home, tl.full((BLOCK,), FARTHEST, tl.int64)
    for choice in range(CANDIDATES):
        cell = gather(candidates, home.to(tl.int64) * CANDIDATES + choice, inside)
        center, distance = centers + cell.to(tl.int64) * DEPTH, tl.full((BLOCK,), 0, tl.int64)
        for feature in range(DEPTH):  # the pixel's own values come from the cache after the first candidate
            value = tl.load(features + plane * feature + pixel, mask=active, other=0)
            difference = (value - tl.load(center + feature)).to(tl.int64)
            distance += difference * difference
        is_nearer = (cell != idle) & (distance < least)
        chosen, least = tl.where(is_nearer, cell, chosen), tl.where(is_nearer, distance, least)

    if sums is None:
        tl.store(labels + pixel, tl.where(inside, chosen, -1), mask=active)
    else:
        before = gather(labels, pixel, inside)
        moves = inside & (chosen != before)
        gains, loses = sums + chosen.to(tl.int64) * (DEPTH + 1), sums + before.to(tl.int64) * (DEPTH + 1)
        for column in range(DEPTH + 1):  # the last one counts pixels
            amount = tl.load(features + plane * column + pixel, mask=moves & (column < DEPTH), other=1).to(tl.int64)
            tl.atomic_add(gains + column, amount, mask=moves, sem="relaxed")
            tl.atomic_add(loses + column, -amount, mask=moves, sem="relaxed")
        tl.debug_barrier()  # should two threads hold one lane, both have read its label by now
        tl.store(labels + pixel, chosen, mask=moves)
