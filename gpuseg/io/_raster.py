"""A decoded picture as its file stores it, and the steps that formats share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuseg._core.sizes import check_room, host_bytes
from gpuseg.io._files import check_size

MAX_SAMPLES = 2**31  # pixels times bands: a Sentinel-2 tile with all 13 bands has three quarters of it


class Raster(NamedTuple):
    pixels: np.ndarray  # (H, W, C), or (D, H, W, C)
    alpha: np.ndarray | None  # (H, W), or (D, H, W)
    orientation: object  # the EXIF tag, which files fill with anything
    more_frames: bool


def check_samples(size: Sequence[int], bands: int, dtype: np.dtype) -> None:
    """Refuse, from a header, samples that no tensor holds, and more of them than the limits or the memory allow."""
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise ValueError(f"it holds {dtype}, and pixels are bool, integers, or floats of up to 64 bits")
    check_size(size)
    if (samples := math.prod(size) * bands) > MAX_SAMPLES:
        raise ValueError(
            f"its {bands:,} bands of {' x '.join(map(str, size))} are past the limit of {MAX_SAMPLES:,} samples; "
            "keep fewer bands or cut it into tiles"
        )
    check_room("it", 2 * samples * dtype.itemsize, "cpu", host_bytes(), "cut it into tiles")  # decoded, and reordered


def split_alpha(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Split grey or RGB pixels, with or without alpha, into (H, W, C) colours and (H, W) alpha."""
    pixels = np.atleast_3d(pixels)
    return (pixels[..., :-1], pixels[..., -1]) if pixels.shape[-1] in (2, 4) else (pixels, None)


def stretch(samples: np.ndarray, white: int) -> np.ndarray:
    """Return samples of a declared depth, such as 4 or 12 bits, over the range of uint8 or uint16."""
    dtype, full = (np.uint8, 255) if white <= 255 else (np.uint16, 65535)
    if white != full:
        samples = (samples.astype(np.uint32) * full + white // 2) // white
    return samples.astype(dtype, copy=False)


def unpremultiplied(colors: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return (..., C) colours that were stored multiplied by their (...) alpha as they were before."""
    white = np.iinfo(alpha.dtype).max if alpha.dtype.kind in "iu" else 1
    plain = colors * (np.float32(white) / np.where(alpha > 0, alpha, white))[..., None]
    return (plain if colors.dtype.kind == "f" else plain.round().clip(max=white)).astype(colors.dtype)


def upright(array: np.ndarray, orientation: object) -> np.ndarray:
    """Turn and mirror an (H, W, ...) array as its EXIF orientation says."""
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        array = array[:, ::-1]
    if orientation in (3, 4, 7, 8):
        array = array[::-1]
    return array
