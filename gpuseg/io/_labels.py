"""Label maps to files and back, without loss. docs/formats.md specifies the files."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
import tifffile
import torch
from PIL import Image
from torch import Tensor

from gpuseg._core.inputs import check_integer_tensor
from gpuseg._core.labels import MASKED
from gpuseg.io._files import SOFTWARE, FilePath, check_size, is_tiff, open_header, reading, writing
from gpuseg.io._images import write_png
from gpuseg.io._tiff import check_whole, first_series

PNG_MASKED = 65535


def write_labels(path: FilePath, labels: Tensor, *, software: str = SOFTWARE) -> None:
    """Write one label map atomically, so that `read_labels` returns the same values and shape.

    Args:
        path: a .png holds (H, W) labels from -1 to 65534, as 16-bit grey with 65535 for -1.
            A .tif holds any that fit in int32, and volumes. Missing folders are made.
        labels: (H, W), or a volume as (1, D, H, W) or (D, H, W).
        software: what the header names as the file's maker.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_labels(f"{folder}/cat.png", torch.tensor([[0, 300, -1]]))
    ...     read_labels(f"{folder}/cat.png").tolist()
    [[0, 300, -1]]
    """
    path, labels = Path(path), check_integer_tensor("labels", labels)
    shape = tuple(labels.shape)
    if not labels.numel() or not (len(shape) in (2, 3) or (len(shape) == 4 and shape[0] == 1)):
        raise ValueError(f"labels must be one map, (H, W) or (1, D, H, W), with a pixel in it, got {shape}")
    if path.suffix.lower() not in (".png", ".tif", ".tiff"):
        raise ValueError(f"path must end in .png, .tif or .tiff, got {path}")
    check_size(shape)

    array = labels.cpu().numpy()
    low, high = int(array.min()), int(array.max())
    if low < -(2**31) or high >= 2**31:
        raise ValueError(f"labels must fit in int32, got values from {low:,} to {high:,}; renumber them")
    if path.suffix.lower() != ".png":
        with writing(path) as file:
            tifffile.imwrite(
                file, array.astype(np.int32), photometric="minisblack", compression="zlib", software=software
            )
    elif fits_png(labels):
        write_png(path, Image.fromarray(array.astype(np.uint16, order="C")), software)  # -1 becomes 65535
    else:
        raise ValueError(
            f"a PNG holds (H, W) labels from -1 to {PNG_MASKED - 1:,}, got shape {shape} with values from "
            f"{low:,} to {high:,}; write them to {path.with_suffix('.tif')}"
        )


def read_labels(path: FilePath) -> Tensor:
    """Read a label file as int64, in the shape it was written with, and with -1 where masked.

    Other programs' grey or palette PNG and integer TIFF files are read as the numbers they store.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_labels(f"{folder}/scan.tif", torch.arange(24).view(1, 2, 3, 4))
    ...     read_labels(f"{folder}/scan.tif").shape
    torch.Size([1, 2, 3, 4])
    """
    with reading(path) as file:
        return torch.from_numpy(_read_tiff(file) if is_tiff(file) else _read_png(file))


def fits_png(labels: Tensor) -> bool:
    array = labels.cpu().numpy()
    return array.ndim == 2 and int(array.min()) >= MASKED and int(array.max()) < PNG_MASKED


def is_whole_tiff(path: Path) -> bool:
    """Tell whether a label TIFF has all its data, without decoding any."""
    try:
        with reading(path) as file, tifffile.TiffFile(file) as tiff:
            _whole_series(tiff)
    except ValueError:
        return False
    return True


def software_of(path: Path) -> str:
    """Return what a file's header names as its maker; nothing if it names none or cannot be read."""
    try:
        with reading(path) as file:
            if is_tiff(file):
                with tifffile.TiffFile(file) as tiff:
                    return tiff.pages.first.software
            header = open_header(file).info
            return header.get("Software") or header.get("comment", b"").decode("latin-1")
    except (OSError, ValueError):
        return ""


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
    labels[labels == PNG_MASKED] = MASKED
    return labels


def _read_tiff(file: BinaryIO) -> np.ndarray:
    with tifffile.TiffFile(file) as tiff:
        labels = _whole_series(tiff).asarray()
    if int(labels.max()) >= 2**63:
        raise ValueError(f"it holds the label {labels.max():,}, which does not fit in int64")
    return labels.astype(np.int64)


def _whole_series(tiff: tifffile.TiffFile) -> tifffile.TiffPageSeries:
    series = first_series(tiff)
    if series.keyframe.samplesperpixel != 1 or series.dtype.kind not in "biu":
        raise ValueError(
            f"it has {series.keyframe.samplesperpixel} band(s) of {series.dtype}, and labels are one band of integers"
        )
    check_size(series.shape)
    for page in series:
        check_whole(page)
    if tiff.shaped_metadata and tuple(tiff.shaped_metadata[0]["shape"]) != series.shape:
        raise ValueError("some of its pages are missing, so it is truncated or damaged")
    return series
