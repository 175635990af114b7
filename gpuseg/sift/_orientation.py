"""The dominant directions of the gradient around keypoints."""

import math

import torch
from torch import Tensor

from gpuseg._core.precision import full_precision
from gpuseg.ops.polar import polar_
from gpuseg.sift._keypoints import Keypoints
from gpuseg.sift._octaves import Octave, groups, locate_levels, piece_length
from gpuseg.sift._pyramid import Pyramid, octaves_of
from gpuseg.sift._rows import Rows, pack, unpack

BINS = 36
PEAK_SHARE = 0.8
WINDOW_SIGMA = 1.5  # in keypoint scales
WINDOW_RADIUS = 3 * WINDOW_SIGMA


@full_precision
def orient(pyramid: Pyramid, keypoints: Keypoints) -> Keypoints:
    """Give each keypoint the angle of every peak of at least 80% in its gradients' histogram (Lowe 2004, section 5).

    Keypoints keep their order and repeat for each peak, the highest first. One with no gradient around it is dropped.

    >>> from gpuseg import sift
    >>> brighter_downwards = torch.linspace(0, 1, 32)[:, None].expand(32, 32)
    >>> orient(sift.gaussian_pyramid(brighter_downwards), sift.keypoints_at(torch.tensor([[16, 16]]), 2)).angle
    tensor([1.5708])
    """
    octaves = octaves_of(pyramid, differences=False)
    rows = orient_rows(octaves, unpack(keypoints, pyramid.octaves[0]))
    return pack(rows, len(octaves[0].levels), single=pyramid.octaves[0].ndim == 3)


def orient_rows(octaves: list[Octave], rows: Rows) -> Rows:
    histograms = rows.xy.new_empty(len(rows.xy), BINS)
    octave_of, layer_of = locate_levels(rows.scale, octaves)
    levels = octaves[0].layers + 1
    for key, members in groups(octave_of * levels + layer_of):
        octave, layer = octaves[key // levels], key % levels
        radius = round(WINDOW_RADIUS * octave.sigma * 2 ** ((layer + 0.5) / octave.layers))  # the level's largest
        for piece in members.split(piece_length(members.device, 40 * (2 * radius + 3) ** 2)):
            histograms[piece] = _histograms(octave, layer, radius, rows.take(piece))
    index, angle = _peaks(histograms)
    return rows.take(index)._replace(angle=angle)


def _histograms(octave: Octave, layer: int, radius: int, rows: Rows) -> Tensor:
    """Return (N, 36) histograms of the gradient's direction, weighted by its length and a Gaussian window."""
    steps = torch.arange(-radius - 1, radius + 2, device=rows.xy.device)
    lines = (rows.xy / octave.step).round_().clamp_(-(2**30), 2**30).long()[..., None] + steps  # (N, 2, side + 2)
    last = octave.sizes[rows.item, :, None] - 1
    x, y = lines.clamp(min=0).minimum(last).unbind(1)
    row_starts = octave.start(rows.item, layer)[:, None] + y * octave.levels.shape[3]
    patches = octave.read(row_starts[:, :, None] + x[:, None])
    along_x = (patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2]).nan_to_num_(0)
    along_y = (patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1]).nan_to_num_(0)
    length, turns = polar_(along_x, along_y)

    scale = (rows.scale / octave.step)[:, None, None]
    counts = ((lines > 0) & (lines < last) & (steps.abs() <= (WINDOW_RADIUS * scale).round()))[..., 1:-1]
    window = (steps[1:-1] / (WINDOW_SIGMA * scale)).square_().mul_(-0.5).exp_() * counts  # (N, 2, side)
    votes = length.mul_(window[:, 0, None]).mul_(window[:, 1, :, None]).flatten(1)

    # Integers add up alike in any order. Bins run over two turns, and are then folded, to spare a remainder.
    largest = votes.amax(1, keepdim=True).clamp_(min=1e-30)
    votes = votes.mul_((2**30 // votes.shape[1]) / largest).int()
    bins = turns.mul_(BINS).add_(BINS + 0.5).long().flatten(1)
    totals = votes.new_zeros(len(votes), 2 * BINS).scatter_add_(1, bins, votes)
    return (totals[:, :BINS] + totals[:, BINS:]).float()


def _peaks(histograms: Tensor) -> tuple[Tensor, Tensor]:
    """Return the row and the angle of each high peak, by row and then by falling height."""
    for _ in range(2):  # together, (1, 4, 6, 4, 1)
        histograms = histograms.roll(1, 1) + histograms.roll(-1, 1) + 2 * histograms
    before, after = histograms.roll(1, 1), histograms.roll(-1, 1)
    is_high = histograms >= PEAK_SHARE * histograms.amax(1, keepdim=True)
    row, peak = (is_high & (histograms > before) & (histograms >= after)).nonzero(as_tuple=True)
    before, height, after = before[row, peak], histograms[row, peak], after[row, peak]
    vertex = peak + 0.5 * (before - after) / ((before - height) + (after - height))
    angle = (vertex + BINS).fmod_(BINS).mul_(math.tau / BINS)
    order = height.argsort(descending=True, stable=True)
    order = order[row[order].argsort(stable=True)]
    return row[order], angle[order]
