"""The output folder of a run. It keeps run.json true, and keeps the user's own files safe."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from torch import Tensor

from gpuseg.io import write_labels, write_picture
from gpuseg.io._labels import fits_png
from gpuseg.jobs import _layout
from gpuseg.jobs._layout import OVERLAY, PNG, RECORD_NAME, TIFF, Record
from gpuseg.jobs._sources import Source


class OutputFolder:
    def __init__(self, path: Path, sources: Sequence[Source], overwrite: bool) -> None:
        self._path, self._sources, self._overwrite = path, sources, overwrite

    def claim(self, record: Record) -> None:
        """Write run.json. Results of other settings are refused or, with `overwrite`, deleted first."""
        try:
            if self._path.exists() and not self._path.is_dir():
                raise ValueError(f"output {self._path} is a file; name a folder")
            self._path.mkdir(parents=True, exist_ok=True)
            # A subfolder that this run writes into may be the output folder of an earlier one.
            subfolders = {folder for source in self._sources for folder in source.name.parents[:-1]}
            nested = [self._path / folder for folder in sorted(subfolders)]
            folders = [self._path, *filter(_layout.read_record, nested)]
            for folder in folders:
                if conflict := _conflict(folder, record):
                    self._clear(folder, conflict)
            for folder in folders:
                _layout.write_record(folder, record)
        except OSError as error:
            raise ValueError(f"cannot write to {self._path}: {error.strerror}") from error

    def write(self, source: Source, labels: Tensor, overlay: Tensor | None) -> None:
        """Write an image's results, and remove those of its earlier ones that these do not replace."""
        suffix, other_suffix = (PNG, TIFF) if fits_png(labels) else (TIFF, PNG)
        labels_path, other_path, overlay_path = (
            self._path / f"{source.name}{ending}" for ending in (suffix, other_suffix, OVERLAY)
        )
        stale = [other_path] if other_path.is_file() and not self._is_input(other_path) else []
        if overlay is None and _layout.is_result(overlay_path):
            stale.append(overlay_path)
        for path in [labels_path, *stale] + ([] if overlay is None else [overlay_path]):
            self._check_replaceable(path, source.path)

        for path in stale:
            path.unlink()
        mark = _layout.mark_for(labels_path, source.path)
        write_labels(labels_path, labels, software=mark)
        if overlay is not None:
            write_picture(overlay_path, overlay, software=mark)

    def _clear(self, folder: Path, conflict: str) -> None:
        if not self._overwrite:
            raise ValueError(
                f"{conflict}; choose another output folder, or pass --overwrite to replace {RECORD_NAME} "
                "and delete all of that folder's label files and overlays"
            )
        for path in list(_layout.results_under(folder)):
            if not self._is_input(path):
                path.unlink()

    def _check_replaceable(self, path: Path, image: Path) -> None:
        if not path.exists():
            return
        if self._is_input(path):
            raise ValueError(f"its result would replace the input {path}; choose another output folder")
        if self._overwrite:
            return
        if (earlier := _layout.source_of(path)) is None:
            raise ValueError(f"{path} is in the way, and no run wrote it; move it or pass --overwrite")
        if earlier.exists() and not earlier.samefile(image):  # if it is gone, the images have been moved
            raise ValueError(
                f"{path} belongs to another image, {earlier.resolve()}; "
                "name both inputs in one run, choose another output folder, or pass --overwrite"
            )

    def _is_input(self, path: Path) -> bool:
        return _identity(path) in self._input_identities

    @cached_property
    def _input_identities(self) -> set[tuple[int, int]]:
        identities = set()
        for source in self._sources:
            with suppress(OSError):  # reading it will report this
                identities.add(_identity(source.path))
        return identities


def _identity(path: Path) -> tuple[int, int]:
    """Return what all names of one file share, through links and in any letter case."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _conflict(folder: Path, record: Record) -> str | None:
    """Say why `record` would not describe what a folder already holds."""
    if (earlier := _layout.read_record(folder)) is not None:
        old, new = _settings(earlier), _settings(record)
        changes = [
            f"{name} was {json.dumps(old.get(name))}, now {json.dumps(new.get(name))}"
            for name in (["method"] if old["method"] != new["method"] else old | new)
            if old.get(name) != new.get(name)
        ]
        return f"{folder} holds results of other settings ({'; '.join(changes)})" if changes else None
    if os.path.lexists(folder / RECORD_NAME):
        return f"{folder / RECORD_NAME} is damaged, or belongs to another program"
    if result := next(_layout.results_under(folder), None):
        return f"{folder} holds results of unknown settings, such as {result}"
    return None


def _settings(record: Record) -> Record:
    parameters = record.get("parameters")
    named = parameters if isinstance(parameters, dict) else {}
    meaning = _layout.MEANING_OF_NONE.get(str(record["method"]), {})
    named = {name: meaning.get(name) if value is None else value for name, value in named.items()}
    return {"format_version": record["format_version"], "method": record["method"], **named}
