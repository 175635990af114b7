"""Decodes the formats whose headers Pillow reads. Pillow holds colour in 8 bits, so two bypass it."""

import logging
import re
import struct
from contextvars import ContextVar
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile

from gpuseg.io._files import open_header
from gpuseg.io._raster import Raster, split_alpha, stretch

JPEG_END = b"\xff\xd9"

# libpng remarks on valid files, such as every interlaced one. Only its remarks on our calls are dropped.
_in_libpng = ContextVar("gpuseg_in_libpng", default=False)
logging.getLogger("imagecodecs").addFilter(lambda record: not _in_libpng.get())


def decode(file: BinaryIO) -> Raster:
    image = open_header(file)
    if image.format == "PNG":
        pixels = _decode_png(file)
    elif image.format in ("JPEG", "MPO") and image.mode in ("L", "RGB") and (data := _whole(file)).endswith(JPEG_END):
        pixels = imagecodecs.jpeg8_decode(data)  # Pillow's pixels in two thirds of the time, but blind to truncation
    elif image.format == "PPM" and image.tile[0].codec_name != "raw" and image.mode != "1":
        pixels = _decode_netpbm(file, image)
    else:
        pixels = _decode_frame(image)
    # The further frames of a camera's MPO file are previews and gain maps.
    more_frames = image.format != "MPO" and getattr(image, "is_animated", False)
    return Raster(*split_alpha(pixels), _orientation(image), more_frames)


def _orientation(image: Image.Image) -> object:
    """Return the EXIF orientation that is still to be applied: Pillow drops the tag of a file it turned."""
    try:  # not PNG's own getexif, which would decode the pixels again
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error):  # viewers show a picture with damaged EXIF data as it is stored
        return None


def _whole(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def _decode_png(file: BinaryIO) -> np.ndarray:
    token = _in_libpng.set(True)
    try:
        return imagecodecs.png_decode(_whole(file))
    finally:
        _in_libpng.reset(token)


def _decode_frame(image: Image.Image) -> np.ndarray:
    if image.mode == "I":  # a 16-bit PGM
        return np.asarray(image).astype(np.uint16)
    if image.mode == "F":
        return np.asarray(image)
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + ("A" if image.has_transparency_data else "")
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _decode_netpbm(file: BinaryIO, image: ImageFile.ImageFile) -> np.ndarray:
    """Read a PGM or PPM file of any maximum value, in binary or as text."""
    codec, _, offset, arguments = image.tile[0]
    assert isinstance(arguments, tuple)
    white, count = arguments[-1], image.height * image.width * len(image.getbands())
    file.seek(offset)
    if codec == "ppm_plain":
        samples = np.array(re.sub(rb"#.*", b"", file.read()).split()[:count]).astype(np.uint64)
    else:
        dtype = np.dtype(">u2" if white > 255 else "u1")
        data = file.read(count * dtype.itemsize)
        samples = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
    if len(samples) < count:
        raise ValueError("the file is truncated")
    if samples.max() > white:
        raise ValueError(f"it holds the value {samples.max()}, above the maximum of {white} in its header")
    return stretch(samples, white).reshape(image.height, image.width, -1)
