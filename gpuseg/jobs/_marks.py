"""The header text by which a result names its image, that image's content, and the settings."""

import hashlib
import json
import os
import stat
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gpuseg.io._labels import software_of
from gpuseg.jobs._foreground_output import MARK as FOREGROUND_MARK
from gpuseg.jobs._layout import PNG, is_result_name

MARK = "gpuseg segment "  # the image's path follows as a JSON string, and then the fingerprint as a JSON object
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

    @cached_property
    def sha256(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def mark(self, folder: Path, settings: str) -> str:
        """Return the header text for results in `folder`, with a path that survives moving both."""
        fingerprint = {
            "bytes": self._status.st_size,
            "sha256": self.sha256,
            "stamp": _stamp(self._status),
            "settings": settings,
        }
        if _stamp(self.path.stat()) != fingerprint["stamp"]:
            raise ValueError(f"cannot read {self.path}: it changed while it was being read")
        image, folder = self.path.parent.resolve() / self.path.name, folder.resolve()
        path = Path(os.path.relpath(image, folder)) if image.drive == folder.drive else image
        return f"{MARK}{json.dumps(path.as_posix())} {json.dumps(fingerprint)}"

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
    return software_of(path) if os.path.isfile(path) else ""  # noqa: PTH113, as this never raises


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
