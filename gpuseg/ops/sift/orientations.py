"""Histograms of the gradient's direction around keypoints."""

import torch
from torch import Tensor

from gpuseg.ops.backend import has_kernel
from gpuseg.ops.sift.addressing import piece_length, read
from gpuseg.ops.sift.polar import polar_gradient_

BINS = 36
SMALLEST_VOTE = 1e-30


def full_vote(window: Tensor) -> float:
    """Return what a keypoint's largest vote counts for, so that all those of the widest window fit in an int32."""
    return float(2**30 // (2 * window.shape[1] - 1) ** 2)


@has_kernel
def direction_histograms(values: Tensor, layouts: Tensor, centre: Tensor, radius: Tensor, window: Tensor) -> Tensor:
    """Return (N, 36) int32 histograms over squares of (N,) radii about (N, 2) int64 centres.

    A gradient votes with its length, times the (N, largest radius + 1) `window` at its distance along each axis.
    Votes are integers, which add up alike in any order.
    """
    histograms = torch.empty(len(centre), BINS, dtype=torch.int32, device=values.device)
    ordered, order = radius.sort(stable=True)
    radii, counts = torch.stack(ordered.unique_consecutive(return_counts=True)).tolist()
    for shared, members in zip(radii, order.split(counts), strict=True):
        for piece in members.split(piece_length(values.device, 32 * (2 * shared + 3) ** 2, len(members))):
            histograms[piece] = _histograms(values, layouts[piece], centre[piece], shared, window[piece])
    return histograms


def _histograms(values: Tensor, layouts: Tensor, centre: Tensor, radius: int, window: Tensor) -> Tensor:
    steps = torch.arange(-radius - 1, radius + 2, device=values.device)
    lines, last = centre[..., None] + steps, layouts[:, 3:, None] - 1  # (N, 2, side + 2)
    x, y = lines.clamp(min=0).minimum(last).unbind(1)
    patches = read(values, (layouts[:, :1] + y * layouts[:, 1:2])[:, :, None] + x[:, None])
    along_x, along_y = patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2], patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1]
    length, turns = polar_gradient_(along_x, along_y, patches[:, 1:-1, 2:])

    weights = window[:, None, steps[1:-1].abs()] * ((lines > 0) & (lines < last))[..., 1:-1]  # (N, 2, side)
    votes = length.mul_(weights[:, 0, None]).mul_(weights[:, 1, :, None]).flatten(1)
    unit = votes.amax(1, keepdim=True).clamp_(min=SMALLEST_VOTE).reciprocal_().mul_(full_vote(window))
    votes = votes.mul_(unit).int()

    # Bins run over two turns, and are then folded, to spare a remainder.
    bins = turns.mul_(BINS).add_(BINS + 0.5).long().flatten(1)
    totals = votes.new_zeros(len(votes), 2 * BINS).scatter_add_(1, bins, votes)
    return totals[:, :BINS] + totals[:, BINS:]
