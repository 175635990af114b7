"""What no pixel can tell alone, read from a coarse grid of samples: light, noise, ghosts and shadows.

Samples of frames and of the `scene`, the background picture, are (C, B, h, w) in 8-bit units. A `tolerance` or
`deviation` is (B, 1, 1). Only medians and integer sums gather samples, so results are the same on every device and
for any number of streams, and nothing waits for the device.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg.ops.masks import window_sums

GRID = 60 * 80  # about this many samples, whatever the frame's size
SPARSE = (..., slice(None, None, 3), slice(None, None, 3))  # a ninth of them is enough for a median

LEAST_GAIN = 0.02  # smaller changes of light wait until they have added up
MOST_GAIN = 5.0  # beyond this factor, too little of the scene is left to scale
NEAR, FAR = 5, 15  # radii, in samples, within which outlines count; far ones decide inside large regions
NEAR_WEIGHT = 8
OBJECT_CONTRAST = 1.2  # how much sharper an outline must be in the frame than in the scene,
GHOST_CONTRAST = 1.5  # or in the scene than in the frame
GHOST_HASTE = 30  # times the learning rate
MOST_GHOST_RATE = 0.2
NEW_SCENE = 0.7  # the share of the view past which a lasting change is no object

DEEP_SHADOW, FAINT_SHADOW = 0.5, 0.8  # the least share of the light that each leaves
TEXTURE_ERROR = 0.7  # the share of a shadow's texture that the dimmed scene may fail to explain
TEXTURE_PIXELS = 4  # texture is compared over this distance at least, as nearer pixels differ mostly by noise
TEXTURE_RADIUS = 2  # in strides of that length


def spacing(height: int, width: int) -> int:
    """Return the pixels from one sample to the next."""
    return max(1, round(math.sqrt(height * width / GRID)))


def sampled(frames: Tensor) -> Tensor:
    step = spacing(*frames.shape[-2:])
    return frames[..., ::step, ::step].contiguous()


def cell_shape(streams: int, height: int, width: int) -> tuple[int, int, int]:
    step = spacing(height, width)
    return streams, math.ceil(height / step), math.ceil(width / step)


def spread(cells: Tensor, height: int, width: int) -> Tensor:
    """Give each pixel the value of its cell in (B, h, w) maps."""
    step = spacing(height, width)
    rows = cells[..., None].expand(-1, -1, -1, step).flatten(2)[:, :, None, :width]
    return rows.expand(-1, -1, step, -1).flatten(1, 2)[:, :height]


def ceiling(samples: Tensor) -> Tensor:
    """Return the (B, 1, 1) level at which each camera clips: white, unless its floats go beyond."""
    brightest = samples.amax((0, 2, 3))[:, None, None]
    return torch.full_like(brightest, 255).masked_fill_(brightest > 255, torch.inf)


def light_gain(samples: Tensor, scene: Tensor, tolerance: Tensor, ceiling: Tensor) -> Tensor:
    """Return the (C, B, 1, 1) factors by which the light has changed; ones unless they explain most of the view."""
    samples, scene = samples[SPARSE], scene[SPARSE]
    ratios = samples.clamp(min=1) / scene.clamp(min=1)
    # Clipped samples say nothing of the gain, so they are shared out between both sides of the median.
    clipped = (samples >= ceiling).flatten(2)
    sides = (clipped.cumsum(2) % 2).float().mul_(2 * MOST_GAIN)
    gain = _median(torch.where(clipped, sides, ratios.flatten(2)))[..., None, None]
    usable = ((gain - 1).abs() > LEAST_GAIN) & (gain > 1 / MOST_GAIN) & (gain < MOST_GAIN)
    gain = torch.where(usable, gain, 1)
    unexplained = _differs(samples, torch.minimum(scene * gain, ceiling), tolerance)
    return torch.where(2 * unexplained.sum((1, 2), keepdim=True) < unexplained[0].numel(), gain, 1)


def noise_level(samples: Tensor, previous: Tensor) -> Tensor:
    """Return the (B, 1, 1) deviation of Gaussian noise, from the median difference between two frames."""
    differences = (samples[SPARSE] - previous[SPARSE]).abs_().transpose(0, 1).flatten(1)
    return _median(differences)[:, None, None] * (1 / (0.6745 * math.sqrt(2)))


class Changes(NamedTuple):
    objects: Tensor  # (B, h, w) bool, with their surroundings
    ghosts: Tensor  # (B, h, w) likewise: places that an object has left
    new_scene: Tensor  # (B, 1, 1) bool: most of the view has changed, and is still


def changes(samples: Tensor, previous: Tensor, scene: Tensor, tolerance: Tensor | float) -> Changes:
    """Tell objects from ghosts.

    Both differ from the scene, but an object's outline is an edge in the frame, and a ghost's one in the scene.
    """
    changed = _differs(samples, scene, tolerance).float()
    stillness = changed * (1 - 2 * _differs(samples, previous, tolerance).float())  # 1 if still, -1 if moving
    outline = _steps(changed).abs_()[:, None]
    contrast = _steps(torch.stack([samples, scene])).abs_().amax(2).clamp_(max=255).mul_(outline)
    near, far = window_sums(torch.cat([contrast[0] + contrast[1], stillness[None]]).int(), (NEAR, FAR))
    in_frame, in_scene = (near[:2] * NEAR_WEIGHT + far[:2]).float()
    new_scene = (stillness > 0).sum((1, 2), keepdim=True) > int(NEW_SCENE * changed[0].numel())
    ghosts = (in_scene > GHOST_CONTRAST * in_frame) & (near[2] > 0)
    return Changes((in_frame > OBJECT_CONTRAST * in_scene) & ~new_scene, ghosts, new_scene)


def ghost_rate(learning_rate: float) -> float:
    return max(learning_rate, min(GHOST_HASTE * learning_rate, MOST_GHOST_RATE))


def darkest_shadow(samples: Tensor, scene: Tensor, deviation: Tensor, spacing: int) -> Tensor:
    """Return (B, h, w) shares of the light below which a dimmed pixel is an object.

    A deep shadow must show the scene's own texture. In colour, where its hue is a second witness, it may be smooth.
    """
    grey, scene_grey = sum(samples[1:], samples[0]), sum(scene[1:], scene[0]).clamp(min=1)
    light = grey / scene_grey
    dimmed = ((light > DEEP_SHADOW - 0.1) & (light < FAINT_SHADOW + 0.1)).float()
    stride = math.ceil(TEXTURE_PIXELS / spacing)
    inside = dimmed * (1 - _steps(dimmed, stride).abs_())
    texture, scene_texture = _steps(torch.stack([grey, scene_grey]), stride).unbind(1)
    unexplained = (texture - light * scene_texture).abs_()
    in_colour = (scene.amax(0) - scene.amin(0)).amax((1, 2), keepdim=True) > deviation
    allowed = texture.abs().mul_(TEXTURE_ERROR).add_(deviation * len(samples) * in_colour)
    votes = allowed.sub_(unexplained).mul_(inside).clamp_(-255, 255)
    (support,) = window_sums((votes[0] + votes[1]).int(), (TEXTURE_RADIUS * stride,))
    return torch.full_like(light, FAINT_SHADOW).masked_fill_(support > 0, DEEP_SHADOW)


def _median(values: Tensor) -> Tensor:
    return values.sort().values[..., (values.shape[-1] - 1) // 2]


def _differs(a: Tensor, b: Tensor, tolerance: Tensor | float) -> Tensor:
    return (a - b).abs_().amax(0) > tolerance


def _steps(maps: Tensor, stride: int = 1) -> Tensor:
    """Return (2, ..., h, w) differences to the sample `stride` to the right, and below; 0 at the frame."""
    steps = maps.new_zeros(2, *maps.shape)
    torch.sub(maps[..., stride:], maps[..., :-stride], out=steps[0, ..., :-stride])
    torch.sub(maps[..., stride:, :], maps[..., :-stride, :], out=steps[1, ..., :-stride, :])
    return steps
