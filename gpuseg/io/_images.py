"""Image files to tensors, and pictures back to files."""

import warnings
import zlib
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
import torch
from PIL import Image, PngImagePlugin
from torch import Tensor

from gpuseg._core.inputs import check_tensor
from gpuseg.io import _npy, _pillow, _tiff, _tiff_stack
from gpuseg.io._files import SOFTWARE, FilePath, is_tiff, open_header, reading, writing
from gpuseg.io._raster import Raster, upright

LONGEST_JPEG_SIDE = 65500
PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk


class Frame(NamedTuple):
    """The first picture of a file, or its volume."""

    image: Tensor  # (C, H, W), or (1, C, D, H, W)
    mask: Tensor | None  # (H, W) or (1, D, H, W), False where fully transparent; None when no pixel is
    notes: tuple[str, ...]  # what the file holds that was left out


def read_image(path: FilePath, *, orient: bool = True) -> Tensor:
    """Read a file's first picture as (C, H, W): upright, at its own bit depth, and without alpha.

    Palettes and CMYK become RGB. `orient=False` ignores the EXIF orientation, for datasets that were annotated
    without it. A damaged file, or one of more than 2**28 pixels, raises a ValueError that names it. A file with
    further frames or pages gives a warning.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Image.new("RGBA", (3, 2)).save(f"{folder}/clear.png")
    ...     read_image(f"{folder}/clear.png").shape
    torch.Size([3, 2, 3])
    """
    return warn_of_notes(path, read_frame(path, orient=orient)).image


def read_volume(path: FilePath, *, orient: bool = True) -> Tensor:
    """Read a multi-page TIFF or a .npy file as (1, C, D, H, W), which the segmenters take as one volume.

    Values are those of `read_image`. An ImageJ or OME file with depth and time gives its first volume, with a warning.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/scan.npy", np.zeros((5, 6, 7), np.uint16))
    ...     read_volume(f"{folder}/scan.npy").shape
    torch.Size([1, 1, 5, 6, 7])
    """
    return warn_of_notes(path, read_frame(path, orient=orient, volume=True)).image


def warn_of_notes(path: FilePath, frame: Frame) -> Frame:
    for note in frame.notes:
        warnings.warn(f"{path} {note}", stacklevel=3)
    return frame


def read_frame(path: FilePath, *, orient: bool = True, volume: bool = False) -> Frame:
    """Read what `read_image` or `read_volume` does, and what it leaves out."""
    image, alpha, notes = read_with_alpha(path, orient=orient, volume=volume)
    return Frame(image, None if alpha is None or alpha.bool().all() else alpha.bool(), notes)


def read_with_alpha(
    path: FilePath, *, orient: bool = True, volume: bool = False
) -> tuple[Tensor, Tensor | None, tuple[str, ...]]:
    """Return a file's image, its alpha if it has one, and notes on what was left out. Shapes are those of `Frame`."""
    with reading(path) as file:
        tags_its_bands = is_tiff(file)
        pixels, alpha, orientation, more_frames = _decode(file, volume)

        def as_tensor(planes: np.ndarray) -> Tensor:  # (..., H, W)
            turned = upright(np.moveaxis(planes, (-2, -1), (0, 1)), orientation if orient else None)
            tensor = _as_tensor(np.moveaxis(turned, (0, 1), (-2, -1)))
            return tensor[None] if volume else tensor

        image = as_tensor(np.moveaxis(pixels, -1, 0))
    several = "volumes" if volume else "frames or pages"
    notes = [f"has several {several}, and only the first was read"] if more_frames else []
    # Some programs tag any fourth band, such as near infrared, as alpha. A cut-out is mostly opaque or clear.
    if tags_its_bands and alpha is not None and ((alpha > 0) & (alpha < alpha.max())).mean() > 0.5:
        notes.append("has a band that is tagged as alpha and was left out; if it is data, tag it as unspecified")
    return image, None if alpha is None else as_tensor(alpha), tuple(notes)


def _decode(file: BufferedReader, volume: bool) -> Raster:
    if _npy.is_npy(file):
        return _npy.decode(file, volume)
    if is_tiff(file):
        return _tiff_stack.decode(file) if volume else _tiff.decode(file)
    if volume:
        raise ValueError("it is neither a TIFF nor a .npy file, and only those are read as volumes")
    return _pillow.decode(file)


def write_picture(path: FilePath, picture: Tensor, *, software: str = SOFTWARE) -> None:
    """Write a (3, H, W) uint8 picture, such as those of `viz`, to a .png or .jpg file, atomically.

    The header names `software` as the file's maker.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_picture(f"{folder}/grey.png", torch.full((3, 1, 2), 9, dtype=torch.uint8))
    ...     read_image(f"{folder}/grey.png")[0].tolist()
    [[9, 9]]
    """
    path, picture = Path(path), check_tensor("picture", picture)
    if picture.dtype != torch.uint8:
        raise TypeError(f"picture must be uint8, got {picture.dtype}; scale it to 0-255 and call .byte()")
    if picture.ndim != 3 or len(picture) != 3 or not picture.numel():
        raise ValueError(f"picture must be (3, H, W), got {tuple(picture.shape)}")
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ValueError(f"path must end in .png, .jpg or .jpeg, got {path}")
    is_png = path.suffix.lower() == ".png"
    if not is_png and max(picture.shape) > LONGEST_JPEG_SIDE:
        raise ValueError(f"cannot write {path}: a side of a JPEG is at most {LONGEST_JPEG_SIDE:,} pixels")

    image = Image.fromarray(picture.permute(1, 2, 0).contiguous().cpu().numpy())
    if is_png:
        write_png(path, image, software)
        return
    encoded = BytesIO()  # given a real file, Pillow's JPEG writer overlooks a write that a full disk cuts short
    image.save(encoded, "JPEG", quality=90, subsampling="4:4:4", comment=software)  # 4:4:4 keeps thin lines sharp
    with writing(path) as file:
        file.write(encoded.getbuffer())


def write_png(path: Path, image: Image.Image, software: str) -> None:
    text = PngImagePlugin.PngInfo()
    text.add_text("Software", software)
    with writing(path) as file:
        image.save(file, "PNG", pnginfo=text, compress_level=3)


def write_transparent(path: Path, picture: Tensor, software: str, profile: bytes | None = None) -> None:
    """Write (2 or 4, H, W) uint8 or uint16 colours and alpha as a PNG, with an ICC `profile`, atomically."""
    encoded = imagecodecs.png_encode(picture.permute(1, 2, 0).contiguous().cpu().numpy(), level=3)
    with writing(path) as file:  # Pillow cannot write 16-bit colour, and imagecodecs no chunks of ours
        file.write(encoded[:PNG_HEADER_BYTES])
        PngImagePlugin.putchunk(file, b"tEXt", b"Software\0" + software.encode("latin-1"))
        if profile:
            PngImagePlugin.putchunk(file, b"iCCP", b"ICC Profile\0\0" + zlib.compress(profile))
        file.write(encoded[PNG_HEADER_BYTES:])


def color_profile(path: FilePath, channels: int) -> bytes | None:
    """Return a file's ICC profile, if it has one for pictures of that many channels."""
    try:
        with reading(path) as file:
            profile = open_header(file).info.get("icc_profile")
    except ValueError:  # a TIFF of a kind that Pillow does not know
        return None
    return profile if profile and profile[16:20] == (b"GRAY" if channels == 1 else b"RGB ") else None


def _as_tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(array, dtype=array.dtype.newbyteorder("="), order="C"))
