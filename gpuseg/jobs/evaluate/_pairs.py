"""Finds the label files and the truths of an evaluation, and which belong together."""

import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from gpuseg.io.files import FilePath
from gpuseg.io.results.annotations import MAT
from gpuseg.io.results.listing import SOURCE_SUFFIXES
from gpuseg.io.results.marks import is_result, source_of
from gpuseg.io.results.walk import suffix_of, walk

LABEL_SUFFIXES = (".png", ".tif", ".tiff", ".nii", ".nii.gz")
TRUTH_SUFFIXES = (MAT, *LABEL_SUFFIXES)


class Pair(NamedTuple):
    name: str  # the label file's path within its folder
    labels: Path
    truth: Path


class Pairing:
    """The `pairs` of two folders or two files, and the `errors` that name every file left over."""

    def __init__(self, labels: FilePath, truth: FilePath) -> None:
        self._labels, self._truth = _existing("labels", labels), _existing("truth", truth)
        self.pairs: list[Pair] = []
        self.errors: list[str] = []
        if self._labels.is_dir() != self._truth.is_dir():
            raise ValueError(f"{labels} and {truth} must be two folders or two files, got one of each")
        if not self._labels.is_dir():
            self.pairs.append(Pair(self._labels.name, self._labels, self._truth))
            return

        label_files = _without_photographs(self._list(self._labels, LABEL_SUFFIXES, self._truth))
        truth_files = self._list(self._truth, TRUTH_SUFFIXES, self._labels)
        by_image: dict[Path, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
        for path in label_files:
            by_image[_image_name(path.relative_to(self._labels))][0].append(path)
        for path in truth_files:
            by_image[_image_name(path.relative_to(self._truth))][1].append(path)
        for name in sorted(by_image):
            self._match(name, *by_image[name])

    def _list(self, root: Path, suffixes: tuple[str, ...], other_root: Path) -> list[Path]:
        unlisted: list[OSError] = []
        other = os.path.realpath(other_root)
        folders = walk(
            root,
            keep=lambda name: suffix_of(name) in suffixes,
            on_error=lambda _, error: unlisted.append(error),
            enter=lambda folder: os.path.realpath(folder) != other,
        )
        files = [folder.path / name for folder in folders for name in folder.files]
        if not files:
            raise unlisted[0] if unlisted else ValueError(f"no {_either(suffixes)} files in {root}")
        self.errors += [f"cannot read {error.filename}: {error.strerror}" for error in unlisted]
        return files

    def _match(self, name: Path, labels: list[Path], truths: list[Path]) -> None:
        """Pair the files that go by one image's name."""
        if self._labels.samefile(self._truth):
            labels, truths = _share_out(labels, truths)
        if len(labels) > 1 or len(truths) > 1:
            labels, truths = self._match_whole_names(labels, truths)

        if len(labels) == len(truths) == 1:
            self._add(labels[0], truths[0])
        elif labels and truths:
            files = ", ".join(map(str, labels + truths))
            self.errors.append(f"cannot tell which of these belong together: {files}; keep one of each, or rename them")
        else:
            wanted = f"{self._truth / name} as {_either(TRUTH_SUFFIXES)}"
            self.errors += [f"{path} has no truth; looked for {wanted}" for path in labels]
            wanted = f"{self._labels / name} as {_either(LABEL_SUFFIXES)}"
            self.errors += [f"{path} has no labels; looked for {wanted}" for path in truths]

    def _match_whole_names(self, labels: list[Path], truths: list[Path]) -> tuple[list[Path], list[Path]]:
        """Pair cat.jpg.png with cat.jpg.mat, and cat.bmp.png with cat.bmp.mat. Return the files that remain."""
        for stem in sorted({path.stem for path in labels if Path(path.stem).suffix.lower() in SOURCE_SUFFIXES}):
            ours, theirs = ([path for path in paths if path.stem == stem] for paths in (labels, truths))
            if len(ours) == len(theirs) == 1:
                self._add(ours[0], theirs[0])
                labels, truths = ([path for path in paths if path.stem != stem] for paths in (labels, truths))
        return labels, truths

    def _add(self, labels: Path, truth: Path) -> None:
        self.pairs.append(Pair(labels.relative_to(self._labels).as_posix(), labels, truth))


def _existing(name: str, path: FilePath) -> Path:
    if path == "":
        raise ValueError(f"{name} is empty; name a folder or a file")
    if not Path(path).exists():
        raise ValueError(f"{path} does not exist")
    return Path(path)


def _either(suffixes: tuple[str, ...]) -> str:
    return f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"


def _image_name(path: Path) -> Path:
    """Return a/cat for both a/cat.mat and a/cat.jpg.png."""
    name = _without_suffix(path)
    return _without_suffix(name) if suffix_of(name.name) in SOURCE_SUFFIXES else name


def _without_suffix(path: Path) -> Path:
    return path.with_name(path.name[: -len(suffix_of(path.name))] or path.name)


def _share_out(labels: list[Path], truths: list[Path]) -> tuple[list[Path], list[Path]]:
    """Divide the files of a folder given for both sides: a file is its own truth only if there is no other."""
    if mats := [path for path in truths if path.suffix.lower() == MAT]:
        return labels, mats
    results = list(filter(is_result, labels))
    others = [path for path in labels if path not in results]
    return (results, others) if results and others else (labels, labels)


def _without_photographs(files: list[Path]) -> list[Path]:
    """Leave out the images that results among `files` were made from: a run may write beside its inputs."""
    sources = {os.path.realpath(source) for source in map(source_of, files) if source}
    return [path for path in files if os.path.realpath(path) not in sources]
