"""Finds the images of a run, and the name that each has in the output folder."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuseg.io._files import IMAGE_SUFFIXES, FilePath
from gpuseg.jobs._foreground_output import MASK_NAME, MASKS
from gpuseg.jobs._layout import FAILURES_NAME, RECORD_NAME, image_of
from gpuseg.jobs._marks import is_own
from gpuseg.jobs._walk import Folder, suffix_of, walk

SOURCE_SUFFIXES = IMAGE_SUFFIXES | {".npy"}
HEADERS_BEFORE_WORK = 2000  # opened to tell results from images; any others are told apart when their turn comes


class Source(NamedTuple):
    path: str  # as the user would write it
    name: str  # relative to the deepest folder that holds all inputs
    begun: bool = False  # a file stood under its labels' name when the run started


class Names:
    """File names packed into one string, which takes a sixth of the memory of a list."""

    def __init__(self, names: Collection[str]) -> None:
        self._packed, self._count = "/".join(names), len(names)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return (name[0] for name in re.finditer("[^/]+", self._packed))


class Images(NamedTuple):
    """Those of one folder."""

    path: Path
    files: Names


class Listing:
    """The files named and the images under the folders named, once each."""

    def __init__(self, inputs: Sequence[FilePath]) -> None:
        found: dict[Path, Folder] = {}
        self.unlisted: dict[Path, OSError] = {}  # folders that could not be opened
        self._headers_left = HEADERS_BEFORE_WORK
        paths = _existing(inputs)
        root = os.path.commonpath([_absolute(path if path.is_dir() else path.parent) for path in paths])
        for given in paths:
            name = _absolute(given).relative_to(root)
            if given.is_dir():
                for folder in walk(given, _is_image_name, self.unlisted.__setitem__):
                    self._add(found, name / folder.path.relative_to(given), folder)
            elif given.name not in (RECORD_NAME, FAILURES_NAME):
                self._add(found, name.parent, Folder(given.parent, [given.name]))
        # By their names in the output folder. Inputs may overlap.
        self.folders = {name: Images(path, Names(dict.fromkeys(files))) for name, (path, files) in found.items()}
        if not self.folders:
            for error in self.unlisted.values():
                raise error
            raise ValueError(
                f"no images in {', '.join(map(str, paths))}; hidden files and gpuseg's own results do not count"
            )

    def __len__(self) -> int:
        return sum(len(folder.files) for folder in self.folders.values())

    def paths(self) -> Iterator[Path]:
        return (folder.path / file for folder in self.folders.values() for file in folder.files)

    def _add(self, found: dict[Path, Folder], name: Path, folder: Folder) -> None:
        if files := [file for file in folder.files if not self._is_known_result(folder.path, file)]:
            found.setdefault(name, Folder(folder.path, [])).files.extend(files)

    def _is_known_result(self, folder: Path, file: str) -> bool:
        if not self._headers_left or not (looks_like_result(file) or (folder.name == MASKS and MASK_NAME.match(file))):
            return False
        self._headers_left -= 1
        return is_own(folder / file)


def looks_like_result(name: str) -> bool:
    """Tell names such as cat.jpg.png, which few images have, from those such as frame.0001.png."""
    return _is_image_name(image_of(name) or "")


def _is_image_name(name: str) -> bool:
    return suffix_of(name) in SOURCE_SUFFIXES


def _existing(inputs: Sequence[FilePath]) -> list[Path]:
    if not inputs or "" in inputs:
        raise ValueError("an input is empty; name an image file or a folder")
    paths = [Path(path) for path in inputs]
    for path in paths:
        if not path.exists():
            raise ValueError(f"input {path} does not exist")
    return paths


def _absolute(path: Path) -> Path:
    # A link keeps its own name, but only the file system knows where ".." leads.
    if path.name == "..":
        return path.resolve()
    return _absolute(path.parent) / path.name if ".." in path.parts else path.absolute()
