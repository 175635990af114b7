"""Image files to arrays, whatever their format, with what they say about themselves. Nothing here needs torch."""

from collections.abc import Sequence
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuseg.io.files import FilePath, is_tiff, reading
from gpuseg.io.images import dicom, nifti, npy, pillow, tiff, tiff_stack
from gpuseg.io.images.places import Calibration, Coordinates, Place, scaled_by
from gpuseg.io.images.raster import Raster, holds_data, upright


class Decoded(NamedTuple):
    """The first picture of a file, or its volume. The arrays may have any strides and byte order."""

    pixels: np.ndarray  # (C, [D,] H, W)
    alpha: np.ndarray | None  # ([D,] H, W)
    mask: np.ndarray | None  # ([D,] H, W), False where transparent or without data; None when no pixel is
    notes: tuple[str, ...]  # what the file holds that was left out
    spacing: tuple[float, ...] | None  # a volume's own (D, H, W)
    place: Place | None  # what its labels should carry
    is_plain: bool  # nothing but its first pixels and their transparency had a say
    millimetres: tuple[float, ...] | None

    @property
    def coordinates(self) -> Coordinates | None:
        if self.place:
            return self.place.coordinates(self.pixels.ndim - 1)
        return scaled_by(self.millimetres, "mm") if self.millimetres else None


class Reading(NamedTuple):
    """How to read a file."""

    orient: bool = True
    volume: bool | None = False  # None reads a volume if the file says that it is one
    channels: Sequence[int] | None = None
    nodata: float | None = None  # in place of the file's own


AS_A_PICTURE = Reading()


def decode(
    path: FilePath, content: bytes | None = None, how: Reading = AS_A_PICTURE, slices: Sequence[str] = ()
) -> Decoded:
    """Decode the file at `path`, or its `content`. For a DICOM series, `slices` names all its files."""
    with reading(path, content) as file:
        if slices:
            raster = dicom.decode([Path(path).with_name(name) for name in slices], how.volume)
        else:
            raster = _raster(file, how.volume, how.nodata)
        if raster.pixels.ndim == 3 and (sidecar := sidecar_of(path)):
            band = decode(sidecar).pixels[0] != 0
            raster = raster._replace(valid=band if raster.valid is None else band & raster.valid)
        return _interpreted(raster, how)


def sidecar_of(path: FilePath) -> Path | None:
    """Return the file in which GDAL keeps a TIFF's mask band, if there is one."""
    is_tiff_name = str(path)[-5:].lower().endswith((".tif", ".tiff"))
    return sidecar if is_tiff_name and (sidecar := Path(f"{path}.msk")).is_file() else None


def _raster(file: BufferedReader, volume: bool | None, nodata: float | None) -> Raster:
    if npy.is_npy(file):
        return npy.decode(file, bool(volume))
    if dicom.is_dicom(file):  # before TIFF, as a slide may be both
        return dicom.decode([file], volume)
    if is_tiff(file):
        is_volume = tiff_stack.is_z_stack(file) if volume is None else volume
        return (tiff_stack if is_volume else tiff).decode(file, nodata)
    if nifti.is_nifti(file):
        return nifti.decode(file, volume)
    if volume:
        raise ValueError("it is neither a TIFF nor a .npy, NIfTI or DICOM file, and only those are read as volumes")
    return pillow.decode(file)


def _interpreted(raster: Raster, how: Reading) -> Decoded:
    pixels, alpha, spacing, place = raster.pixels, raster.alpha, raster.spacing, raster.place
    if how.channels is not None:
        if max(how.channels) >= (count := pixels.shape[-1]):
            raise ValueError(f"it has {count} channel(s), counted from 0, so there is no channel {max(how.channels)}")
        pixels = pixels[..., list(how.channels)]
    nodata = raster.nodata if how.nodata is None else how.nodata
    with_data = holds_data(pixels, None if raster.is_converted else nodata)
    masks = [one for one in (raster.valid, with_data) if one is not None and not one.all()]
    is_plain = raster.is_plain and not masks and place is None
    masks += [] if alpha is None or alpha.all() else [alpha != 0]

    def turned(planes: np.ndarray) -> np.ndarray:  # (..., H, W)
        if not how.orient or raster.orientation in (None, 1):
            return planes
        return np.moveaxis(upright(np.moveaxis(planes, (-2, -1), (0, 1)), raster.orientation), (0, 1), (-2, -1))

    if how.orient and raster.orientation in (5, 6, 7, 8) and isinstance(place, Calibration):
        place, spacing = place.transposed(), spacing and (spacing[0], spacing[2], spacing[1])
    several = "volumes" if pixels.ndim == 4 else "frames or pages"
    notes = raster.notes + (f"has several {several}, and only the first was read",) * bool(raster.more_frames)
    mask = turned(np.logical_and.reduce(masks)) if masks else None
    alpha = None if alpha is None else turned(alpha)
    return Decoded(turned(np.moveaxis(pixels, -1, 0)), alpha, mask, notes, spacing, place, is_plain, raster.millimetres)
