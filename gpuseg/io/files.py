"""What all readers and writers share: errors that name the file, the pixel limit, atomic writes."""

import math
import os
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any, BinaryIO, ParamSpec

from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from gpuseg._core.sizes import MAX_PIXELS

FilePath = str | os.PathLike[str]
Arguments = ParamSpec("Arguments")

SOFTWARE = "gpuseg"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "TIFF": b"|".join(map(re.escape, TIFF_SIGNATURES)),
    "WebP": rb"RIFF....WEBP",
    "AVIF": rb"....ftyp(....)*?avi[fs]",
    "HEIC": rb"....ftyp(....)*?(hei[cxms]|hev[cxms]|mif1|msf1)",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "JPEG XL": rb"\0\0\0\x0cJXL |\xff\x0a",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM",
    "PPM": rb"P[0-6fy]",
}
SIGNATURE_BYTES = 64
HEADER_READERS: dict[str, Callable[[BinaryIO], ImageFile.ImageFile]] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "TIFF": TiffImagePlugin.TiffImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
    "AVIF": lambda file: import_module("PIL.AvifImagePlugin").AvifImageFile(file),  # large, so loaded on first use
    "GIF": GifImagePlugin.GifImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "PPM": PpmImagePlugin.PpmImageFile,
}
PICTURE_SUFFIXES = (
    ".apng .avif .bmp .gif .heic .heif .hif .j2c .j2k .jfif .jp2 .jpe .jpeg .jpf .jpg .jpx .jxl .mpo "
    ".pbm .pgm .png .pnm .ppm .tif .tiff .webp"
)
IMAGE_SUFFIXES = frozenset(PICTURE_SUFFIXES.split())
PART_PREFIX_LENGTH = 48
PART_NAME = re.compile(r"(?P<start>.{1,48})\.[0-9a-f]{12}\.part", re.DOTALL)  # as `writing` makes them


@contextmanager
def reading(path: FilePath, content: bytes | None = None) -> Iterator[BufferedReader]:
    """Open a file, or its `content`, and turn whatever goes wrong in decoding it into a ValueError that names it."""
    file: BufferedReader[Any] = Path(path).open("rb") if content is None else BufferedReader(BytesIO(content))  # noqa: SIM115
    with file:
        try:
            if not file.peek(1):
                raise ValueError("the file is empty")
            yield file
        except Exception as error:  # each codec has exception types of its own
            raise ValueError(f"cannot read {path}: {str(error) or type(error).__name__}") from error


def check_bytes(name: str, value: object) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise TypeError(f"{name} must be the bytes of a file, got {type(value).__name__}; read the file in binary mode")
    return bytes(value)


def is_tiff(file: BufferedReader) -> bool:
    return file.peek(4).startswith(TIFF_SIGNATURES)


def check_size(size: Sequence[int]) -> None:
    if math.prod(size) > MAX_PIXELS:
        raise ValueError(
            f"its size of {' x '.join(map(str, size))} is past the limit of {MAX_PIXELS:,} pixels; "
            "resize it or cut it into tiles"
        )


def format_of(file: BinaryIO) -> str:
    """Name a picture's format by its first bytes, and rewind the file."""
    file.seek(0)
    start = file.read(SIGNATURE_BYTES)
    file.seek(0)
    for name, signature in SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return name
    raise ValueError(f"its header is damaged, or its format is not one of {', '.join(SIGNATURES)}")


def open_header(file: BinaryIO) -> ImageFile.ImageFile:
    """Read a header under this package's pixel limit. `Image.open` would apply Pillow's lower one, which is global."""
    name = format_of(file)
    if name not in HEADER_READERS:
        raise ValueError(f"it is a {name} picture, where a PNG or a TIFF is needed")
    try:
        image = HEADER_READERS[name](file)
    except SyntaxError as error:
        raise ValueError(f"its header is damaged: {error}") from None
    check_size(image.size)
    return image


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Yield a new `*.part` file that takes the name `path` once it is whole."""
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    # Random, so that two writers never share one; cut short, so that it fits wherever `path` does.
    part = path.with_name(f"{path.name[:PART_PREFIX_LENGTH]}.{secrets.token_hex(6)}.part")
    try:
        with part.open("xb") as file:
            yield file
        part.replace(path)
    except BaseException:
        part.unlink(missing_ok=True)
        raise


def write_file(path: Path, content: bytes) -> None:
    """Write a file atomically."""
    with writing(path) as file:
        file.write(content)


def despite_sweeps(write: Callable[Arguments, None], *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
    """Call `write`, and again if its `*.part` file is taken for a dead one by a run that starts meanwhile."""
    for _ in range(4):
        with suppress(FileNotFoundError):
            return write(*args, **kwargs)
    return write(*args, **kwargs)
