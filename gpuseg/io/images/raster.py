"""A decoded picture as its file stores it, and the steps that formats share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuseg._core.sizes import check_room, host_bytes
from gpuseg.io.files import check_size
from gpuseg.io.images.places import Place

MAX_SAMPLES = 2**31  # pixels times bands: a Sentinel-2 tile with all 13 bands has three quarters of it
LARGEST_MEASUREMENT = 1e15  # the segmenters' limit


class Raster(NamedTuple):
    pixels: np.ndarray  # (H, W, C), or (D, H, W, C)
    alpha: np.ndarray | None  # (H, W), or (D, H, W)
    orientation: object  # the EXIF tag, which files fill with anything
    more_frames: bool
    valid: np.ndarray | None = None  # shaped as alpha: a mask band
    nodata: float | None = None
    is_converted: bool = False  # its values are not the stored ones, so `valid` has dealt with no-data
    spacing: tuple[float, ...] | None = None  # of a volume
    place: Place | None = None
    millimetres: tuple[float, ...] | None = None  # a pixel's sides, where there is no place to tell them
    notes: tuple[str, ...] = ()
    is_plain: bool = True  # the first pixels in the file, as they are stored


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


def holds_data(pixels: np.ndarray, nodata: float | None) -> np.ndarray | None:
    """Return which of (..., C) pixels are numbers other than `nodata`; None if all must be."""
    found = None
    if pixels.dtype.kind == "f":  # NaN and infinity, and the fill values near the type's limit
        found = (np.abs(pixels) <= min(LARGEST_MEASUREMENT, float(np.finfo(pixels.dtype).max))).all(-1)
    if nodata is not None:
        with np.errstate(over="ignore"):
            is_fill = pixels == (pixels.dtype.type(nodata) if pixels.dtype.kind == "f" else np.float64(nodata))
        # One band at black, or at an 8-bit white, is a colour. One at -9999 spoils the pixel.
        differs = ~is_fill.all(-1) if nodata == 0 or pixels.itemsize == 1 else ~is_fill.any(-1)
        found = differs if found is None else found & differs
    return found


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


def rgb_of_cmyk(inks: np.ndarray) -> np.ndarray:
    """R = (1 - C)(1 - K) and so on, for (..., 4) uint8 or uint16 inks."""
    light, white = ~inks, np.iinfo(inks.dtype).max
    return ((light[..., :3].astype(np.uint32) * light[..., 3:4] + white // 2) // white).astype(inks.dtype)


def upright(array: np.ndarray, orientation: object) -> np.ndarray:
    """Turn and mirror an (H, W, ...) array as its EXIF orientation says."""
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        array = array[:, ::-1]
    if orientation in (3, 4, 7, 8):
        array = array[::-1]
    return array
