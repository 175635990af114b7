"""Triton twin of `color.py`."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gpuseg.ops import elementary
from gpuseg.ops.constants import table
from gpuseg.ops.image import color
from gpuseg.ops.launch import gather, kernel, lanes, launch

BITS_OF_ONE = tl.constexpr(elementary.BITS_OF_ONE)
KNEE_CUBED = tl.constexpr(color.LAB_KNEE**3)
SLOPE = tl.constexpr(1 / (3 * color.LAB_KNEE**2))
SHARES = tuple(weight / sum(row) for row in color.XYZ_FROM_RGB for weight in row)


def srgb_to_lab(pixels: Tensor) -> Tensor:
    batch, channels, *size = pixels.shape
    lab, plane = pixels.new_empty(batch, 3, *size, dtype=torch.float32), math.prod(size)
    levels = color.light_of_levels(pixels.device) if pixels.dtype == torch.uint8 else None
    shares = table(SHARES, torch.float32, pixels.device) if channels == 3 else None
    launch(_srgb_to_lab, batch * plane, pixels.contiguous(), levels, shares, lab, plane)
    return lab


@triton.jit
def _root(value: tl.tensor, DEGREE: tl.constexpr) -> tl.tensor:
    bits = value.to(tl.int32, bitcast=True).to(tl.float32) * (1 / DEGREE) + BITS_OF_ONE * (1 - 1 / DEGREE)
    guess = bits.to(tl.int32).to(tl.float32, bitcast=True)
    for _ in tl.static_range(3):
        power = guess * guess
        if DEGREE == 5:
            power *= power
        guess += (tl.div_rn(value, power) - guess) * (1 / DEGREE)
    return guess


@triton.jit
def _light(pixels: tl.tensor, index: tl.tensor, active: tl.tensor, levels: tl.tensor) -> tl.tensor:
    value = gather(pixels, index, active)
    if levels is None:
        base = (tl.maximum(value, 0.0) - 1) * (1 / 1.055) + 1
        square = base * base
        light = tl.where(value > 0.04045, _root(square, 5) * square, value * (1 / 12.92))
    else:
        light = gather(levels, value, active)
    return light


@triton.jit
def _mix(red: tl.tensor, green: tl.tensor, blue: tl.tensor, shares: tl.tensor) -> tl.tensor:
    return (red - green) * tl.load(shares) + (blue - green) * tl.load(shares + 2) + green


@triton.jit
def _curve(light: tl.tensor) -> tl.tensor:
    return tl.where(light > KNEE_CUBED, _root(tl.maximum(light, KNEE_CUBED), 3) - 4 / 29, light * SLOPE)


@kernel
def _srgb_to_lab(
    count: tl.int64,
    pixels: tl.tensor,
    levels: tl.tensor,
    shares: tl.tensor,
    lab: tl.tensor,
    plane: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    pixel, active = lanes(count, BLOCK)
    first = pixel + pixel // plane * plane * 2  # its first channel of three
    if shares is None:
        y = _curve(_light(pixels, pixel, active, levels))
        x, z = y, y
    else:
        red = _light(pixels, first, active, levels)
        green = _light(pixels, first + plane, active, levels)
        blue = _light(pixels, first + plane + plane, active, levels)
        x = _curve(_mix(red, green, blue, shares))
        y = _curve(_mix(red, green, blue, shares + 3))
        z = _curve(_mix(red, green, blue, shares + 6))
    tl.store(lab + first, y * 1.16, mask=active)
    tl.store(lab + first + plane, (x - y) * 5, mask=active)
    tl.store(lab + first + plane + plane, (y - z) * 2, mask=active)
