"""The one walk through a tree of folders. It deals in strings, as a million `Path`s take too long."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple


class Folder(NamedTuple):
    path: Path
    files: list[str]  # sorted


def walk(
    root: Path,
    keep: Callable[[str], object],
    on_error: Callable[[Path, OSError], None],
    enter: Callable[[Path], bool] = lambda folder: True,
) -> Iterator[Folder]:
    """Yield `root` and the folders below it that `enter` accepts, with the file names that `keep` accepts.

    Hidden names are left out, and every link that makes no loop is followed.
    """
    stack: list[tuple[Path, tuple[tuple[int, int], ...]]] = [(root, ())]
    while stack:
        path, ancestors = stack.pop()
        files, subfolders = [], []
        try:
            if (this := identity(path)) in ancestors:
                continue
            with os.scandir(path) as entries:
                for entry in entries:
                    if entry.name.startswith("."):
                        continue
                    if _is_folder(entry):
                        subfolders.append(entry.name)
                    elif keep(entry.name):
                        files.append(entry.name)
        except OSError as error:
            on_error(path, error)
            continue
        files.sort()
        yield Folder(path, files)
        below = (path / name for name in sorted(subfolders, reverse=True))
        stack += [(folder, (*ancestors, this)) for folder in below if enter(folder)]


def suffix_of(name: str) -> str:
    """Return a file name's suffix, in lower case."""
    if name[-7:].lower() == ".nii.gz":
        return ".nii.gz"
    return name[name.rfind(".") :].lower() if "." in name else ""


def identity(path: Path) -> tuple[int, int]:
    """Return what all names of one file share, through links and in any letter case."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that leads nowhere; reading it will say so
        return False
