"""Decodes TIFF of any sample type and any number of bands."""

import math
from typing import BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFrame, TiffPage, TiffPageSeries

from gpuseg.io import _pillow
from gpuseg.io._raster import Raster, check_samples, stretch, upright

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
        band_pages = _band_pages(series)
        bands = len(band_pages) * page.samplesperpixel * page.imagedepth
        check_samples((page.imagewidth, page.imagelength), bands, series.dtype)
        orientation = page.tags.valueof(274)
        if not has_device_colors(page):
            return _decode_with_pillow(file, orientation)

        colors, alphas = zip(*(decode_page(series, index) for index in band_pages), strict=True)
        more_frames = (
            series.size > page.size * len(band_pages)
            or page.imagedepth > 1
            or any(is_picture(other.keyframe) for other in tiff.series[1:])
        )
        alpha = None if alphas[0] is None else alphas[0][0]
        return Raster(np.concatenate(colors, axis=-1)[0], alpha, orientation, more_frames)


def _decode_with_pillow(file: BinaryIO, orientation: object) -> Raster:
    """Decode CIELAB or plain YCbCr, and undo the turn that Pillow gives every TIFF."""
    pixels, alpha, _, more_frames = _pillow.decode(file)
    back = 8 if orientation == 6 else 6 if orientation == 8 else orientation
    return Raster(upright(pixels, back), None if alpha is None else upright(alpha, back), orientation, more_frames)


def has_device_colors(page: TiffPage) -> bool:
    decodes_to_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    return page.photometric in DEVICE_COLORS or decodes_to_rgb


def is_picture(page: TiffPage) -> bool:
    return not page.is_reduced and not page.is_mask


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


def outer_axes(series: TiffPageSeries) -> tuple[str, tuple[int, ...]]:
    """Return the names and lengths of the axes along which a series is spread over pages."""
    axes, pages = "", series.size // series.keyframe.size
    lengths: list[int] = []
    for axis, length in zip(series.axes, series.shape, strict=True):
        if length > 1 and math.prod(lengths) < pages:
            axes, lengths = axes + axis, [*lengths, length]
    return axes, tuple(lengths)


def axis_pages(series: TiffPageSeries, axis: str) -> range:
    """Return the pages along one axis, from the first page. ImageJ and OME files keep one for each channel."""
    axes, lengths = outer_axes(series)
    if not axis or axis not in axes:
        return range(1)
    inner = lengths[axes.index(axis) :]
    return range(0, math.prod(inner), math.prod(inner[1:]))


def _band_pages(series: TiffPageSeries) -> range:
    if series.axes == "QYX" and series.shape[2] < min(series.shape[:2]):  # a bare array, maybe (H, W, bands)
        raise ValueError(
            f"it holds an array of shape {series.shape} and does not say which axis, if any, is the bands; "
            'read it as a volume or, if they are the last, save it with photometric="minisblack", planarconfig="contig"'
        )
    return axis_pages(series, "C")


def _stored_samples(pages: TiffPageSeries | list[TiffPage], index: int) -> tuple[np.ndarray, TiffPage]:
    if isinstance(pages, TiffPageSeries) and pages.is_truncated:  # ImageJ past 4 GB: one header, then all pages
        layout, tiff = pages.keyframe, pages.keyframe.parent
        start = layout.dataoffsets[0] + index * layout.nbytes
        if start + layout.nbytes > tiff.filehandle.size:
            raise ValueError("the file is truncated")
        return tiff.filehandle.read_array(tiff.byteorder + pages.dtype.char, layout.size, start), layout
    page = check_whole(pages[index])
    assert page.keyframe is not None
    return page.asarray(), page.keyframe


def decode_page(pages: TiffPageSeries | list[TiffPage], index: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a page's (D, H, W, C) colours and (D, H, W) alpha. Few files have pages with a depth above 1."""
    stored, layout = _stored_samples(pages, index)
    planes = stored.reshape(layout.shaped)  # (planar C, D, H, W, interleaved C)
    samples = np.moveaxis(planes, 0, 3).reshape(*layout.shaped[1:4], -1)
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
