"""Decodes TIFF of any sample type and any number of bands."""

from typing import BinaryIO

import numpy as np
import tifffile
import torch
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFrame, TiffPage, TiffPageSeries

from gpuseg._core.memory import check_fits
from gpuseg.io import _pillow
from gpuseg.io._files import check_size
from gpuseg.io._raster import Raster, stretch

DEVICE_COLORS = (
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.SEPARATED,
)
ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


def decode(file: BinaryIO) -> Raster:
    with tifffile.TiffFile(file) as tiff:
        series = first_series(tiff)
        page = series.keyframe
        check_size((page.imagewidth, page.imagelength))
        decodes_to_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
        if page.photometric not in DEVICE_COLORS and not decodes_to_rgb:  # CIELAB or plain YCbCr
            return _pillow.decode(file)

        band_pages = _band_pages(series)
        check_fits("it", page.nbytes * len(band_pages), torch.device("cpu"), "cut it into tiles")
        colors, alphas = zip(*(_decode_page(series[index], page) for index in band_pages), strict=True)
        more_frames = (
            series.size > page.size * len(band_pages)
            or page.imagedepth > 1
            or any(other.keyframe.subfiletype in (0, 2) for other in tiff.series[1:])  # not a preview or mask
        )
        return Raster(np.concatenate(colors, axis=-1), alphas[0], page.tags.valueof(274), more_frames)


def first_series(tiff: tifffile.TiffFile) -> TiffPageSeries:
    if not tiff.pages:
        raise ValueError("it has no page, so it is truncated or damaged")
    return tiff.series[0]


def check_whole(page: TiffPage | TiffFrame | None) -> TiffPage | TiffFrame:
    """Refuse a page with missing data, which some codecs would fill in without a word."""
    if page is None or not page.dataoffsets:
        raise ValueError("the file is truncated")
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > page.parent.filehandle.size:
        raise ValueError("the file is truncated")
    return page


def _band_pages(series: TiffPageSeries) -> range:
    """Return the pages of the first picture: ImageJ and OME files keep a page for each channel."""
    outer_axes = series.axes[: series.ndim - series.keyframe.ndim]
    if series.axes == "QYX" and series.shape[2] < min(series.shape[:2]):  # a bare array, maybe (H, W, bands)
        raise ValueError(
            f"it holds an array of shape {series.shape} and does not say which axis, if any, is the bands; "
            'save it with photometric="minisblack" and planarconfig="contig" if they are the last'
        )
    if "C" not in outer_axes:
        return range(1)
    axis = outer_axes.index("C")
    step = int(np.prod(series.shape[axis + 1 : len(outer_axes)]))
    return range(0, series.shape[axis] * step, step)


def _decode_page(page: TiffPage | TiffFrame | None, layout: TiffPage) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a page's (H, W, C) colours and (H, W) alpha."""
    planes = check_whole(page).asarray().reshape(layout.shaped)[:, 0]  # (planar C, H, W, interleaved C)
    samples = np.moveaxis(planes, 0, 2).reshape(layout.imagelength, layout.imagewidth, -1)
    bits = layout.bitspersample
    if layout.photometric != PHOTOMETRIC.PALETTE and samples.dtype.kind in "bu" and bits in range(1, 17):
        samples = stretch(samples, 2**bits - 1)

    alpha = None
    first_extra = samples.shape[-1] - len(layout.extrasamples)
    if alphas := [band for band, kind in enumerate(layout.extrasamples, first_extra) if kind in ALPHAS]:
        samples, alpha = np.delete(samples, alphas, axis=-1), samples[..., alphas[0]]
    return _as_light(samples, layout), alpha


def _as_light(samples: np.ndarray, layout: TiffPage) -> np.ndarray:
    """Convert palette indices and amounts of ink to grey or RGB."""
    if layout.photometric == PHOTOMETRIC.PALETTE:
        if (palette := layout.colormap) is None:
            raise ValueError("its palette is missing")
        # The format asks for 16-bit entries, and some programs write 8-bit ones.
        colors = (palette >> 8 if palette.max() > 255 else palette).T.astype(np.uint8)
        return colors[samples[..., 0].astype(np.uint16)]

    if layout.photometric not in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.SEPARATED):
        return samples
    light = 1 - samples if samples.dtype.kind == "f" else ~samples
    if layout.photometric == PHOTOMETRIC.MINISWHITE:
        return light
    if samples.shape[-1] != 4 or samples.dtype not in (np.uint8, np.uint16):
        raise ValueError(f"it has {samples.shape[-1]} inks of {samples.dtype}; save it as RGB or as CMYK")
    white = np.iinfo(samples.dtype).max
    return ((light[..., :3].astype(np.uint32) * light[..., 3:] + white // 2) // white).astype(samples.dtype)
