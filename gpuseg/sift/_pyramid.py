"""Gaussian and difference-of-Gaussian pyramids."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.batch import Batch, Tensors
from gpuseg._core.chunks import Chunk
from gpuseg._core.memory import check_fits
from gpuseg._core.parameters import check_integer, check_number
from gpuseg._core.precision import full_precision
from gpuseg.features._color import gray
from gpuseg.ops.blur import gaussian_blur
from gpuseg.ops.constants import table
from gpuseg.ops.pyramid import double
from gpuseg.sift._octaves import BORDER, Octave

CAMERA_SIGMA = 0.5  # the blur that an image is taken to have, in its own pixels
LEAST_COVER = 0.25  # the share of a Gaussian that must fall inside the mask for its sample to be known


class Pyramid(NamedTuple):
    """Sample (x, y) of octave o lies at (x, y) 2^(o-1) in the image. Its level l has the scale σ 2^(o-1 + l/layers)."""

    octaves: tuple[Tensor, ...]  # each ([B,] levels, h, w) float32; the first is twice the image's size
    sigma: float
    octave_layers: int


@full_precision
def gaussian_pyramid(
    images: Tensor, *, mask: Tensor | None = None, octave_layers: int = 3, sigma: float = 1.6
) -> Pyramid:
    """Blur the grey of an image or a batch to `octave_layers` + 3 levels in each octave (Lowe 2004, section 3).

    The first octave doubles the image, with pixel i at 2i. With a `mask` each level is G * (mask image) / G * mask,
    and NaN where less than a quarter of G falls inside the mask.

    >>> pyramid = gaussian_pyramid(torch.zeros(3, 24, 32))
    >>> [tuple(octave.shape) for octave in pyramid.octaves]
    [(6, 48, 64), (6, 24, 32), (6, 12, 16), (6, 6, 8)]
    """
    layers, sigma = check_scales(octave_layers, sigma)
    if isinstance(images, list | tuple):
        raise TypeError("images must be a tensor, got a list; stack it, or use sift.extract, which takes mixed sizes")
    check_images(images, mask)
    single = images.ndim < 4
    images = images[(None,) * (4 - images.ndim)]
    needed = images[:, 0].numel() * bytes_per_pixel(layers)
    check_fits(f"the pyramid of {tuple(images.shape)} images", needed, images.device, "pass fewer or smaller images")
    chunk = Chunk(images, mask[None] if single and mask is not None else mask, None, None, range(len(images)))
    octaves = gaussian_octaves(chunk, layers, sigma)
    return Pyramid(tuple(octave.levels[0] if single else octave.levels for octave in octaves), sigma, layers)


@full_precision
def dog_pyramid(pyramid: Pyramid) -> Pyramid:
    """Subtract each level of a Gaussian pyramid from the next. A difference has the scale of its finer level.

    >>> dog_pyramid(gaussian_pyramid(torch.zeros(24, 32))).octaves[0].shape
    torch.Size([5, 48, 64])
    """
    octaves_of(pyramid, differences=False)
    return pyramid._replace(octaves=tuple(octave.diff(dim=-3) for octave in pyramid.octaves))


def check_scales(octave_layers: int, sigma: float) -> tuple[int, float]:
    layers = check_integer("octave_layers", octave_layers, minimum=1, maximum=16)
    return layers, check_number("sigma", sigma, minimum=0.5, maximum=8)


def check_images(images: Tensors, mask: Tensors | None) -> Batch:
    batch = Batch(images=images, mask=mask)
    if batch.spatial_dims != 2:
        raise ValueError("images must be 2-D for SIFT, got volumes; pass their slices as a (B, C, H, W) batch")
    return batch


def bytes_per_pixel(layers: int) -> int:
    """The whole Gaussian pyramid, and the first octave's differences or the blur's temporaries."""
    return 22 * (layers + 3) + 16 * max(layers + 2, 8)


def octaves_of(pyramid: Pyramid, *, differences: bool) -> list[Octave]:
    """Check a caller's pyramid, and return its octaves with a batch axis."""
    name, maker = ("dog", "sift.dog_pyramid") if differences else ("pyramid", "sift.gaussian_pyramid")
    if not isinstance(pyramid, Pyramid):
        raise TypeError(f"{name} must be the Pyramid that {maker} returns, got {type(pyramid).__name__}")
    count, expected = pyramid.octaves[0].shape[-3], pyramid.octave_layers + 3 - differences
    if count != expected:
        raise ValueError(f"{name} must have {expected} levels in an octave, as {maker} gives, got {count}")
    octaves = []
    for index, levels in enumerate(pyramid.octaves):
        levels = (levels[None] if levels.ndim == 3 else levels).detach().float().contiguous()
        octaves.append(Octave(levels, _sizes(levels, None), 2.0 ** (index - 1), pyramid.sigma, pyramid.octave_layers))
    return octaves


def gaussian_octaves(chunk: Chunk, layers: int, sigma: float, count: int | None = None) -> list[Octave]:
    """Return `count` octaves of a chunk: by default all that are large enough to hold a keypoint, and one more.

    Refinement can carry a keypoint's scale into that one, which must be there whatever else shares the chunk.
    """
    if count is None:
        count = (2 * min(chunk.size) // (2 * BORDER + 1)).bit_length() + 1
    planes = _levels(gray(chunk), chunk.extent, layers, sigma)
    mask = _own_mask(chunk)
    covers = None if mask is None else _levels(mask[:, None].float(), chunk.extent, layers, sigma)

    octaves = []
    for index in range(count):
        for layer in range(layers + 3):
            plane, extent = next(planes)
            if layer == 0:
                levels = plane.new_empty(len(plane), layers + 3, *plane.shape[1:])
            levels[:, layer] = plane
            if covers is not None:
                plane, _ = next(covers)
                levels[:, layer].div_(plane).masked_fill_(plane < LEAST_COVER, torch.nan)
        octaves.append(Octave(levels, _sizes(levels, extent), 2.0 ** (index - 1), sigma, layers))
    return octaves


def _levels(plane: Tensor, extent: Tensor | None, layers: int, sigma: float) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Yield the (B, h, w) levels of (B, 1, H, W) pixels, octave after octave, each with its items' own sizes."""
    plane, extent = double(plane, extent), None if extent is None else 2 * extent
    added = math.sqrt(max(sigma**2 - (2 * CAMERA_SIGMA) ** 2, 0.01))
    plane = gaussian_blur(plane, (added, added), extent=extent)
    while True:
        yield plane[:, 0], extent
        for layer in range(1, layers + 3):
            added = sigma * math.sqrt(4 ** (layer / layers) - 4 ** ((layer - 1) / layers))
            plane = gaussian_blur(plane, (added, added), extent=extent)
            if layer == layers:  # twice the first level's σ
                height, width = plane.shape[2:]
                halved = plane[..., : max(height - 1, 1) : 2, : max(width - 1, 1) : 2].contiguous()
            yield plane[:, 0], extent
        plane, extent = halved, None if extent is None else (extent // 2).clamp_(min=1)


def _own_mask(chunk: Chunk) -> Tensor | None:
    """Return the chunk's mask, unless it hides nothing but the padding."""
    if chunk.mask is None:
        return None
    pixels = chunk.mask.numel() if chunk.extent is None else chunk.extent.prod(1).sum()
    return chunk.mask if chunk.mask.count_nonzero() < pixels else None


def _sizes(levels: Tensor, extent: Tensor | None) -> Tensor:
    if extent is not None:
        return extent.flip(1)
    return table((levels.shape[3], levels.shape[2]), torch.int64, levels.device).expand(len(levels), 2)
