"""The dominant directions of the gradient around keypoints."""

import math

import torch
from torch import Tensor

from gpuseg._core.calls import public
from gpuseg.ops.sift.orientations import BINS, direction_histograms
from gpuseg.sift._flat import FlatKeypoints, pack, unpack
from gpuseg.sift._keypoints import Keypoints
from gpuseg.sift._pyramid import Pyramid, space_of
from gpuseg.sift._space import ScaleSpace

PEAK_SHARE = 0.8
WINDOW_SIGMA = 1.5  # in keypoint scales
WINDOW_RADIUS = 3 * WINDOW_SIGMA


@public
def orient(pyramid: Pyramid, keypoints: Keypoints) -> Keypoints:
    """Give each keypoint the angle of every peak of at least 80% in its gradients' histogram (Lowe 2004, section 5).

    Keypoints keep their order and repeat for each peak, the highest first. One with no gradient around it is dropped.

    >>> from gpuseg import sift
    >>> brighter_downwards = torch.linspace(0, 1, 32)[:, None].expand(32, 32)
    >>> orient(sift.gaussian_pyramid(brighter_downwards), sift.keypoints_at(torch.tensor([[16, 16]]), 2)).angle
    tensor([1.5708])
    """
    space = space_of(pyramid, differences=False)
    rows = orient_rows(space, unpack(keypoints, pyramid.octaves[0]))
    return pack(rows, space.batch, single=pyramid.octaves[0].ndim == 3)


def orient_rows(space: ScaleSpace, rows: FlatKeypoints) -> FlatKeypoints:
    octave, layer = space.locate(rows.scale)
    step = space.step(octave)
    centre = (rows.xy / step[:, None]).round_().clamp_(-(2**30), 2**30).long()
    scale = rows.scale / step
    largest = round(WINDOW_RADIUS * space.sigma * 2 ** (1 + 0.5 / space.layers))  # of any scale within an octave
    radius = (WINDOW_RADIUS * scale).round_().clamp_(max=largest).long()
    distances = torch.arange(largest + 1, device=scale.device)
    window = (distances / (WINDOW_SIGMA * scale[:, None])).square_().mul_(-0.5).exp_()
    histograms = direction_histograms(space.values, space.layouts(octave, rows.item, layer), centre, radius, window)
    index, angle = _peaks(histograms.float())
    return rows.take(index)._replace(angle=angle)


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
