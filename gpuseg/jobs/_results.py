"""One image's files: which of its results are finished, and writing the others without harm to the user's files."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from gpuseg.io import read_labels, write_labels, write_picture
from gpuseg.io._files import despite_sweeps
from gpuseg.io._images import read_frame
from gpuseg.io._labels import fits_png, is_whole_tiff, software_of
from gpuseg.jobs._layout import OVERLAY, PNG, TIFF, digest_of
from gpuseg.jobs._marks import ImageFile, is_own, is_result, source_of
from gpuseg.jobs._outcome import Outcome, Report, stop_if_full
from gpuseg.jobs._plan import Plan
from gpuseg.jobs._sources import Listing, Source
from gpuseg.jobs._walk import identity

LAST_BYTES = {".png": b"IEND\xaeB`\x82", ".jpg": b"\xff\xd9"}


class Ticket(NamedTuple):
    """What is left to write for an image."""

    source: Source
    mark: str
    notes: tuple[str, ...]
    has_labels: bool
    has_overlay: bool


class Loaded(NamedTuple):
    ticket: Ticket
    image: Tensor  # (C, H, W) or (1, C, D, H, W)
    mask: Tensor | None
    labels: Tensor | None  # the stored ones, when only the overlay is missing


class Results:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._settings = plan, digest_of(plan.record)

    def load(self, source: Source) -> Loaded | Report:
        """Read an image, unless its results are finished."""
        path = self._plan.base / source.path
        try:
            return self._load(source, path)
        except OSError as error:
            cause = f"cannot read {path}: {error.strerror}"
        except ValueError as error:
            cause = str(error)
        except MemoryError:
            cause = f"cannot read {path}: out of memory"
        return Outcome(Path(source.path), cause.replace(str(path), str(Path(source.path))))

    def write(self, ticket: Ticket, labels: Tensor, overlay: Tensor | None) -> Outcome:
        """Write an image's missing results, and remove those of its earlier ones that these do not replace."""
        path = Path(ticket.source.path)
        try:
            self._write(ticket, labels, overlay)
        except (OSError, ValueError) as error:
            stop_if_full(error, self._plan.output)
            return Outcome(path, f"cannot write the results of {path}: {getattr(error, 'strerror', None) or error}")
        return Outcome(path, None, labels.numel(), ticket.notes)

    def _load(self, source: Source, path: Path) -> Loaded | Report:
        file = ImageFile(path)
        png, tiff, overlay = self._paths(source)
        stored = next((result for result in (png, tiff) if self._is_finished(result, file)), None)
        if stored is None and is_own(path):
            return None
        has_overlay = (stored is None or self._plan.overlay) and self._is_finished(overlay, file)
        if stored and (has_overlay or not self._plan.overlay):
            return Outcome(Path(source.path), skipped=True)

        labels = None
        with suppress(OSError, ValueError):  # damaged labels are made again
            labels = read_labels(stored) if stored else None
        image, mask, notes = read_frame(path, orient=self._plan.orient, volume=self._plan.volumes)
        ticket = Ticket(source, file.mark(png.parent, self._settings), notes, labels is not None, has_overlay)
        return Loaded(ticket, image, mask, labels)

    def _paths(self, source: Source) -> list[Path]:
        return [self._plan.base / self._plan.output / f"{source.name}{ending}" for ending in (PNG, TIFF, OVERLAY)]

    def _is_finished(self, result: Path, file: ImageFile) -> bool:
        try:
            return file.gave(result, self._settings) and _is_whole(result)
        except (OSError, ValueError):
            return False

    def _write(self, ticket: Ticket, labels: Tensor, overlay: Tensor | None) -> None:
        png, tiff, overlay_path = self._paths(ticket.source)
        labels_path, other_path = (png, tiff) if fits_png(labels) else (tiff, png)
        new = [] if ticket.has_labels else [labels_path]
        stale = [other_path] if other_path.is_file() and not self._is_input(other_path) else []
        if not ticket.has_overlay and overlay is not None:
            new.append(overlay_path)
        elif not ticket.has_overlay and is_result(overlay_path) and software_of(overlay_path) != ticket.mark:
            stale.append(overlay_path)
        for path in new + stale:
            self._check_replaceable(path, self._plan.base / ticket.source.path)

        for path in stale:
            path.unlink(missing_ok=True)
        if labels_path in new:
            despite_sweeps(write_labels, labels_path, labels, software=ticket.mark)
        if overlay is not None and overlay_path in new:
            despite_sweeps(write_picture, overlay_path, overlay, software=ticket.mark)

    def _check_replaceable(self, path: Path, image: Path) -> None:
        if not path.exists() or (path.is_file() and not path.stat().st_size):  # as a power cut leaves it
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

    def _is_input(self, path: Path) -> bool:
        return source_of(path) is None and identity(path) in self._input_identities

    @cached_property
    def _input_identities(self) -> set[tuple[int, int]]:
        """Listed afresh, so that no worker carries it: it is needed only if a stranger has a result's name."""
        identities = set()
        for path in Listing([self._plan.base / given for given in self._plan.inputs]).paths():
            with suppress(OSError):  # reading it will report this
                identities.add(identity(path))
        return identities


def _is_whole(result: Path) -> bool:
    """Tell a result from one that a power cut or a broken copy has cut short."""
    if (ending := LAST_BYTES.get(result.suffix)) is None:
        return is_whole_tiff(result)
    with result.open("rb") as file:
        file.seek(-len(ending), os.SEEK_END)
        return file.read() == ending
