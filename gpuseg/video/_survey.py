"""What no pixel can tell alone, read from a coarse grid of samples: light, noise, ghosts and shadows.

Samples are (C, B, h, w) in 8-bit units. Only medians and integer sums gather them, so results are the same on every
device and for any number of streams, and nothing waits for the device.
"""

import math

import torch
from torch import Tensor

from gpuseg.ops.windows import window_sums

GRID = 60 * 80  # about this many samples, whatever the frame's size
REACH = 5
RATIO = 1.5
GHOST_RATE = 0.05
HOLD = 0.25
CHANGE = 4.0
DARKEST = 0.5
FAINT = 0.8
KEPT = 0.7
SMOOTH = 1.0
SREACH = 2


def spacing(height: int, width: int) -> int:
    """Return the pixels from one sample to the next."""
    return max(1, round(math.sqrt(height * width / GRID)))


def spread(cells: Tensor, height: int, width: int) -> Tensor:
    """Give each pixel the value of its cell in (B, h, w) maps."""
    step = spacing(height, width)
    return (
        torch.stack([cells] * step, 3).flatten(2)[:, :, None, :width].expand(-1, -1, step, -1).flatten(1, 2)[:, :height]
    )


def _median(values: Tensor) -> Tensor:
    return values.kthvalue((values.shape[-1] + 1) // 2).values


def light_gain(samples: Tensor, scene: Tensor, tolerance: Tensor) -> Tensor:
    """Return the (C, B) factors by which the whole scene's light has changed, or ones."""
    samples, scene = samples[..., ::3, ::3].flatten(2), scene[..., ::3, ::3].flatten(2)
    gain = _median(samples.clamp(min=1) / scene.clamp(min=1))
    expected = scene * gain[..., None]
    explained = ((samples - expected).abs().amax(0) < tolerance[:, None]).sum(1)
    plausible = (2 * explained > samples.shape[2]) & (gain.amin(0) > 0.2) & (gain.amax(0) < 5)
    return torch.where(plausible & ((gain - 1).abs() > 0.02), gain, 1)


def noise_level(samples: Tensor, previous: Tensor) -> Tensor:
    """Return the (B,) deviation of the noise, from the median difference between two frames."""
    return _median((samples - previous)[..., ::3, ::3].transpose(0, 1).flatten(1).abs()) * (1 / (0.6745 * math.sqrt(2)))


def _steps(maps: Tensor) -> Tensor:
    """Return (2, ..., h, w) differences from the next sample to the right and below; 0 at the frame."""
    steps = maps.new_zeros(2, *maps.shape)
    torch.sub(maps[..., 1:], maps[..., :-1], out=steps[0, ..., :-1])
    torch.sub(maps[..., 1:, :], maps[..., :-1, :], out=steps[1, ..., :-1, :])
    return steps


def still_regions(samples: Tensor, previous: Tensor, scene: Tensor, tolerance: Tensor) -> tuple[Tensor, Tensor]:
    """Return (B, h, w) masks of the surroundings of ghosts, and of objects that have paused."""
    tolerance = tolerance[:, None, None]
    changed = ((samples - scene).abs().amax(0) > tolerance).float()
    moving = ((samples - previous).abs().amax(0) > tolerance).float()
    outline = _steps(changed).abs_()
    contrast = _steps(torch.stack([samples, scene])).abs_().amax(2).clamp_(max=255).mul_(outline[:, None])
    votes = torch.cat([contrast[0] + contrast[1], (changed * (1 - 2 * moving))[None]])
    in_frame, in_scene, stillness = window_sums(votes.int(), REACH)
    still = stillness > 0
    return still & (in_scene > RATIO * in_frame), still & (in_frame > RATIO * in_scene)


def shadow_regions(samples: Tensor, scene: Tensor, deviation: Tensor) -> Tensor:
    """Return a (B, h, w) mask of where dimmed samples still show the scene's own texture."""
    grey, scene_grey = sum(samples[1:], samples[0]), sum(scene[1:], scene[0]).clamp(min=1)
    light = grey / scene_grey
    dimmed = ((light > DARKEST - 0.1) & (light < FAINT + 0.1)).float()
    inside = dimmed * (1 - _steps(dimmed).abs_())
    texture, scene_texture = _steps(torch.stack([grey, scene_grey])).mul_(inside[:, None]).unbind(1)
    unexplained = (texture - light * scene_texture).abs_()
    votes = KEPT * texture.abs() - unexplained + inside * (SMOOTH * len(samples) * deviation[:, None, None])
    return window_sums((votes[0] + votes[1]).clamp_(-255, 255).int(), SREACH) > 0
