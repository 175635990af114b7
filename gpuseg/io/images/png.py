"""Decodes PNG with libpng, since Pillow holds colour in 8 bits."""

import logging
from contextlib import suppress
from contextvars import ContextVar
from io import BytesIO

from imagecodecs import png_decode
from PIL.PngImagePlugin import PngStream

from gpuseg.io.files import check_size
from gpuseg.io.images.exif import orientation_in
from gpuseg.io.images.raster import Raster, split_alpha

SIGNATURE_BYTES, CHUNK_HEAD_BYTES, CHECKSUM_BYTES = 8, 8, 4

# libpng remarks on valid files, such as every interlaced one. Only its remarks on our calls are dropped.
_in_libpng = ContextVar("gpuseg_in_libpng", default=False)
logging.getLogger("imagecodecs").addFilter(lambda record: not _in_libpng.get())


def decode(data: bytes) -> Raster:
    header, bare = _split(data)
    check_size(header.im_size)
    token = _in_libpng.set(True)
    try:
        pixels = png_decode(bare)
    finally:
        _in_libpng.reset(token)
    frames = (header.im_n_frames or 1) + (header.im_n_frames is not None and "bbox" not in header.im_info)
    return Raster(*split_alpha(pixels), orientation_in(header.im_info), frames > 1)


def _split(data: bytes) -> tuple[PngStream, bytes]:
    """Return what Pillow can read of the chunks before the pixels, and the file without that metadata."""
    file = BytesIO(data)
    header, kept = PngStream(file), [file.read(SIGNATURE_BYTES)]
    while file.tell() + CHUNK_HEAD_BYTES <= len(data):
        kind, start, length = header.read()
        if kind == b"CgBI":
            raise ValueError(
                "it is Apple's CgBI variant of PNG; convert it with: pngcrush -revert-iphone-optimizations"
            )
        if kind == b"IDAT":
            return header, b"".join([*kept, memoryview(data)[start - CHUNK_HEAD_BYTES :]])
        with suppress(Exception):  # libpng judges the chunks that matter
            header.call(kind, start, length)
        end = file.seek(start + length + CHECKSUM_BYTES)
        if kind[:1].isupper() or kind == b"tRNS":
            kept.append(data[start - CHUNK_HEAD_BYTES : end])
    raise ValueError("the file is truncated")
