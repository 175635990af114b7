"""Decodes the formats whose headers Pillow reads. Pillow holds colour in 8 bits, so two bypass it."""

import logging
import re
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile

from gpuseg.io._files import open_header
from gpuseg.io._raster import Raster, split_alpha, stretch

# libpng says this of every interlaced file, and then decodes it correctly.
logging.getLogger("imagecodecs").addFilter(lambda record: "Interlace handling" not in record.getMessage())


def decode(file: BinaryIO) -> Raster:
    image = open_header(file)
    if image.format == "PNG":
        file.seek(0)
        pixels = imagecodecs.png_decode(file.read())
    elif image.format == "PPM" and image.tile[0].codec_name != "raw" and image.mode != "1":
        pixels = _decode_netpbm(file, image)
    else:
        pixels = _decode_frame(image)
    # Not PNG's own getexif, which would decode the pixels again. Pillow drops the tag of a file it turned.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    # The further frames of a camera's MPO file are previews and gain maps.
    more_frames = image.format != "MPO" and getattr(image, "is_animated", False)
    return Raster(*split_alpha(pixels), orientation, more_frames)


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
