"""Where a file's pixels lie, on the Earth or under a microscope, and label TIFFs that lie in the same place."""

import math
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any, NamedTuple, Protocol
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import TiffPage, TiffPageSeries

GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)  # scale, tie points, matrix, three of keys, RPC
LOCATING_TAGS = (33922, 34264, 50844)
GDAL_NODATA, ASCII = 42113, 2
MODEL_TYPE, RASTER_TYPE, LINEAR_UNITS = 1024, 1025, 3076  # GeoTIFF's keys
GEOGRAPHIC = PIXEL_IS_POINT = 2
MAP_UNITS = {9001: "m", 9002: "ft", 9003: "ft", 9036: "km"}
NOT_LENGTHS = (None, "", "pixel", "pixels", "inch")  # ImageJ gives a picture with dpi the unit "inch"
METRES = {"m": 1, "cm": 1e-2, "mm": 1e-3, "nm": 1e-9, "pm": 1e-12, "Å": 1e-10}
METRES |= dict.fromkeys(("µm", "μm", "um", "micron", "microns", "\\u00B5m"), 1e-6)


class Coordinates(NamedTuple):
    affine: np.ndarray  # from a pixel's (x, y, [z,] 1) to where its centre is, and 1
    unit: str


def scaled_by(sides: Sequence[float], unit: str) -> Coordinates:
    """Return the coordinates of pixels whose sides are ([D,] H, W)."""
    return Coordinates(np.diag([*map(float, sides[::-1]), 1]), unit)


class Place(Protocol):
    @property
    def ending(self) -> str:
        """Of a label file's name."""

    def coordinates(self, dims: int) -> Coordinates | None:
        """Return what is known of where a picture's or a volume's pixels are."""

    def encode(self, labels: np.ndarray, software: str) -> bytes:
        """Return the file for (H, W) or (1, D, H, W) labels."""


def encode_tiff(labels: np.ndarray, software: str, **options: Any) -> bytes:
    file, samples = BytesIO(), labels.astype(np.int32, copy=False)
    tifffile.imwrite(file, samples, photometric="minisblack", compression="zlib", software=software, **options)
    return file.getvalue()


class Georeference(NamedTuple):
    tags: list[tuple]
    ending: str = ".tif"

    def coordinates(self, dims: int) -> Coordinates | None:
        tags = {tag[0]: tag[3] for tag in self.tags}
        keys = {key: value for key, _, _, value in np.reshape(tags.get(34735, ()), (-1, 4))[1:].tolist()}
        if dims == 2 and 34264 in tags:
            affine = np.reshape(tags[34264], (4, 4))[np.ix_([0, 1, 3], [0, 1, 3])]
        elif dims == 2 and 33550 in tags and 33922 in tags:
            (width, height), (column, row, _, x, y) = tags[33550][:2], tags[33922][:5]
            affine = np.array([[width, 0, x - column * width], [0, -height, y + row * height], [0, 0, 1]])
        else:
            return None
        if keys.get(RASTER_TYPE) != PIXEL_IS_POINT:
            affine[:, 2] += affine[:, :2].sum(1) / 2
        is_geographic = keys.get(MODEL_TYPE) == GEOGRAPHIC
        return Coordinates(affine, "degree" if is_geographic else MAP_UNITS.get(keys.get(LINEAR_UNITS, 0), ""))

    def meets(self, other: "Georeference") -> bool:
        """Tell whether both put their pixels at the same coordinates."""
        ours, theirs = ({tag[0]: tag[3] for tag in one.tags if tag[0] in GEO_TAGS[:3]} for one in (self, other))
        return all(
            len(ours[code]) == len(theirs[code]) and np.allclose(ours[code], theirs[code], rtol=1e-6, atol=1e-9)
            for code in ours.keys() & theirs.keys()
        )

    def encode(self, labels: np.ndarray, software: str) -> bytes:
        return encode_tiff(labels, software, extratags=[*self.tags, (GDAL_NODATA, "s", 0, "-1", True)])


