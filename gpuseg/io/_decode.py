"""Image files to arrays, whatever their format. Nothing here needs torch."""

from io import BufferedReader
from typing import NamedTuple

import numpy as np

from gpuseg.io import _npy, _pillow, _tiff, _tiff_stack
from gpuseg.io._files import FilePath, is_tiff, reading
from gpuseg.io._raster import Raster, upright


class Decoded(NamedTuple):
    """The first picture of a file, or its volume. The arrays may have any strides and byte order."""

    pixels: np.ndarray  # (C, [D,] H, W)
    alpha: np.ndarray | None  # ([D,] H, W)
    notes: tuple[str, ...]  # what the file holds that was left out

    @property
    def mask(self) -> np.ndarray | None:
        """False where fully transparent; None when no pixel is."""
        return None if self.alpha is None or self.alpha.all() else self.alpha != 0


def decode(path: FilePath, content: bytes | None = None, *, orient: bool = True, volume: bool = False) -> Decoded:
    """Decode the file at `path`, or its `content`."""
    with reading(path, content) as file:
        tags_its_bands = is_tiff(file)
        pixels, alpha, orientation, more_frames = _raster(file, volume)

    def turned(planes: np.ndarray) -> np.ndarray:  # (..., H, W)
        if not orient or orientation in (None, 1):
            return planes
        return np.moveaxis(upright(np.moveaxis(planes, (-2, -1), (0, 1)), orientation), (0, 1), (-2, -1))

    several = "volumes" if volume else "frames or pages"
    notes = [f"has several {several}, and only the first was read"] if more_frames else []
    # Some programs tag any fourth band, such as near infrared, as alpha. A cut-out is mostly opaque or clear.
    if tags_its_bands and alpha is not None and ((alpha > 0) & (alpha < alpha.max())).mean() > 0.5:
        notes.append("has a band that is tagged as alpha and was left out; if it is data, tag it as unspecified")
    return Decoded(turned(np.moveaxis(pixels, -1, 0)), None if alpha is None else turned(alpha), tuple(notes))


def _raster(file: BufferedReader, volume: bool) -> Raster:
    if _npy.is_npy(file):
        return _npy.decode(file, volume)
    if is_tiff(file):
        return _tiff_stack.decode(file) if volume else _tiff.decode(file)
    if volume:
        raise ValueError("it is neither a TIFF nor a .npy file, and only those are read as volumes")
    return _pillow.decode(file)
