"""The header text by which a result names its image, that image's content, and the settings."""

import hashlib
import json
import os
import stat
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gpuseg.io._encode import software_of
from gpuseg.io._tar import comment_of
from gpuseg.jobs._layout import FOREGROUND_MARK, PNG, is_result_name, is_shard

MARK = "gpuseg segment "  # the image's path follows as a JSON string, and then the fingerprint as a JSON object
LARGEST_READ = 2**24
CLOCK_TICK = 2  # seconds: on the coarsest file systems, two changes this close may get the same time


class Mark(NamedTuple):
    image: str  # from the result's folder
    fingerprint: dict[str, object]  # empty if the header has none


class ImageFile:
    """An image's file as it was when this was made. Its content is read only if that is needed."""

    def __init__(self, path: Path) -> None:
        self.path, self._status = path, path.stat()
        if not stat.S_ISREG(self._status.st_mode):  # opening a pipe would wait for ever
            raise ValueError(f"cannot read {path}: it is not a regular file")

    @property
    def size(self) -> int:
        return self._status.st_size

    @cached_property
    def sha256(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def read(self) -> bytes | None:
        """Return the content for a decoder, and hash it, unless it is too large to hold twice."""
        if self.size > LARGEST_READ:
            return None
        with self.path.open("rb", buffering=0) as file:
            content = file.read()
        self.sha256 = hashlib.sha256(content).hexdigest()
        return content

    def check_unchanged(self) -> None:
        if _stamp(self.path.stat()) != _stamp(self._status):
            raise ValueError(f"cannot read {self.path}: it changed while it was being read")

    def mark(self, way_back: str, settings: str) -> str:
        """Return the header text for its results. `way_back` leads from their folder to this file's."""
        fingerprint = {
            "bytes": self._status.st_size,
            "sha256": self.sha256,
            "stamp": _stamp(self._status),
            "settings": settings,
        }
        self.check_unchanged()
        return f"{MARK}{json.dumps(way_back + self.path.name)} {json.dumps(fingerprint)}"

    def gave(self, result: Path, settings: str) -> bool:
        """Tell whether `result` was made from this content, wherever that lay, with these settings."""
        recorded = mark.fingerprint if (mark := read_mark(result)) else {}
        return recorded.get("settings") == settings and self._matches(recorded, result)

    def differs_from_source_of(self, result: Path) -> bool:
        """Tell whether `result` says that it was made from other content."""
        mark = read_mark(result)
        return bool(mark and mark.fingerprint and not self._matches(mark.fingerprint, result))

    def _matches(self, recorded: dict[str, object], result: Path) -> bool:
        if recorded.get("bytes") != self._status.st_size:
            return False
        settled = result.stat().st_mtime - self._status.st_ctime > CLOCK_TICK
        return (settled and recorded.get("stamp") == _stamp(self._status)) or recorded.get("sha256") == self.sha256


def way_between(results: Path, images: Path) -> str:
    """Return what leads from one folder to a name in the other, and survives moving both."""
    results, images = results.resolve(), images.resolve()
    way = Path(os.path.relpath(images, results)) if images.drive == results.drive else images
    return (way / "_").as_posix()[:-1]


def read_mark(result: Path) -> Mark | None:
    """Return a file's mark, or None if no run wrote it."""
    return _parse(_software(result))


def source_of(result: Path) -> Path | None:
    """Return the image that a file is a result of, or None if no run wrote it."""
    return result.parent / mark.image if (mark := read_mark(result)) else None


def is_result(path: Path) -> bool:
    """Tell whether a file is a run's label map or overlay: by its name, and then by its header."""
    return is_result_name(path.name) and read_mark(path) is not None


def is_own(path: Path) -> bool:
    """Tell whether a file is a result of `gpuseg segment`, or a mask of `gpuseg foreground`."""
    return is_result(path) or (path.suffix == PNG and _software(path) == FOREGROUND_MARK)


def _software(path: Path) -> str:
    if not os.path.isfile(path):  # noqa: PTH113, as this never raises
        return ""
    return comment_of(path) if is_shard(path.name) else software_of(path)


def _parse(text: str) -> Mark | None:
    if not text.startswith(MARK):
        return None
    try:
        image, end = json.JSONDecoder().raw_decode(text, len(MARK))
        fingerprint = json.loads(text[end:] or "{}")
    except ValueError:
        return None
    return Mark(image, fingerprint) if isinstance(image, str) and isinstance(fingerprint, dict) else None


def _stamp(status: os.stat_result) -> str:
    """Return what changes whenever a file is written or replaced, even if its time is then set back."""
    return f"{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
