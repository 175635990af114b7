"""One image's files: which of its results are finished, and writing the others without harm to the user's files."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuseg.io._decode import decode
from gpuseg.io._encode import encode_jpeg, software_of
from gpuseg.io._files import despite_sweeps, write_file
from gpuseg.io._label_files import as_png, as_tiff, fits_png, is_whole_tiff, read_label_array
from gpuseg.jobs._layout import OVERLAY, PNG, TIFF
from gpuseg.jobs._marks import ImageFile, is_own, is_result, source_of, way_between
from gpuseg.jobs._outcome import Outcome
from gpuseg.jobs._sources import Listing, Source
from gpuseg.jobs._walk import identity
from gpuseg.jobs.segment._batch import Loaded
from gpuseg.jobs.segment._plan import Plan

LAST_BYTES = {".png": b"IEND\xaeB`\x82", ".jpg": b"\xff\xd9"}


class Ticket(NamedTuple):
    """What is left to do for an image, once it has labels and perhaps an overlay."""

    notes: tuple[str, ...]
    finish: Callable[[np.ndarray, np.ndarray | None], bytes | None]  # writes them, or returns members for a shard


class Results:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._output = plan, plan.base / plan.output
        self._last_way: tuple[tuple[str, str], str] = ("", ""), ""

    def load(self, source: Source) -> tuple[Loaded, Ticket] | Outcome | None:
        """Read an image, unless its results are finished."""
        file, stem = ImageFile(Path(self._plan.base, source.path)), f"{self._output}{os.sep}{source.name}"
        # Strings and one system call each, as most images have no results, and paths cost as much as a small decode.
        found = {ending: Path(stem + ending) for ending in (PNG, TIFF, OVERLAY) if os.access(stem + ending, os.F_OK)}
        stored = next(
            (found[kind] for kind in (PNG, TIFF) if kind in found and self._is_finished(found[kind], file)), None
        )
        if stored is None and is_own(file.path):
            return None
        has_overlay = (
            OVERLAY in found and (not stored or self._plan.overlay) and self._is_finished(found[OVERLAY], file)
        )
        if stored and (has_overlay or not self._plan.overlay):
            return Outcome(Path(source.path), skipped=True)

        decoded = decode(file.path, file.read(), orient=self._plan.orient, volume=self._plan.volumes)
        labels = None if stored is None else stored_labels(stored, None, decoded.pixels.shape[1:])
        finish = partial(self._write, file.path, stem, self.mark(source, file), labels is not None, has_overlay)
        return Loaded(decoded.pixels, decoded.mask, labels), Ticket(decoded.notes, finish)

    def mark(self, source: Source, file: ImageFile) -> str:
        folders = os.path.dirname(source.name), os.path.dirname(source.path)  # noqa: PTH120, which is far quicker
        if folders != self._last_way[0]:
            self._last_way = folders, way_between(self._output / folders[0], self._plan.base / folders[1])
        return file.mark(self._last_way[1], self._plan.settings)

    def check_replaceable(self, path: Path, image: Path) -> None:
        if not os.access(path, os.F_OK) or (path.is_file() and not path.stat().st_size):  # as a power cut leaves it
            return
        if self._is_input(path):
            raise ValueError(f"its result would replace the input {path}; choose another output folder")
        if self._plan.overwrite:
            return
        if (earlier := source_of(path)) is None:
            raise ValueError(f"{path} is in the way, and no run wrote it; move it or pass --overwrite")
        if earlier.exists() and not earlier.samefile(image):  # if it is gone, the images have been moved
            raise ValueError(
                f"{path} belongs to another image, {earlier.resolve()}; "
                "name both inputs in one run, choose another output folder, or pass --overwrite"
            )

    def _is_finished(self, result: Path, file: ImageFile) -> bool:
        try:
            return file.gave(result, self._plan.settings) and _is_whole(result)
        except (OSError, ValueError):
            return False

    def _write(
        self,
        image: Path,
        stem: str,
        mark: str,
        has_labels: bool,
        has_overlay: bool,
        labels: np.ndarray,
        overlay: np.ndarray | None,
    ) -> None:
        """Write an image's missing results, and remove those of its earlier ones that these do not replace."""
        encode, kind, other_kind = (as_png, PNG, TIFF) if fits_png(labels) else (as_tiff, TIFF, PNG)
        new = {} if has_labels else {Path(stem + kind): partial(encode, labels)}
        others = {ending: Path(stem + ending) for ending in (other_kind, OVERLAY) if os.access(stem + ending, os.F_OK)}
        stale = [path] if (path := others.get(other_kind)) and path.is_file() and not self._is_input(path) else []
        if not has_overlay and overlay is not None:
            new[Path(stem + OVERLAY)] = partial(encode_jpeg, overlay)
        elif not has_overlay and (path := others.get(OVERLAY)) and is_result(path) and software_of(path) != mark:
            stale.append(path)
        for path in [*new, *stale]:
            self.check_replaceable(path, image)

        for path in stale:
            path.unlink(missing_ok=True)
        for path, content in new.items():
            despite_sweeps(write_file, path, content(mark))

    def _is_input(self, path: Path) -> bool:
        return source_of(path) is None and identity(path) in self._input_identities

    @cached_property
    def _input_identities(self) -> set[tuple[int, int]]:
        """Listed afresh, so that no worker carries it: it is needed only if a stranger has a result's name."""
        identities = set()
        for path in Listing([self._plan.base / given for given in self._plan.inputs], shards=True).paths():
            with suppress(OSError):  # reading it will report this
                identities.add(identity(path))
        return identities


def stored_labels(path: Path, content: bytes | None, size: tuple[int, ...]) -> np.ndarray | None:
    """Return the labels of an earlier run, or None if they are damaged and must be made again."""
    with suppress(OSError, ValueError):
        if (labels := read_label_array(path, content)).shape == size:
            return labels
    return None


def _is_whole(result: Path) -> bool:
    """Tell a result from one that a power cut or a broken copy has cut short."""
    if (ending := LAST_BYTES.get(result.suffix)) is None:
        return is_whole_tiff(result)
    with result.open("rb") as file:
        file.seek(-len(ending), os.SEEK_END)
        return file.read() == ending
