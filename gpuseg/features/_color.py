"""Colour spaces of a chunk, as (B, C, *size) float32 that is zero outside the mask.

Every step is elementwise and correctly rounded, so a pixel's bits depend on that pixel alone. A grey picture
gives the same bits from one channel as from three.
"""

import torch
from torch import Tensor

from gpuseg._core.chunks import Chunk
from gpuseg.ops.elementary import sine
from gpuseg.ops.image.color import mix, srgb_to_lab

LUMA = (0.2125, 0.7154, 0.0721)  # ITU-R BT.709


def rgb(chunk: Chunk) -> Tensor:
    """Return red, green and blue, which for grey images are views of one channel."""
    _check_color("rgb", chunk)
    return chunk.pixels().expand(-1, 3, *chunk.size)


def gray(chunk: Chunk) -> Tensor:
    return to_gray(chunk.pixels())


def to_gray(pixels: Tensor) -> Tensor:
    """Return the luma of three channels, and the mean of any other number. The pixels may be overwritten."""
    if (channels := pixels.shape[1]) == 3:
        return mix(pixels, [LUMA])
    while pixels.shape[1] > 1:  # halves are added, because the order within `sum` depends on the batch
        half = pixels.shape[1] // 2
        pixels[:, :half] += pixels[:, -half:]
        pixels = pixels[:, :-half]
    return pixels if channels == 1 else pixels * (1 / channels)


def lab(chunk: Chunk) -> Tensor:
    """Return CIE L*a*b* / 100 of sRGB, for D65. Black is (0, 0, 0), white (1, 0, 0), and greys have a = b = 0."""
    _check_color("lab", chunk)
    if chunk.images.dtype != torch.uint8 or chunk.limits is not None:
        return srgb_to_lab(chunk.pixels())
    return srgb_to_lab(chunk.images if chunk.mask is None else chunk.images * chunk.mask[:, None])


def hsv(chunk: Chunk) -> Tensor:
    """Return the HSV cone, (S V cos H, S V sin H, V): hue has no seam, and counts as far as there is colour."""
    _check_color("hsv", chunk)
    red, green, blue = rgb(chunk).unbind(1)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    # The hue in sixths of a turn, times the chroma
    arc = torch.where(green == value, blue - red + 2 * chroma, red - green + 4 * chroma)
    arc = torch.where(red == value, green - blue, arc)
    hue = arc.div_((6 * chroma).clamp_(min=torch.finfo(torch.float32).tiny))
    return torch.stack([sine(hue + 0.25).mul_(chroma), sine(hue).mul_(chroma), value], dim=1)


def _check_color(feature: str, chunk: Chunk) -> None:
    if (channels := chunk.images.shape[1]) not in (1, 3):
        raise ValueError(
            f"the feature {feature!r} needs RGB or grey images, got {channels} channels; "
            "pass only the colour channels, without alpha, or ask for 'channels' to keep them all as they are"
        )
