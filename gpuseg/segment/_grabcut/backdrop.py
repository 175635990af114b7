"""Finds a plain ground, such as a backdrop or a blank page, so that GrabCut need not guess at it from its place."""

import torch
from torch import Tensor

from gpuseg._core.neighbours import neighbour_slices
from gpuseg._core.seeds import choose
from gpuseg.segment._grabcut.energy import link_offsets, mean_colors, mean_where
from gpuseg.segment._grabcut.scene import Scene, any_of

SAMPLES = 255
LEAST_SHARE = 0.6  # of the known background
REACH = 60  # times the median squared deviation: five standard deviations of grey noise
LEAST_REACH = 0.1  # in each channel, in units of the colours' spread
STRUCTURE = 1.2  # times the variance that the differences of neighbours explain
LEAST_STRUCTURE = 0.02  # a standard deviation that is too faint to count, in the same units


def plain_ground(scene: Scene, squares: Tensor, known: Tensor) -> Tensor:
    """Return the (B, *size) pixels in the colour of most of the `known` background, where that colour is plain.

    It is plain if those pixels differ from it by noise alone, and none of them is marked as the object. Otherwise
    the item has no such pixels. `squares` are the scene's (B, K, *size) squared differences of neighbours.
    """
    channels, middle = scene.colors.shape[1], SAMPLES // 2
    places = (torch.arange(SAMPLES, dtype=torch.float64, device=known.device) + 0.5) / SAMPLES
    index = choose(known.flatten(1).float(), places)  # (B, SAMPLES)
    colors = scene.colors.flatten(2)
    color = colors.gather(2, index[:, None].expand(-1, channels, -1)).sort(2).values[..., middle, None]
    deviations = (colors - color).square_().sum(1)  # (B, N)
    reach = REACH * deviations.gather(1, index).sort(1).values[:, middle, None] + channels * LEAST_REACH**2
    ground = (deviations <= reach).view_as(known) & scene.present

    mean = mean_colors(scene.colors, ground).float()
    variance = mean_where((scene.colors - mean).square_().sum(1), ground)
    here, there = neighbour_slices(link_offsets(known.ndim - 1)[0])
    noise = mean_where(squares[:, 0][here], ground[here] & ground[there]) / 2
    is_plain = variance <= STRUCTURE * noise + channels * LEAST_STRUCTURE**2
    return ground & (is_plain & (mean_where(ground, known) >= LEAST_SHARE) & ~any_of(ground & scene.object))
