"""What all readers and writers share: errors that name the file, the pixel limit, atomic writes."""

import math
import os
import re
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any, BinaryIO, ParamSpec

from PIL import Image, ImageFile, UnidentifiedImageError

from gpuseg._core.sizes import MAX_PIXELS

FilePath = str | os.PathLike[str]
Arguments = ParamSpec("Arguments")

SOFTWARE = "gpuseg"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "PPM", "TIFF")
READABLE_SUFFIXES = ".apng .avif .bmp .gif .jfif .jpe .jpeg .jpg .mpo .pbm .pgm .png .pnm .ppm .tif .tiff .webp"
UNREADABLE_SUFFIXES = ".heic .heif .jp2 .jxl"  # images all the same, so they give an error rather than a gap
IMAGE_SUFFIXES = frozenset(f"{READABLE_SUFFIXES} {UNREADABLE_SUFFIXES}".split())
PART_PREFIX_LENGTH = 48
PART_NAME = re.compile(r"(?P<start>.{1,48})\.[0-9a-f]{12}\.part", re.DOTALL)  # as `writing` makes them

_pillow_limit_lock = threading.Lock()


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


def open_header(file: BinaryIO) -> ImageFile.ImageFile:
    """Read a header with Pillow, under this package's pixel limit in place of Pillow's lower one."""
    Image.init()
    with _pillow_limit_lock:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            image = Image.open(file, formats=[name for name in PILLOW_FORMATS if name in Image.OPEN])
        except UnidentifiedImageError:
            raise ValueError(
                f"its header is damaged, or its format is not one of {', '.join(PILLOW_FORMATS)}"
            ) from None
        finally:
            Image.MAX_IMAGE_PIXELS = limit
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
