"""What a coarse grid of samples says about objects, ghosts and shadows, for the background models.

Samples of frames and of the `scene`, the background picture, are (C, B, h, w) float32 in 8-bit units. Each sample
casts votes, which are whole numbers, so that their sums over windows are alike on every device.
"""

import torch
from torch import Tensor

from gpuseg.ops.backend import has_kernel

MOVING = 3  # a changed sample that moves outvotes this many that are still
RESTLESS = -40  # stillness nearby, below which a still sample is a leaf at the turn of its sway
NEAR_WEIGHT = 2  # of near votes against far ones, which decide inside large regions
CHANCE = 0.15  # the share of the contrast outside a region by which a seam may show by chance
OBJECT_SEAM = 1.5  # how much plainer a seam must be in the frame than in the scene,
GHOST_SEAM = 2.2  # or the reverse. Past 2: an object that hides an edge of the scene shows at least half of it.

DEEP_SHADOW, FAINT_SHADOW = 0.5, 0.8  # the least share of the light that each leaves
DIMMED = DEEP_SHADOW - 0.1, FAINT_SHADOW + 0.1  # the shares of the light at which samples vote
TEXTURE_ERROR = 0.7  # the share of a shadow's texture that the dimmed scene may fail to explain


def differs(a: Tensor, b: Tensor, tolerance: Tensor) -> Tensor:
    """Return (B, h, w): 1.0 where any channel differs by more than the (B, 1, 1) `tolerance`, and else 0.0."""
    return (a - b).abs_().amax(0).gt_(tolerance)


@has_kernel
def seam_votes(samples: Tensor, previous: Tensor, scene: Tensor, tolerance: Tensor) -> Tensor:
    """Return (6, B, h, w) int32 votes on the regions where the frame differs from the scene.

    At a region's outline, the contrast between neighbours is read just inside it, across it and just outside. The
    planes are across - outside, in the frame and in the scene; inside - outside, likewise; the scene's outside; and
    stillness, which is 1 where a changed sample is as in the `previous` frame, and -MOVING where it is not.
    """
    changed = differs(samples, scene, tolerance)
    same, pictures = 1 - changed, torch.stack([samples, scene])
    votes = samples.new_zeros(6, *changed.shape)
    for axis in (-1, -2):
        if (length := changed.shape[axis] - 3) < 1:
            continue
        contrast = pictures.diff(dim=axis).abs_().amax(1).clamp_(max=255).floor_()
        before, across, after = (contrast.narrow(axis, start, length) for start in range(3))
        # Of four samples in a row, the outline lies between the middle two, and both outer ones are unchanged.
        ends = changed.narrow(axis, 1, length) * same.narrow(axis, 2, length) * same.narrow(axis, 3, length)
        begins = changed.narrow(axis, 2, length) * same.narrow(axis, 1, length) * same.narrow(axis, 0, length)
        outside = (after * ends).addcmul_(before, begins)
        ballot = votes.narrow(axis, 1, length)
        ballot[:2].addcmul_(across, ends + begins).sub_(outside)
        ballot[2:4].addcmul_(before - after, ends - begins)
        ballot[4].add_(outside[1])
    torch.mul(changed, differs(samples, previous, tolerance).mul_(-1 - MOVING).add_(1), out=votes[5])
    return votes.int()


@has_kernel
def objects_and_ghosts(votes: Tensor, near: Tensor, far: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return (B, h, w) bool maps of objects, of ghosts, and of what is still and no ghost.

    `near` and `far` are the sums of `seam_votes` over small and large windows. The true background runs on through
    an outline with the contrast that it has outside, however sharp that is. An object makes a seam in the frame, and
    a ghost one in the scene.
    """
    sums = torch.add(far[:5], near[:5], alpha=NEAR_WEIGHT).abs_().float()
    in_frame, in_scene = (sums[:2] + sums[2:4]).add_(sums[4] * CHANCE)
    ghosts = (in_scene > in_frame * GHOST_SEAM) & (near[5] > 0)
    still = (near[5] > 0) | ((votes[5] > 0) & (near[5] > RESTLESS))
    return in_frame > in_scene * OBJECT_SEAM, ghosts, still & ~ghosts


@has_kernel
def shadow_votes(samples: Tensor, scene: Tensor, slack: Tensor, stride: int) -> Tensor:
    """Return (B, h, w) int32 votes: positive where a dimmed sample shows the scene's texture, negative where not.

    Texture is the step to the sample `stride` to the right, and below. It may be off by the (B, 1, 1) `slack`.
    """
    grey, scene_grey = sum(samples[1:], samples[0]), sum(scene[1:], scene[0]).clamp(min=1)
    light = grey / scene_grey
    dimmed = light.clone().gt_(DIMMED[0]).mul_(light.clone().lt_(DIMMED[1]))
    votes = torch.zeros_like(light)
    for axis in (-1, -2):
        if (length := light.shape[axis] - stride) < 1:
            continue
        texture = grey.narrow(axis, stride, length) - grey.narrow(axis, 0, length)
        expected = scene_grey.narrow(axis, stride, length) - scene_grey.narrow(axis, 0, length)
        error = expected.mul_(light.narrow(axis, 0, length)).sub_(texture).abs_()
        vote = texture.abs_().mul_(TEXTURE_ERROR).add_(slack).sub_(error).clamp_(-255, 255)
        votes.narrow(axis, 0, length).addcmul_(vote, dimmed.narrow(axis, stride, length))
    return votes.mul_(dimmed).int()
