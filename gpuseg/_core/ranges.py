"""Which values are black and white in each image. docs/conventions.md states the rule.

A span is made of an image's own values, chosen by comparing and counting, so it is the same in any batch and on any
device.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gpuseg._core.inputs import LARGEST_VALUE, WHITE, Limits, check_finite
from gpuseg._core.parameters import check_number

ValueRange = Sequence[float] | None  # (black, white) as a caller gives it

PICTURE_WINDOW = (-0.5, 1.25)  # 0 to 1, with room for noise and ringing
FEATURE_WINDOW = (-16.0, 16.0)
USUAL_WHITES = (255, 65535)
PIXELS_PER_OUTLIER = 2000
SPOT, PIXELS_PER_SPOT_PIXEL = 16, 500  # a small image may still lose one saturated spot, unless that is much of it
NOISE_STEP = 1 / 8  # of the span: the median step between neighbours is 1/5 in plain noise, and 1/15 in a noisy scan


def check_value_range(value: object) -> tuple[float, float] | None:
    if value is None:
        return None
    pair = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(pair, list | tuple):
        raise TypeError(f"value_range must be (black, white), such as (0, 4095), or None, got {value!r}")
    if len(pair) != 2:
        raise ValueError(f"value_range must be two numbers, (black, white), got {value!r}")
    black, white = (check_number("value_range", end, minimum=-LARGEST_VALUE, maximum=LARGEST_VALUE) for end in pair)
    if not white - black >= 1 / LARGEST_VALUE**2:
        raise ValueError(f"value_range must have black below white, got ({black:g}, {white:g})")
    return black, white


def find_limits(
    images: Tensor, mask: Tensor | None, given: Limits, name: str = "images", shown: int | None = None
) -> Limits:
    """Return the black and white of (B, C, *size) images, and refuse floats in the mask that are not finite.

    That check is the only wait for the device. It also tells when all floats are 0 to 1, which then need no span.
    Only the first `shown` channels are read.
    """
    channels = images.shape[1]
    images = images if shown is None else images[:, :shown]
    if images.is_floating_point():
        values = images.float() if images.itemsize == 1 else images  # 8-bit floats have no reductions
        extremes = check_finite(name, values if mask is None else values.where(mask[:, None], 0))
        if given is None and in_unit_window(*extremes, channels):
            return None
    if given is not None:
        return unless_own(given, images.dtype)
    if has_fixed_range(images.dtype) or not len(images):
        return None
    return _limits_of_spans(_spans(images, mask), images.dtype, channels)


def has_fixed_range(dtype: torch.dtype) -> bool:
    return dtype in (torch.uint8, torch.bool)


def unless_own(given: Limits, dtype: torch.dtype) -> Limits:
    """Return None for a range that is the dtype's own, which takes less work."""
    return None if isinstance(given, tuple) and given == (0, WHITE.get(dtype, 1)) else given


def in_unit_window(low: float, high: float, channels: int) -> bool:
    """Whether floats from `low` to `high` are taken to have 0 as black and 1 as white."""
    least, most = _unit_window(channels)
    return least <= low and high <= most


def _unit_window(channels: int) -> tuple[float, float]:
    return PICTURE_WINDOW if channels in (1, 3) else FEATURE_WINDOW


def settle(images: Tensor, mask: Tensor | None) -> Tensor:
    """Return the (B, 2) float64 black and white of finite (B, C, *size) images, without waiting for the device."""
    return _limits_of_spans(_spans(images, mask), images.dtype, images.shape[1])


def _limits_of_spans(spans: Tensor, dtype: torch.dtype, channels: int) -> Tensor:
    """Return the (..., 2) black and white for (..., 2) float64 spans. Each rule below overrides those before it."""
    low, high = spans.unbind(-1)
    black, width = low, high - low
    flat = width == 0
    white = torch.where(flat, low + 1, high)
    for usual in reversed(USUAL_WHITES):
        fits = (low >= 0) & (high <= usual) & ((width >= usual / 2) | (flat & (usual >= WHITE.get(dtype, 1))))
        black, white = black.masked_fill(fits, 0), white.masked_fill(fits, usual)
    if dtype.is_floating_point:
        least, most = _unit_window(channels)
        fits = (low >= least) & (high <= most)
        black, white = black.masked_fill(fits, 0), white.masked_fill(fits, 1)
    return torch.stack([black, white], -1)


def _spans(images: Tensor, mask: Tensor | None) -> Tensor:
    """Return the (B, 2) float64 lowest and highest value of each image, less its outliers; zeros if it has no pixel.

    Outliers are lone pixels, and then a few more at each end. If only a flat or noisy ground would be left, they
    are the picture: the second kind is kept, and if need be the first.
    """
    exact_in_float32 = images.itemsize <= 2 or images.dtype == torch.float32
    values = images.detach().to(torch.float32 if exact_in_float32 else torch.float64)
    ends = torch.stack([values.amin(1).neg_(), values.amax(1)], 1)  # (B, 2, *size): both ends are sought as maxima
    inside = torch.ones_like(ends[:, 0], dtype=torch.bool) if mask is None else mask
    if images.dtype.is_signed and not images.is_floating_point() and images.itemsize > 1:
        inside = inside & (ends[:, 0] != -float(torch.iinfo(images.dtype).min))  # padding, however much of it
    ends.masked_fill_(~inside[:, None], -torch.inf)

    room, pixels = math.prod(inside.shape[1:]), inside.flatten(1).sum(1)
    outliers = (pixels // PIXELS_PER_SPOT_PIXEL).clamp_(max=SPOT).maximum(pixels // PIXELS_PER_OUTLIER)
    ranked = _without_lone_peaks(ends).flatten(2).topk(min(room, max(room // PIXELS_PER_OUTLIER, SPOT) + 1)).values
    span = ranked.gather(2, outliers.view(-1, 1, 1).expand(-1, 2, 1))[..., 0]
    width = span.sum(1, keepdim=True)
    span = torch.where((width > 0) & ~_is_noise(ends[:, 1], width), span, ranked[..., 0])
    span = torch.where(span.sum(1, keepdim=True) > 0, span, ends.flatten(2).amax(2)).double().nan_to_num_(neginf=0)
    return torch.stack([-span[:, 0], span[:, 1]], 1)


def _without_lone_peaks(maps: Tensor) -> Tensor:
    """Lower each pixel of (B, 2, *size) maps to its highest neighbour through a side."""
    around = torch.full_like(maps, -torch.inf)
    for axis in range(2, maps.ndim):
        length = maps.shape[axis] - 1
        for start in (0, 1):
            around.narrow(axis, start, length).clamp_min_(maps.narrow(axis, 1 - start, length))
    return around.clamp_max_(maps)


def _is_noise(maps: Tensor, width: Tensor) -> Tensor:
    """Return (B, 1): whether most neighbours in the rows of (B, *size) maps, -inf outside the mask, differ widely."""
    steps = maps.diff().abs_().flatten(1)
    pairs = (steps < torch.inf).sum(1, keepdim=True)
    return 2 * (steps <= width * NOISE_STEP).sum(1, keepdim=True) < pairs
