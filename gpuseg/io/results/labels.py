"""Label maps to files and back, without loss. docs/formats.md specifies the files."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gpuseg._core.inputs import check_integer_tensor
from gpuseg.io.files import SOFTWARE, FilePath, check_bytes, check_size, write_file
from gpuseg.io.images.places import encode_tiff
from gpuseg.io.results.label_files import PNG_MASKED, as_png, fits_png, read_label_array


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
    path, array = Path(path), _checked(labels)
    if path.suffix.lower() not in (".png", ".tif", ".tiff"):
        raise ValueError(f"path must end in .png, .tif or .tiff, got {path}")
    is_png = path.suffix.lower() == ".png"
    if is_png and not fits_png(array):
        raise ValueError(
            f"a PNG holds (H, W) labels from -1 to {PNG_MASKED - 1:,}, got shape {array.shape} with values from "
            f"{int(array.min()):,} to {int(array.max()):,}; write them to {path.with_suffix('.tif')}"
        )
    write_file(path, (as_png if is_png else encode_tiff)(array, software))


def read_labels(path: FilePath) -> Tensor:
    """Read a label file as int64, in the shape it was written with, and with -1 where masked.

    Other programs' grey or palette PNG, integer TIFF and NIfTI files are read as the numbers they store.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_labels(f"{folder}/scan.tif", torch.arange(24).view(1, 2, 3, 4))
    ...     read_labels(f"{folder}/scan.tif").shape
    torch.Size([1, 2, 3, 4])
    """
    return torch.from_numpy(read_label_array(path))


def encode_labels(labels: Tensor) -> bytes:
    """Return the file that `write_labels` would write for one label map: a PNG if that holds it, or else a TIFF.

    >>> encode_labels(torch.tensor([[0, 300, -1]]))[1:4]
    b'PNG'
    """
    array = _checked(labels)
    return (as_png if fits_png(array) else encode_tiff)(array, SOFTWARE)


def decode_labels(data: bytes) -> Tensor:
    """Decode the bytes of a label file, or of a shard's `segments.npz`, as `read_labels` reads that file.

    >>> decode_labels(encode_labels(torch.tensor([[0, 70000, -1]]))).tolist()
    [[0, 70000, -1]]
    """
    return torch.from_numpy(read_label_array("the labels", check_bytes("data", data)))


def _checked(labels: Tensor) -> np.ndarray:
    labels = check_integer_tensor("labels", labels)
    shape = tuple(labels.shape)
    if not labels.numel() or not (len(shape) in (2, 3) or (len(shape) == 4 and shape[0] == 1)):
        raise ValueError(f"labels must be one map, (H, W) or (1, D, H, W), with a pixel in it, got {shape}")
    check_size(shape)
    array = labels.cpu().numpy()
    low, high = int(array.min()), int(array.max())
    if low < -(2**31) or high >= 2**31:
        raise ValueError(f"labels must fit in int32, got values from {low:,} to {high:,}; renumber them")
    return array
