"""Finds the images of a run, and the name that each has in the output folder."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gpuseg.io._files import FilePath
from gpuseg.jobs._layout import RECORD_NAME, is_result

READABLE_SUFFIXES = ".apng .avif .bmp .gif .jfif .jpe .jpeg .jpg .mpo .pbm .pgm .png .pnm .ppm .tif .tiff .webp"
# Images all the same, so they are reported as unreadable rather than passed over.
OTHER_IMAGE_SUFFIXES = ".heic .heif .jp2 .jxl"
IMAGE_SUFFIXES = frozenset(f"{READABLE_SUFFIXES} {OTHER_IMAGE_SUFFIXES}".split())


class Source(NamedTuple):
    path: Path  # as the user would write it
    name: Path  # relative to the deepest folder that holds all inputs


@dataclass
class Listing:
    sources: list[Source] = field(default_factory=list)
    unlisted: list[tuple[Path, OSError]] = field(default_factory=list)  # folders that could not be opened


def find_sources(inputs: Sequence[FilePath]) -> Listing:
    """List the files named and the images under the folders named, once each, without earlier results."""
    if not inputs or "" in inputs:
        raise ValueError("an input is empty; name an image file or a folder")
    paths = [Path(path) for path in inputs]
    for path in paths:
        if not path.exists():
            raise ValueError(f"input {path} does not exist")
    root = os.path.commonpath([_absolute(path if path.is_dir() else path.parent) for path in paths])

    listing, found = Listing(), {}
    for given in paths:
        name = _absolute(given).relative_to(root)
        for path in _walk(given, listing) if given.is_dir() else [given]:
            if path.name != RECORD_NAME and not is_result(path):
                found[name / path.relative_to(given)] = path
    listing.sources = [Source(path, name) for name, path in found.items()]
    if not found:
        if listing.unlisted:
            raise listing.unlisted[0][1]
        raise ValueError(
            f"no images in {', '.join(map(str, paths))}; hidden files and gpuseg's own results do not count"
        )
    return listing


def _absolute(path: Path) -> Path:
    # A link keeps its own name, but only the file system knows where ".." leads.
    if path.name == "..":
        return path.resolve()
    return _absolute(path.parent) / path.name if ".." in path.parts else path.absolute()


def _walk(folder: Path, listing: Listing, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the images under a folder in sorted order, following every link that makes no loop."""
    if (real := folder.resolve()) in ancestors:
        return
    try:
        entries = sorted((entry.name, _is_folder(entry)) for entry in os.scandir(folder))
    except OSError as error:
        listing.unlisted.append((folder, error))
        return
    for name, is_folder in entries:
        if name.startswith("."):
            continue
        if is_folder:
            yield from _walk(folder / name, listing, ancestors | {real})
        elif (path := folder / name).suffix.lower() in IMAGE_SUFFIXES:
            yield path


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that leads nowhere; reading it will say so
        return False
