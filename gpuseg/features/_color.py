"""Colour spaces of a chunk, as (B, C, *size) float32 that is zero outside the mask.

Every step is elementwise and correctly rounded, so a pixel's bits depend on that pixel alone. A grey picture
gives the same bits from one channel as from three.
"""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from gpuseg._core.chunks import Chunk
from gpuseg._core.inputs import scaled_pixels
from gpuseg.ops.constants import table
from gpuseg.ops.elementary import root, sine

LUMA = (0.2125, 0.7154, 0.0721)  # ITU-R BT.709
XYZ_FROM_RGB = ((0.412453, 0.357580, 0.180423), (0.212671, 0.715160, 0.072169), (0.019334, 0.119193, 0.950227))
LAB_KNEE = 6 / 29  # below its cube, a straight line replaces the cube root


def rgb(chunk: Chunk) -> Tensor:
    """Return red, green and blue, which for grey images are views of one channel."""
    _check_color("rgb", chunk)
    return chunk.pixels().expand(-1, 3, *chunk.size)


def gray(chunk: Chunk) -> Tensor:
    return to_gray(chunk.pixels())


def to_gray(pixels: Tensor) -> Tensor:
    """Return the luma of three channels, and the mean of any other number. The pixels may be overwritten."""
    if (channels := pixels.shape[1]) == 3:
        return _mix(pixels, [LUMA])
    while pixels.shape[1] > 1:  # halves are added, because the order within `sum` depends on the batch
        half = pixels.shape[1] // 2
        pixels[:, :half] += pixels[:, -half:]
        pixels = pixels[:, :-half]
    return pixels if channels == 1 else pixels * (1 / channels)


def lab(chunk: Chunk) -> Tensor:
    """Return CIE L*a*b* / 100 of sRGB, for D65. Black is (0, 0, 0), white (1, 0, 0), and greys have a = b = 0."""
    _check_color("lab", chunk)
    light = _linear_light(chunk)
    xyz = light if light.shape[1] == 1 else _mix(light, XYZ_FROM_RGB)
    # f(t) - 4/29, in the standard's terms
    curve = root(xyz.clamp(min=LAB_KNEE**3), 3).sub_(4 / 29)
    curve = torch.where(xyz > LAB_KNEE**3, curve, xyz * (1 / (3 * LAB_KNEE**2)), out=curve)
    x, y, z = curve.expand(-1, 3, *chunk.size).unbind(1)
    result = curve.new_empty(len(curve), 3, *chunk.size)
    torch.mul(y, 1.16, out=result[:, 0])
    torch.sub(x, y, out=result[:, 1]).mul_(5)
    torch.sub(y, z, out=result[:, 2]).mul_(2)
    return result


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


def _mix(pixels: Tensor, rows: Sequence[Sequence[float]]) -> Tensor:
    """Return one weighted mean of three channels for each row of weights. That of equal channels is exact."""
    red, green, blue = pixels.unbind(1)
    red, blue, term = red - green, blue - green, torch.empty_like(green)
    result = pixels.new_empty(len(pixels), len(rows), *pixels.shape[2:])
    for out, row in zip(result.unbind(1), rows, strict=True):
        torch.mul(red, row[0] / sum(row), out=out).add_(torch.mul(blue, row[2] / sum(row), out=term)).add_(green)
    return result


def _linear_light(chunk: Chunk) -> Tensor:
    if chunk.images.dtype != torch.uint8:
        return _decode_srgb(chunk.pixels())
    levels = chunk.images if chunk.mask is None else chunk.images * chunk.mask[:, None]
    decoded = table(_decoded_levels(), torch.float32, levels.device)
    return decoded.index_select(0, levels.int().flatten()).view(levels.shape)


@cache
def _decoded_levels() -> tuple[float, ...]:
    levels = torch.arange(256, dtype=torch.uint8, device="cpu")
    return tuple(_decode_srgb(scaled_pixels(levels, None, white=1)).tolist())


def _decode_srgb(pixels: Tensor) -> Tensor:
    base = pixels.clamp(min=0).sub_(1).mul_(1 / 1.055).add_(1)  # (v + 0.055) / 1.055, with white exact
    square = base.mul_(base)
    return torch.where(pixels > 0.04045, root(square, 5).mul_(square), pixels * (1 / 12.92))
