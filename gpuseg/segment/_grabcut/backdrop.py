"""Finds a plain ground, such as a backdrop or a blank page, so that GrabCut need not guess at it from its place."""

import torch
from torch import Tensor

from gpuseg._core.neighbours import neighbour_slices
from gpuseg._core.seeds import choose
from gpuseg.segment._grabcut.energy import link_offsets, mean_colors, mean_where
from gpuseg.segment._grabcut.scene import Scene, any_of
from gpuseg.segment._grabcut.tuning import TUNING

SAMPLES = 255  # for a median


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
    median = deviations.gather(1, index).sort(1).values[:, middle, None]
    reach = TUNING.ground_reach * median + channels * TUNING.least_ground_reach**2
    ground = (deviations <= reach).view_as(known) & scene.present

    mean = mean_colors(scene.colors, ground).float()
    variance = mean_where((scene.colors - mean).square_().sum(1), ground)
    here, there = neighbour_slices(link_offsets(known.ndim - 1)[0])
    noise = mean_where(squares[:, 0][here], ground[here] & ground[there]) / 2
    is_plain = variance <= TUNING.structure * noise + channels * TUNING.least_structure**2
    return ground & (is_plain & (mean_where(ground, known) >= TUNING.ground_share) & ~any_of(ground & scene.object))
