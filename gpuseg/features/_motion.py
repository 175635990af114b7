"""Optical flow between frames, and the feature that makes things that move together alike."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from gpuseg._core.batch import Batch, Tensors
from gpuseg._core.chunks import Chunk, crop
from gpuseg._core.inputs import batched_images, check_same_device, check_tensor, scaled_pixels
from gpuseg._core.parameters import check_number
from gpuseg._core.precision import full_precision
from gpuseg.features import _color
from gpuseg.features._lucas_kanade import BYTES_PER_PIXEL, lucas_kanade
from gpuseg.features._maps import FeatureMap
from gpuseg.ops.constants import table

NOISE = 0.01
MOTION_UNITS = 100  # in an image's longest side


@full_precision
def optical_flow(
    images: Tensors, next_images: Tensors, *, mask: Tensors | None = None, noise: float = NOISE
) -> Tensor | list[Tensor]:
    """Estimate where each pixel goes in the next frame: images[y, x] ≈ next_images[y + dy, x + dx].

    This is dense, pyramidal Lucas-Kanade on grey (Lucas and Kanade 1981); see docs/features.md.
    For a clip of (T, C, H, W), pass `frames[:-1], frames[1:]`.

    Args:
        images: (H, W), (C, H, W), (B, C, H, W), or a list of mixed sizes.
        next_images: the frame after each, in the same shape.
        mask: bool, without the channel axis, for both frames. Pixels outside it influence nothing, and come out as 0.
        noise: differences in grey below about this, with 1 as white, are weak evidence of motion.

    Returns:
        float32 ([B,] 2, H, W), or a list: dx and dy in pixels. It carries no gradient.

    >>> image = torch.rand(48, 64, generator=torch.Generator().manual_seed(0))
    >>> optical_flow(image, image.roll((-2, 3), dims=(0, 1)))[:, 24, 32].round()
    tensor([ 3., -2.])
    """
    batch = Batch(images=images, mask=mask)
    noise = check_number("noise", noise, minimum=1e-9, maximum=1e15)
    frames = _check_next_images(next_images, images, batch.spatial_dims)
    return batch.map(partial(_estimate, frames=frames, noise=noise), bytes_per_pixel=BYTES_PER_PIXEL, bytes_per_value=8)


def motion_feature(
    images: Tensors, next_images: Tensors | None, flow: Tensors | None, spacing: Sequence[float]
) -> Callable[[Chunk], Tensor]:
    """Check the one source of motion given, and return what computes it in hundredths of each item's longest side."""
    if (next_images is None) == (flow is None):
        raise ValueError(
            "the feature 'motion' needs either next_images=, the frames that follow, or flow=, "
            f"got {'neither' if flow is None else 'both'}"
        )
    if flow is None:
        frames = _check_next_images(next_images, images, len(spacing))
        return lambda chunk: _rescaled(_estimate(chunk, frames, NOISE), _sizes(chunk), chunk, spacing)
    given = _check_flow(flow, images, len(spacing))

    def fit(chunk: Chunk) -> Tensor:
        maps = [given.maps] if isinstance(given.maps, Tensor) else [given.maps[item] for item in chunk.items]
        grids = table(tuple(one.shape[2:] for one in maps), torch.int64, chunk.images.device)
        return _rescaled(given(chunk), grids, chunk, spacing)

    return fit


def _sizes(chunk: Chunk) -> Tensor:
    return table((chunk.size,), torch.int64, chunk.images.device) if chunk.extent is None else chunk.extent


def _rescaled(flow: Tensor, grids: Tensor, chunk: Chunk, spacing: Sequence[float]) -> Tensor:
    """Convert (B, dims, *size) flow from cells of (B or 1, dims) `grids`, each of which spans its image."""
    sides = _sizes(chunk) * table(tuple(spacing), torch.float64, flow.device)
    factors = (MOTION_UNITS * sides / sides.amax(1, keepdim=True) / grids).flip(1).float()  # x comes first in a flow
    return flow * factors[(..., *[None] * len(spacing))]


def _estimate(chunk: Chunk, frames: Tensor | list[Tensor], noise: float) -> Tensor:
    if isinstance(frames, Tensor):
        following = scaled_pixels(chunk.take(frames), chunk.mask, white=1, name="next_images")
    else:
        following = torch.zeros_like(chunk.images, dtype=torch.float32)
        for row, item in enumerate(chunk.items):  # each has its own size and dtype
            size = frames[item].shape[2:]
            mask = None if chunk.mask is None else crop(chunk.mask[row : row + 1], size)
            pixels = scaled_pixels(frames[item], mask, white=1, name=f"next_images[{item}]")
            crop(following[row : row + 1], size).copy_(pixels)
    return lucas_kanade(_color.gray(chunk), _color.to_gray(following), chunk.mask, noise)


def _check_next_images(value: object, images: Tensors, dims: int) -> Tensor | list[Tensor]:
    """Return the next frames as (B, C, H, W), or one (1, C, H, W) for each item of a list."""
    if dims != 2:
        raise ValueError(
            "images must be 2-D to estimate their flow, got volumes (B, C, D, H, W); "
            "for clips (B, T, C, H, W), pass clips[:, :-1].flatten(0, 1) and clips[:, 1:].flatten(0, 1)"
        )
    if isinstance(images, Tensor):
        return _check_frames(value, images)
    return [_check_frames(*pair, f"[{item}]") for item, pair in enumerate(_paired("next_images", value, images))]


def _check_frames(value: object, images: Tensor, suffix: str = "") -> Tensor:
    name = "next_images" + suffix
    frames = check_tensor(name, value)
    if frames.shape != images.shape:
        raise ValueError(
            f"{name} must have shape {tuple(images.shape)}, as images{suffix} has, got {tuple(frames.shape)}"
        )
    check_same_device(name, frames, "images" + suffix, images)
    return batched_images(name, frames)[0]


def _check_flow(value: object, images: Tensors, dims: int) -> FeatureMap:
    for one, _ in [(value, images)] if isinstance(images, Tensor) else _paired("flow", value, images):
        flow = check_tensor("flow", one)
        if not flow.is_floating_point():
            raise TypeError(
                f"flow must hold floats, in pixels, got {flow.dtype}; decode it and convert it with .float()"
            )
        if flow.ndim <= dims or flow.shape[-1 - dims] != dims:
            remedy = f"; it looks channels-last, so use .movedim(-1, {-1 - dims})" * (flow.shape[-1:] == (dims,))
            raise ValueError(
                f"flow must have the {dims} channels ({', '.join(['dx', 'dy', 'dz'][:dims])}), "
                f"got shape {tuple(flow.shape)}{remedy}"
            )
    return FeatureMap.checked("flow", value, images)


def _paired(name: str, value: object, images: Sequence[Tensor]) -> list[tuple[object, Tensor]]:
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} must be a list, as images is, got {type(value).__name__}")
    if len(value) != len(images):
        raise ValueError(f"{name} must have {len(images)} items, as images has, got {len(value)}")
    return list(zip(value, images, strict=True))
