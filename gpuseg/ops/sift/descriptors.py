"""SIFT descriptors: gradients on a grid that turns and scales with each keypoint, and their histograms."""

import torch
from torch import Tensor

from gpuseg._core.precision import matmul
from gpuseg.ops.backend import has_kernel
from gpuseg.ops.constants import kept
from gpuseg.ops.sift.addressing import read
from gpuseg.ops.sift.polar import polar_gradient_

CELLS = 4  # along each side
DIRECTIONS = 8
SAMPLES_PER_CELL = 4
SIDE = (CELLS + 1) * SAMPLES_PER_CELL  # gradients along a side: they vote from up to half a cell outside
LARGEST_ENTRY = 0.2


@has_kernel
def patch_gradients(values: Tensor, layouts: Tensor, centre: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (N, SIDE²) lengths and turns of the gradients on grids about (N, 2) centres, in each grid's own axes.

    An (N, 2) `step` leads from a point of a grid to the next in its row. Gradients that reach outside have length 0.
    """
    patches = _patches(values, layouts, centre, step)
    falling, rising = patches[:, 1:, 1:] - patches[:, :-1, :-1], patches[:, :-1, 1:] - patches[:, 1:, :-1]
    length, turns = polar_gradient_(rising + falling, rising.sub_(falling), patches[:, 1:, 1:])  # y points up
    return length.flatten(1), turns.flatten(1)


def _patches(values: Tensor, layouts: Tensor, centre: Tensor, step: Tensor) -> Tensor:
    """Sample (N, SIDE + 1, SIDE + 1) patches bilinearly. Outside is NaN."""
    start, row_stride, _, width, height = layouts[:, :, None, None].unbind(1)
    places = torch.arange(SIDE + 1, dtype=torch.float32, device=values.device) - SIDE / 2
    cos, sin = (step[:, :, None] * places).unbind(1)
    left, right_share = _split((centre[:, :1] + cos)[:, None] - sin[:, :, None], width)
    top, lower_share = _split((centre[:, 1:] + sin)[:, None] + cos[:, :, None], height)

    def along_row(corner: Tensor) -> Tensor:
        return read(values, corner).lerp_(read(values[1:], corner), right_share)

    corner = top.mul_(row_stride).add_(left).add_(start)
    return along_row(corner).lerp_(along_row(corner.add_(row_stride)), lower_share)


def _split(position: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sample before each position, and the fraction past it: NaN unless there is a sample to each side."""
    before = position.floor()
    inside = torch.minimum(before.nan_to_num(0), size.float() - 2).clamp_(min=0)
    has_both = before.eq_(inside).mul_((size > 1).float())
    return inside.long(), position.sub_(inside).mul_(has_both).div_(has_both)  # 0 / 0 is faster than a masked fill


@has_kernel
def bin_gradients(length: Tensor, turns: Tensor, root: bool) -> Tensor:
    """Return the (N, 128) trilinear histograms of (N, SIDE²) gradients, normalised as Lowe's or as RootSIFT's."""
    # Slots run from half a turn back to just over half a turn on, and are folded into directions once pooled.
    slot = (turns[:, None] * DIRECTIONS).add_(DIRECTIONS / 2).clamp_(0, DIRECTIONS - 1e-6)
    lower, upper_vote = slot.long(), slot.frac_().mul_(length[:, None])
    votes = length.new_zeros(len(length), DIRECTIONS + 1, SIDE * SIDE)
    votes[:, 1:].scatter_(1, lower, upper_vote)
    votes.scatter_(1, lower, length[:, None] - upper_vote)
    cells = matmul(votes, cell_weights(length.device))  # (N, slots, 16)
    cells[:, 0] += cells[:, -1]
    histograms = cells[:, :-1].roll(DIRECTIONS // 2, 1).mT.flatten(1)

    clipped = _divided(histograms, histograms.norm(dim=1)).clamp_(max=LARGEST_ENTRY)
    return _divided(clipped, clipped.sum(1)).sqrt_() if root else _divided(clipped, clipped.norm(dim=1))


def _divided(values: Tensor, size: Tensor) -> Tensor:
    return values / size[:, None].clamp(min=torch.finfo(torch.float32).tiny)


@kept(64)
def cell_weights(device: torch.device) -> Tensor:
    """Return each gradient's (SIDE², 16) share in each cell: bilinear, times a Gaussian of half the window's width."""
    position = (torch.arange(SIDE, dtype=torch.float32, device=device)[:, None] - (SIDE - 1) / 2) / SAMPLES_PER_CELL
    centre = torch.arange(CELLS, dtype=torch.float32, device=device) - (CELLS - 1) / 2
    share = (1 - (position - centre).abs()).clamp(min=0) * torch.exp(-0.5 * (position / (CELLS / 2)) ** 2)
    return torch.kron(share, share)
