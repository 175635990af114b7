"""The header text by which a result names its image, that image's content, and the settings.

After the command's name, it has the image's path as a JSON string, and then the fingerprint as a JSON object.
"""

import hashlib
import json
import os
import stat
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from gpuseg.io.results.layout import PNG, image_of, is_result_name
from gpuseg.io.results.makers import FOREGROUND, SEGMENT, maker_of

REVISION = 2  # of how files are read and scaled. Revision 1 took every dtype at its full range, and ignored metadata.
LARGEST_READ = 2**24
CLOCK_TICK = 2  # seconds: on the coarsest file systems, two changes this close may get the same time


class Mark(NamedTuple):
    image: str  # from the result's folder
    fingerprint: dict[str, Any]  # empty if the header has none


class ImageFile:
    """An image's file, or the files of a series, as they were when this was made. They are read only if need be."""

    def __init__(self, path: Path, slices: Sequence[str] = ()) -> None:
        self.path, self._paths = path, [path.with_name(name) for name in slices] or [path]
        self._statuses = [one.stat() for one in self._paths]
        if not all(stat.S_ISREG(status.st_mode) for status in self._statuses):  # opening a pipe would wait for ever
            raise ValueError(f"cannot read {path}: it is not a regular file")
        self.size, self._stamp = sum(status.st_size for status in self._statuses), _stamp(self._statuses)

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for path in self._paths:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()

    def read(self) -> bytes | None:
        """Return the content for a decoder, and hash it, unless it is too large to hold twice."""
        if self.size > LARGEST_READ or len(self._paths) > 1:
            return None
        with self.path.open("rb", buffering=0) as file:
            content = file.read()
        self.sha256 = hashlib.sha256(content).hexdigest()
        return content

    def check_unchanged(self) -> None:
        if _stamp([path.stat() for path in self._paths]) != self._stamp:
            raise ValueError(f"cannot read {self.path}: it changed while it was being read")

    def mark(self, way_back: str, terms: Mapping[str, object]) -> str:
        """Return the header text for its results. `way_back` leads from their folder to this file's."""
        fingerprint = {"bytes": self.size, "sha256": self.sha256, "stamp": self._stamp, "revision": REVISION, **terms}
        self.check_unchanged()
        return f"{SEGMENT}{json.dumps(way_back + self.path.name)} {json.dumps(fingerprint)}"

    def gave(self, result: Path, terms: Mapping[str, object]) -> int:
        """Return the revision that made `result` from this content, wherever that lay, on these terms; or else 0."""
        recorded = mark.fingerprint if (mark := read_mark(result)) else {}
        agrees = "settings" in recorded and all(recorded.get(name, value) == value for name, value in terms.items())
        return recorded.get("revision", 1) if agrees and self._matches(recorded, result) else 0

    def differs_from_source_of(self, result: Path) -> bool:
        """Tell whether `result` says that it was made from other content."""
        mark = read_mark(result)
        return bool(mark and mark.fingerprint and not self._matches(mark.fingerprint, result))

    def _matches(self, recorded: dict[str, Any], result: Path) -> bool:
        if recorded.get("bytes") != self.size:
            return False
        settled = result.stat().st_mtime - max(status.st_ctime for status in self._statuses) > CLOCK_TICK
        return (settled and recorded.get("stamp") == self._stamp) or recorded.get("sha256") == self.sha256


def way_between(results: Path, images: Path) -> str:
    """Return what leads from one folder to a name in the other, and survives moving both."""
    results, images = results.resolve(), images.resolve()
    way = Path(os.path.relpath(images, results)) if images.drive == results.drive else images
    return (way / "_").as_posix()[:-1]


def read_mark(result: Path) -> Mark | None:
    """Return a file's mark, or None if no run wrote it."""
    return _parse(maker_of(result))


def source_of(result: Path) -> Path | None:
    """Return the image that a file is a result of, or None if no run wrote it."""
    return result.parent / mark.image if (mark := read_mark(result)) else None


def is_result(path: Path) -> bool:
    """Tell whether a file is a run's label map or overlay: by its name, and then by its header."""
    return is_result_name(path.name) and _goes_by_its_name(path, maker_of(path))


def is_own(path: Path) -> bool:
    """Tell whether a file is a result of `gpuseg segment`, or a mask of `gpuseg foreground`."""
    software = maker_of(path) if is_result_name(path.name) else ""
    return _goes_by_its_name(path, software) or (path.suffix == PNG and software == FOREGROUND)


def _goes_by_its_name(path: Path, software: str) -> bool:
    """A result that the user has renamed to cat.png is theirs. IM0001.png is ours if its image is IM0001."""
    mark, stem = _parse(software), image_of(path.name) or ""
    return mark is not None and ("." in stem or stem == mark.image.rpartition("/")[2])


def _parse(text: str) -> Mark | None:
    if not text.startswith(SEGMENT):
        return None
    try:
        image, end = json.JSONDecoder().raw_decode(text, len(SEGMENT))
        fingerprint = json.loads(text[end:] or "{}")
    except ValueError:
        return None
    return Mark(image, fingerprint) if isinstance(image, str) and isinstance(fingerprint, dict) else None


def _stamp(statuses: list[os.stat_result]) -> str:
    """Return what changes whenever a file is written or replaced, even if its time is then set back."""
    stamps = " ".join(f"{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}" for status in statuses)
    return stamps if len(statuses) == 1 else hashlib.sha256(stamps.encode()).hexdigest()[:32]