class Calibration(NamedTuple):
    """An ImageJ or OME file's voxel size, as that file states it."""

    kind: str  # "imagej" or "ome"
    depth_axis: str  # "Z", or "T" where time is taken for the depth
    extents: dict[str, tuple[float, str | None]]  # with their units, by axis; some may be missing
    ending: str = ".tif"

    def spacing(self, axes: str = "ZYX") -> tuple[float, ...] | None:
        """Return a pixel's sides in the unit of its width, if the file gives them all."""
        if ("Z" in axes and self.depth_axis != "Z") or not self.extents.keys() >= set(axes):
            return None
        metres = METRES.get(self.extents["X"][1] or "", math.nan)
        ratios = [METRES.get(self.extents[axis][1] or "", math.nan) / metres for axis in axes]
        return tuple(
            self.extents[axis][0] * (1 if math.isnan(by) else by) for axis, by in zip(axes, ratios, strict=True)
        )

    def coordinates(self, dims: int) -> Coordinates | None:
        sides = self.spacing("ZYX"[-dims:])
        return scaled_by(sides, (self.extents["X"][1] or "").replace("\\u00B5", "µ")) if sides else None

    def transposed(self) -> "Calibration":
        return self._replace(extents={{"X": "Y", "Y": "X"}.get(axis, axis): one for axis, one in self.extents.items()})

    def encode(self, labels: np.ndarray, software: str) -> bytes:
        labels = labels[0] if labels.ndim == 4 else labels
        axes = (self.depth_axis + "YX")[-labels.ndim :]
        if self.kind == "ome":
            fields: dict[str, object] = {"axes": axes}
            for axis, (extent, unit) in self.extents.items():
                fields |= {f"PhysicalSize{axis}": extent, f"PhysicalSize{axis}Unit": unit}
            return encode_tiff(labels, software, ome=True, metadata=fields)
        (x, unit), (y, y_unit), (z, z_unit) = (self.extents.get(axis, (1, None)) for axis in "XYZ")
        fields = {"unit": unit, "yunit": y_unit != unit and y_unit, "zunit": z_unit != unit and z_unit}
        fields = {name: value for name, value in (fields | {"spacing": "Z" in self.extents and z}).items() if value}
        # tifffile's own ImageJ mode takes no int32, which ImageJ opens.
        description = tifffile.imagej_description(labels.shape, axes=axes, **fields)  # type: ignore[arg-type]
        resolution = {"resolution": (1 / x, 1 / y), "resolutionunit": "NONE"}
        return encode_tiff(labels, software, description=description.encode(), metadata=None, **resolution)


def georeference_of(page: TiffPage) -> Georeference | None:
    if not any(code in page.tags for code in LOCATING_TAGS):
        return None
    tags = [tag for code in GEO_TAGS if (tag := page.tags.get(code)) is not None]
    # Text goes as its bytes, since the keys point into it.
    return Georeference(
        [(one.code, one.dtype, one.count, one.astuple()[3] if one.dtype == ASCII else one.value, True) for one in tags]
    )


def nodata_of(page: TiffPage) -> float | None:
    with suppress(TypeError, ValueError):
        return float(page.tags.valueof(GDAL_NODATA).replace(",", ".")) if GDAL_NODATA in page.tags else None
    return None


def calibration_of(series: TiffPageSeries, depth_axis: str) -> Calibration | None:
    """Return what an ImageJ or OME file says of its axes. A picture without a pixel size has nothing to keep."""
    if series.kind not in ("imagej", "ome") and not {"spacing", "unit"} & _fields(series).keys():
        return None
    extents = {}
    with suppress(ValueError, TypeError, ArithmeticError, ElementTree.ParseError):  # the picture is still there
        found = _ome_extents(series) if series.kind == "ome" else _imagej_extents(series)
        extents = {axis: one for axis, one in found.items() if 0 < one[0] < math.inf}
    if not depth_axis and "X" not in extents:
        return None
    return Calibration("ome" if series.kind == "ome" else "imagej", depth_axis if depth_axis == "T" else "Z", extents)


def _ome_extents(series: TiffPageSeries) -> dict[str, tuple[float, str | None]]:
    pixels = ElementTree.fromstring(series.keyframe.parent.ome_metadata or "").find(".//{*}Pixels")
    fields = {} if pixels is None else pixels.attrib
    return {
        axis: (float(fields[f"PhysicalSize{axis}"]), fields.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "ZYX"
        if f"PhysicalSize{axis}" in fields
    }


def _fields(series: TiffPageSeries) -> dict[str, Any]:
    """ImageJ's fields, which scripts also give to tifffile's own description."""
    tiff = series.keyframe.parent
    return (tiff.shaped_metadata or [{}])[0] if series.kind == "shaped" else tiff.imagej_metadata or {}


def _imagej_extents(series: TiffPageSeries) -> dict[str, tuple[float, str | None]]:
    fields = _fields(series)
    if (unit := fields.get("unit")) in NOT_LENGTHS and "spacing" not in fields:
        return {}
    (x_count, x_length), (y_count, y_length) = (series.keyframe.tags.valueof(code, (1, 1)) for code in (282, 283))
    return {
        "Z": (abs(float(fields.get("spacing", 1))), fields.get("zunit", unit)),  # ImageJ leaves out a spacing of 1
        "Y": (y_length / y_count, fields.get("yunit", unit)),
        "X": (x_length / x_count, unit),
    }
