"""Decodes the pages of a TIFF as the slices of a volume."""

from typing import BinaryIO

import numpy as np
import tifffile
from tifffile import TiffPage, TiffPageSeries

from gpuseg.io.images.raster import Raster, check_samples
from gpuseg.io.images.tiff import (
    axis_pages,
    decode_page,
    described,
    first_series,
    has_device_colors,
    is_picture,
    outer_axes,
)


def is_z_stack(file: BinaryIO) -> bool:
    with tifffile.TiffFile(file) as tiff:
        series = first_series(tiff)
        # tifffile leaves the axes unnamed when pages are missing, and that is for `decode` to refuse.
        is_tagged = dict(zip(series.axes, series.shape, strict=True)).get("Z", 1) > 1
        is_tagged |= (tiff.imagej_metadata or {}).get("slices", 1) != 1
    file.seek(0)
    return is_tagged


def decode(file: BinaryIO, nodata: float | None = None) -> Raster:
    with tifffile.TiffFile(file) as tiff:
        series = first_series(tiff)
        check_no_page_is_lost(tiff, series)
        layout = series.keyframe
        if not has_device_colors(layout):
            raise ValueError("its colours are not grey, RGB, CMYK or a palette; save the stack as one of those")
        order = _page_order(series)  # (D, C)
        is_described = series.is_truncated or series.kind not in ("generic", "uniform", "shaped") or order.shape[1] > 1
        pages: TiffPageSeries | list[TiffPage]
        if is_described or len(tiff.series) == 1:
            pages, more_frames = series, order.size < series.size // layout.size
            more_frames |= any(is_picture(other.keyframe) for other in tiff.series if other is not series)
        else:  # written page by page, which leaves several series
            pages, more_frames = _equal_pages(tiff), False
            order = np.arange(len(pages))[:, None]

        size = (len(order) * layout.imagedepth, layout.imagelength, layout.imagewidth)
        check_samples(size, order.shape[1] * layout.samplesperpixel, series.dtype)
        colors, alphas = zip(*(_decode_slice(pages, indices, nodata) for indices in order.tolist()), strict=True)
        alpha = None if alphas[0] is None else np.concatenate(alphas)
        raster = Raster(np.concatenate(colors), alpha, layout.tags.valueof(274), more_frames)
        return described(raster, series, "T" if "T" in series.axes and "Z" not in series.axes else "Z")


def check_no_page_is_lost(tiff: tifffile.TiffFile, series: TiffPageSeries) -> None:
    """Refuse a file that ends early, of which tifffile would return the pages that are left."""
    ends_properly = True
    if last_link := tiff.pages.next_page_offset:
        tiff.filehandle.seek(last_link)
        ends_properly = tiff.filehandle.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)
    promised = (tiff.imagej_metadata or {}).get("images", 1)
    if not ends_properly or (promised > len(tiff.pages) and series.kind != "imagej" and not series.is_truncated):
        raise ValueError("some of its pages are missing, so it is truncated or damaged")


def _page_order(series: TiffPageSeries) -> np.ndarray:
    """Return the page of each slice and channel as (D, C). Beside a Z axis, others, such as time, stay at 0."""
    axes, lengths = outer_axes(series)
    stacked = axes.replace("C", "")
    if len(stacked) > 1 and "Z" not in stacked:
        raise ValueError(
            f"it holds an array of shape {series.shape} and does not say which axis is the depth; "
            'save it with metadata={"axes": "ZCYX"}, or the order that it has'
        )
    if axes == "C":
        raise ValueError(
            f"its {lengths[0]} pages are tagged as channels, so it has no depth; "
            'if they are slices, save it with metadata={"axes": "ZYX"}'
        )
    depth, channels = (axis_pages(series, axis) for axis in ("Z" if "Z" in axes else stacked, "C"))
    layout = series.keyframe
    check_samples((len(depth), layout.imagelength, layout.imagewidth), len(channels), series.dtype)
    return np.add.outer(depth, channels)


def _equal_pages(tiff: tifffile.TiffFile) -> list[TiffPage]:
    pages = [page for page in (one.aspage() for one in tiff.pages) if is_picture(page)]
    for number, page in enumerate(pages, start=1):
        if _describe(page) != _describe(pages[0]):
            raise ValueError(
                f"page 1 is {_describe(pages[0])} and page {number} is {_describe(page)}; "
                "the slices of a volume have one size and type"
            )
    return pages


def _describe(page: TiffPage) -> str:
    return f"{page.imagewidth} x {page.imagelength} with {page.samplesperpixel} band(s) of {page.dtype}"


def _decode_slice(
    pages: TiffPageSeries | list[TiffPage], indices: list[int], nodata: float | None
) -> tuple[np.ndarray, np.ndarray | None]:
    colors, alphas = zip(*(decode_page(pages, index, nodata) for index in indices), strict=True)
    return np.concatenate(colors, axis=-1), alphas[0]
