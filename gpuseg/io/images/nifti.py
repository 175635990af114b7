"""NIfTI files, through nibabel. Their axes (i, j, k) are our (W, H, D), and nothing is turned."""

import gzip
import math
from importlib import import_module
from io import BufferedReader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpuseg.io.files import reading
from gpuseg.io.images.places import Coordinates
from gpuseg.io.images.raster import Raster, check_samples

GZIP_SIGNATURE = b"\x1f\x8b"
MAGIC = {"Nifti1Image": (344, b"n+1\0"), "Nifti2Image": (4, b"n+2\0")}
HEADER_BYTES = 348
# What says where the voxels are. The rest of a header describes the source's values.
GRID_FIELDS = "pixdim xyzt_units qform_code sform_code quatern_b quatern_c quatern_d qoffset_x qoffset_y qoffset_z"
GRID_FIELDS += " srow_x srow_y srow_z"


def medical_library(name: str, what: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError:
        raise ValueError(f"it is {what}, which needs {name}; install it with pip install 'gpuseg[medical]'") from None


class VoxelGrid(NamedTuple):
    header: Any
    ending: str = ".nii.gz"

    def coordinates(self, dims: int) -> Coordinates:
        affine = self.header.get_best_affine()
        unit = {1: "m", 3: "µm"}.get(int(self.header["xyzt_units"]) % 8, "mm")  # as viewers take an unstated one
        return Coordinates(affine if dims == 3 else affine[:, [0, 1, 3]], unit)

    def encode(self, labels: np.ndarray, software: str) -> bytes:
        nibabel = import_module("nibabel")
        kind = nibabel.Nifti2Image if isinstance(self.header, nibabel.Nifti2Header) else nibabel.Nifti1Image
        header = kind.header_class()
        header.set_data_dtype(np.int32)
        header.set_intent("label")
        header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", software.encode()))
        image = kind(labels.T.reshape(self.header.get_data_shape()[:3]).astype(np.int32, copy=False), None, header)
        for field in GRID_FIELDS.split():
            image.header[field] = self.header[field]
        return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)


def on_grid(values: np.ndarray, own: object, target: object) -> np.ndarray:
    """Return (D, H, W) values that lie on their `own` grid as they lie on `target`, if both are NIfTI grids.

    Programs store one volume with its axes in different orders and directions. The identity says nothing of that.
    """
    if not (isinstance(own, VoxelGrid) and isinstance(target, VoxelGrid) and values.ndim == 3):
        return values
    ours, theirs = own.header.get_best_affine(), target.header.get_best_affine()
    is_stated = [one.header["sform_code"] or one.header["qform_code"] for one in (own, target)]
    if not all(is_stated) or any(np.array_equal(affine, np.eye(4)) for affine in (ours, theirs)):
        return values
    axes = import_module("nibabel").orientations
    turn = axes.ornt_transform(axes.io_orientation(ours), axes.io_orientation(theirs))
    tolerance = 0.1 * np.linalg.norm(theirs[:3, :3], axis=0).min()
    if not np.allclose(ours @ axes.inv_ornt_aff(turn, values.shape[::-1]), theirs, rtol=0, atol=tolerance):
        raise ValueError("it lies on another grid; resample it")
    return axes.apply_orientation(values.T, turn).T


def grid_in(path: Path) -> VoxelGrid | None:
    with reading(path) as file:
        return VoxelGrid(_open(file)[0].header) if is_nifti(file) else None


def grid_of(size: tuple[int, ...], affine: np.ndarray) -> VoxelGrid:
    """Return the grid of a (D, H, W) volume whose `affine` leads from (x, y, z) to RAS millimetres."""
    header = medical_library("nibabel", "a DICOM volume").Nifti1Header()
    header.set_data_shape(size[::-1])
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header.set_xyzt_units("mm")
    return VoxelGrid(header)


def is_nifti(file: BufferedReader) -> bool:
    """No other format that is read comes in gzip."""
    start = file.peek(HEADER_BYTES)
    return start.startswith(GZIP_SIGNATURE) or _kind(start) is not None


def decode(file: BufferedReader, volume: bool | None) -> Raster:
    image, stream = _open(file)
    width, height, depth, times = [*image.shape, 1, 1, 1][:4]
    dtype, channels = image.get_data_dtype(), math.prod(image.shape[4:])
    if colors := dtype.names:
        dtype, channels = np.dtype(np.uint8), len(colors)
    check_samples((depth, height, width), channels, dtype)
    stored = image.dataobj[:, :, :, :1] if times > 1 else np.asanyarray(image.dataobj)
    while stream.read(2**24):  # to the end, where gzip has its checksum
        pass
    if colors:
        stored = np.stack([stored[name] for name in colors[:3]], axis=-1)
    elif stored.dtype.kind == "f" and dtype.kind != "f":  # scaled integers
        stored = stored.astype(np.float32)
    pixels = stored.reshape(width, height, depth, -1, order="F").transpose(2, 1, 0, 3)
    grid = VoxelGrid(image.header)
    if not (depth > 1 if volume is None else volume):
        return Raster(pixels[0], None, None, depth * times > 1, place=grid, is_plain=False)
    zooms = [abs(float(zoom)) for zoom in (*image.header.get_zooms(), 1)[:3]]
    spacing = tuple(zooms[::-1]) if all(0 < zoom < math.inf for zoom in zooms) else None
    return Raster(pixels, None, None, times > 1, spacing=spacing, place=grid, is_plain=False)


def software_in(file: BufferedReader) -> str:
    comments = [one.get_content() for one in _open(file)[0].header.extensions if one.get_code() == 6]
    return comments[0].decode("latin-1") if comments else ""


def _kind(start: bytes) -> str | None:
    return next((kind for kind, (offset, magic) in MAGIC.items() if start[offset:].startswith(magic)), None)


def _open(file: BufferedReader) -> tuple[Any, Any]:
    stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_SIGNATURE) else file
    if (kind := _kind(stream.read(HEADER_BYTES))) is None:
        raise ValueError("it is compressed with gzip, and is no NIfTI file; decompress it")
    stream.seek(0)
    nibabel = medical_library("nibabel", "a NIfTI file")
    holder = nibabel.FileHolder(fileobj=stream)
    return getattr(nibabel, kind).from_file_map({"image": holder}, mmap=False), stream
