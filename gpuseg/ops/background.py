"""One frame's step of each background model: judge every pixel, then learn from it in place.

Each step is elementwise over streams and pixels, in float32 and 8-bit units. It only adds, multiplies, divides and
compares, in a fixed order, so it gives the same bits on every device, and it never waits for one. Choices are made
by multiplying with masks of 0.0 and 1.0, which on the CPU is several times faster than `torch.where`.
"""

from collections.abc import Callable

import torch
from torch import Tensor

WEAK, STRONG = 1, 2  # verdicts, in uint8; 0 is background

MATCH = 9.0  # a Gaussian learns from values within three deviations
BACKGROUND_WEIGHT = 0.15  # a Gaussian this heavy is background
NEW_VARIANCE = 4.0  # of a new Gaussian, in multiples of the least
LEAST_PULL = 0.01
TINT = 0.03  # how far a shadow may stray from the background's hue, as a share of its brightness
COLOURFUL = 0.02
DARKEST = 0.5
FAINT = 0.8


def average_step_(frame: Tensor, picture: Tensor, rate: float, low: float, high: float) -> Tensor:
    """Return (B, H, W) verdicts on a (B, C, H, W) frame, and move `picture` towards it."""
    difference = frame - picture
    largest = difference.abs().amax(1)
    picture.add_(difference.mul_(rate))
    return _is(torch.gt, largest, low).add_(_is(torch.gt, largest, high)).to(torch.uint8)


def mixture_step_(
    frame: Tensor,  # (B, C, H, W)
    picture: Tensor,  # (B, C, H, W) the heaviest Gaussian's mean
    weights: Tensor,  # (K, B, H, W)
    means: Tensor,  # (K, B, C, H, W)
    variances: Tensor,  # (K, B, H, W) of one channel
    gain: Tensor,  # (B, C) by which the light has changed since the last frame
    least_variance: Tensor,  # (B,)
    rate: Tensor,  # (B, H, W)
    darkest: Tensor,  # (B, H, W) the least share of the light that a shadow leaves
    low: float,
    high: float,
) -> Tensor:
    """Return (B, H, W) verdicts on a frame, and make one step of online EM with hard assignments."""
    means.mul_(gain[..., None, None])
    picture.mul_(gain[..., None, None])
    frame = torch.maximum(frame, _is(torch.eq, frame, 255).mul_(picture).add_(frame.clamp(max=0)))
    least_variance = least_variance[:, None, None]
    torch.maximum(variances, least_variance, out=variances)

    offsets = frame - means
    squares = _channel_mean(offsets, offsets)
    scores = squares / variances

    score = _is(torch.lt, weights, BACKGROUND_WEIGHT).mul_(1e30).add_(scores).amin(0)
    verdicts = _is(torch.gt, score, low * low).add_(_is(torch.gt, score, high * high))
    verdicts.mul_(_is_no_shadow(frame, picture, least_variance, darkest))

    # The heaviest Gaussian that matches owns the pixel. If none does, the lightest is replaced.
    claims = _is(torch.lt, scores, MATCH).mul_(weights)
    matched = _is(torch.gt, claims.amax(0), 0)
    owner = _first_largest(claims.sub_(weights * (1 - matched)))
    replaced = owner * (1 - matched)
    weights.mul_(1 - replaced).mul_(1 - rate).add_(owner * rate)
    weights.div_(sum(weights[1:], weights[0]))

    pull = (rate / weights.clamp(min=1e-30)).clamp_(LEAST_PULL, 1).mul_(owner)
    torch.maximum(pull, replaced, out=pull)
    means.add_(offsets.mul_(pull[:, :, None]))
    variances.add_(squares.sub_(variances).mul_(pull.clamp_(max=0.25)))
    variances.mul_(1 - replaced).add_(replaced.mul_(least_variance * NEW_VARIANCE))

    heaviest = _first_largest(weights)[:, :, None]
    torch.sum(torch.mul(means, heaviest, out=offsets), 0, out=picture)
    return verdicts.to(torch.uint8)


def _is_no_shadow(frame: Tensor, picture: Tensor, least_variance: Tensor, darkest: Tensor) -> Tensor:
    """A shadow is the background dimmed, with its hue kept (Horprasert, Harwood and Davis 1999)."""
    power = _channel_mean(picture, picture).clamp_(min=1)
    light = _channel_mean(frame, picture).div_(power)
    stray = frame - picture * light[:, None]
    tinted = _is(torch.gt, _channel_mean(stray, stray), power.mul_(TINT * TINT).add_(least_variance))
    return tinted.add_(_is(torch.lt, light, darkest)).add_(_is(torch.gt, light, 1)).clamp_(max=1)


def _is(compare: Callable[..., Tensor], values: Tensor, other: Tensor | float) -> Tensor:
    return compare(values, other, out=torch.empty_like(values))


def _channel_mean(a: Tensor, b: Tensor) -> Tensor:
    """Return the mean of a * b over axis -3, summed in order."""
    channels = a.shape[-3]
    total = a.select(-3, 0) * b.select(-3, 0)
    for channel in range(1, channels):
        total += a.select(-3, channel) * b.select(-3, channel)
    return total.mul_(1 / channels)


def _first_largest(values: Tensor) -> Tensor:
    """Return a mask of the first largest value along axis 0."""
    chosen = _is(torch.eq, values, values.amax(0))
    free = 1 - chosen[0]
    for plane in chosen[1:]:
        free.sub_(plane.mul_(free))
    return chosen
