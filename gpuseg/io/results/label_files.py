"""Label arrays to the bytes of label files and back. docs/formats.md specifies them. Nothing here needs torch."""

import zipfile
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import BinaryIO

import numpy as np
import tifffile
from numpy.lib import format as npy

from gpuseg.io.files import SOFTWARE, FilePath, check_size, is_tiff, open_header, reading
from gpuseg.io.images import nifti
from gpuseg.io.images.encode import encode_png
from gpuseg.io.images.npy import read_header
from gpuseg.io.images.tiff import check_whole, first_series
from gpuseg.io.images.tiff_stack import check_no_page_is_lost

PNG_MASKED = 65535  # -1 in 16 bits
NPZ_SIGNATURE, NPZ_ARRAY = b"PK\3\4", "labels.npy"


def fits_png(labels: np.ndarray) -> bool:
    return labels.ndim == 2 and int(labels.min()) >= -1 and int(labels.max()) < PNG_MASKED


def as_png(labels: np.ndarray, software: str) -> bytes:
    return encode_png(labels.astype(np.uint16), software, flat=True)


def as_npz(labels: np.ndarray) -> bytes:
    """Encode labels from -1 upwards as `np.savez_compressed` would, at a level that takes a third of the time."""
    file = BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as npz, npz.open(NPZ_ARRAY, "w") as entry:
        npy.write_array(entry, labels.astype(np.int16 if labels.max() < 2**15 else np.int32, order="C"))
    return file.getvalue()


def read_label_array(path: FilePath, content: bytes | None = None) -> np.ndarray:
    """Read the label file at `path`, or its `content`, as int64."""
    with reading(path, content) as file:
        if file.peek(len(NPZ_SIGNATURE)).startswith(NPZ_SIGNATURE):
            return _as_int64(_read_npz(file))
        if nifti.is_nifti(file):
            return _as_int64(_read_nifti(file))
        return _as_int64(_read_tiff(file)) if is_tiff(file) else _read_png(file)


def is_whole(path: Path) -> bool:
    """Tell whether a label TIFF or NIfTI file has all its data. Only the latter has to be decoded for that."""
    try:
        with reading(path) as file:
            if is_tiff(file):
                with tifffile.TiffFile(file) as tiff:
                    _whole_series(tiff)
            else:
                _read_nifti(file)
    except ValueError:
        return False
    return True


def _read_png(file: BinaryIO) -> np.ndarray:
    header = open_header(file)
    if header.format != "PNG" or len(header.getbands()) != 1:
        raise ValueError(
            f"it is a {header.format} picture in mode {header.mode}, "
            "and labels are a grey or palette PNG, or an integer TIFF"
        )
    stretch = {"L;2": 85, "L;4": 17}.get(str(header.tile[0].args), 1)  # Pillow spreads these over 0-255
    header.verify()  # the checksums, which decoding skips
    labels = np.asarray(open_header(file)).astype(np.int64) // stretch
    labels[labels == PNG_MASKED] = -1
    return labels


def _read_npz(file: BinaryIO) -> np.ndarray:
    with zipfile.ZipFile(file) as npz:
        if NPZ_ARRAY not in npz.namelist():
            raise ValueError('it is an archive with no array named "labels"')
        with npz.open(NPZ_ARRAY) as entry:
            shape, dtype = read_header(entry)
            if dtype.kind not in "biu":
                raise ValueError(f"it holds {dtype}, and labels are integers")
            check_size(shape)
            entry.seek(0)
            return npy.read_array(entry, allow_pickle=False)


def _read_tiff(file: BinaryIO) -> np.ndarray:
    with tifffile.TiffFile(file) as tiff:
        series = _whole_series(tiff)
        is_our_volume = (
            series.kind in ("imagej", "ome") and series.ndim == 3 and series.keyframe.software.startswith(SOFTWARE)
        )
        return series.asarray()[None] if is_our_volume else series.asarray()  # those formats have no batch axis


def _read_nifti(file: BufferedReader) -> np.ndarray:
    values = nifti.decode(file, None).pixels
    if values.shape[-1] != 1 or (values.dtype.kind == "f" and (values != values.round()).any()):  # masks come as floats
        raise ValueError(
            f"it has {values.shape[-1]} band(s) of {values.dtype}, and labels are one band of whole numbers"
        )
    return values[None, ..., 0] if values.ndim == 4 else values[..., 0]


def _as_int64(labels: np.ndarray) -> np.ndarray:
    if int(labels.max()) >= 2**63:
        raise ValueError(f"it holds the label {labels.max():,}, which does not fit in int64")
    return labels.astype(np.int64, order="C")


def _whole_series(tiff: tifffile.TiffFile) -> tifffile.TiffPageSeries:
    series = first_series(tiff)
    if series.keyframe.samplesperpixel != 1 or series.dtype.kind not in "biu":
        raise ValueError(
            f"it has {series.keyframe.samplesperpixel} band(s) of {series.dtype}, and labels are one band of integers"
        )
    check_size(series.shape)
    if tiff.is_imagej or tiff.is_ome:
        check_no_page_is_lost(tiff, series)
    for page in series:
        check_whole(page)
    if tiff.shaped_metadata and tuple(tiff.shaped_metadata[0]["shape"]) != series.shape:
        raise ValueError("some of its pages are missing, so it is truncated or damaged")
    return series
