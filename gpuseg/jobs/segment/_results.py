"""One image's files: which of its results are finished, and writing the others without harm to the user's files."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuseg.io.files import despite_sweeps, write_file
from gpuseg.io.images.decode import Decoded, decode, sidecar_of
from gpuseg.io.images.encode import encode_jpeg
from gpuseg.io.images.places import Place, encode_tiff
from gpuseg.io.results.label_files import as_png, fits_png, is_whole, read_label_array
from gpuseg.io.results.layout import LABEL_ENDINGS, OVERLAY, PNG, TIFF
from gpuseg.io.results.listing import Listing, Source
from gpuseg.io.results.makers import maker_of
from gpuseg.io.results.marks import REVISION, ImageFile, is_own, is_result, read_mark, source_of, way_between
from gpuseg.io.results.walk import identity, suffix_of
from gpuseg.jobs._outcome import Outcome
from gpuseg.jobs.segment._batch import Loaded
from gpuseg.jobs.segment._masks import MaskFile, Masks
from gpuseg.jobs.segment._plan import Plan

LAST_BYTES = {".png": b"IEND\xaeB`\x82", ".jpg": b"\xff\xd9"}


class Ticket(NamedTuple):
    """What is left to do for an image, once it has labels and perhaps an overlay."""

    notes: tuple[str, ...]
    finish: Callable[[np.ndarray, np.ndarray | None], bytes | None]  # writes them, or returns members for a shard
    outdated: bool = False


class Results:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._output = plan, plan.base / plan.output
        self._last_way: tuple[tuple[str, str], str] = ("", ""), ""

    def load(self, source: Source) -> tuple[Loaded, Ticket] | Outcome | None:
        """Read an image, unless its results are finished."""
        file, stem = (
            ImageFile(Path(self._plan.base, source.path), source.slices),
            f"{self._output}{os.sep}{source.name}",
        )
        found = _existing(stem, *LABEL_ENDINGS, OVERLAY)
        if (not found and is_own(file.path)) or (self._masks and self._masks.holds(file.path)):
            return None
        terms, mask = self.terms(source)
        revisions = {ending: self._revision(path, file, terms) for ending, path in found.items()}
        kind = next((ending for ending in LABEL_ENDINGS if revisions.get(ending)), None)
        if found and not kind and is_own(file.path):
            return None
        decoded, outdated = None, False
        if kind and revisions[kind] != REVISION and not _is_8_bit_photograph(file.path):
            decoded = self.decode(source, file.path, file.read(), mask)
            if outdated := revisions[kind] > REVISION or not _stands(decoded, found[kind]):
                kind, revisions = None, {}
        has_overlay = bool(revisions.get(OVERLAY)) and (kind is not None or revisions[OVERLAY] == REVISION)
        if kind and (has_overlay or not self._plan.overlay):
            return Outcome(Path(source.path), skipped=True)

        decoded = decoded or self.decode(source, file.path, file.read(), mask)
        labels = stored_labels(found[kind], None, decoded.pixels.shape[1:]) if kind else None
        mark = self.mark(source, file, {name: terms[name] for name in terms if name != "lengths" or decoded.spacing})
        finish = partial(self._write, file.path, stem, mark, decoded.place, labels is not None, has_overlay)
        return Loaded(decoded.pixels, decoded.mask, labels, decoded.spacing), Ticket(decoded.notes, finish, outdated)

    def terms(self, source: Source) -> tuple[dict[str, object], MaskFile | None]:
        """Return what decides a source's results besides its content, and its mask file."""
        terms: dict[str, object] = {"settings": self._plan.settings, "lengths": self._plan.lengths}
        if suffix_of(source.name) in (".tif", ".tiff"):
            sidecar = sidecar_of(self._plan.base / source.path)
            terms["sidecar"] = sidecar and ImageFile(sidecar).sha256
        if source.slices:
            terms["slices"] = len(source.slices)
        mask = self._masks.of(source.name, source.path) if self._masks else None
        return terms | ({"mask": mask.sha256} if mask else {}), mask

    def decode(self, source: Source, path: Path, content: bytes | None, mask: MaskFile | None) -> Decoded:
        decoded = decode(path, content, self._plan.reading, source.slices)
        return mask.narrow(decoded, source.path, self._plan.reading.orient) if mask else decoded

    @cached_property
    def _masks(self) -> Masks | None:
        return Masks(self._plan.base / self._plan.mask) if self._plan.mask else None

    def mark(self, source: Source, file: ImageFile, terms: dict[str, object]) -> str:
        folders = os.path.dirname(source.name), os.path.dirname(source.path)  # noqa: PTH120, which is far quicker
        if folders != self._last_way[0]:
            self._last_way = folders, way_between(self._output / folders[0], self._plan.base / folders[1])
        return file.mark(self._last_way[1], terms)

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

    def _revision(self, result: Path, file: ImageFile, terms: dict[str, object]) -> int:
        """Return the revision of a finished result, or else 0."""
        try:
            return revision if (revision := file.gave(result, terms)) and _is_whole(result) else 0
        except (OSError, ValueError):
            return 0

    def _write(
        self,
        image: Path,
        stem: str,
        mark: str,
        place: Place | None,
        has_labels: bool,
        has_overlay: bool,
        labels: np.ndarray,
        overlay: np.ndarray | None,
    ) -> None:
        """Write an image's missing results, and remove those of its earlier ones that these do not replace."""
        encode: Callable[[np.ndarray, str], bytes]
        if place:
            encode, kind = place.encode, place.ending
        else:
            encode, kind = (as_png, PNG) if fits_png(labels) else (encode_tiff, TIFF)
        new = {} if has_labels else {Path(stem + kind): partial(encode, labels)}
        others = _existing(stem, *(ending for ending in LABEL_ENDINGS if ending != kind and not has_labels))
        stale = [path for path in others.values() if path.is_file() and not self._is_input(path)]
        if not has_overlay and overlay is not None:
            new[Path(stem + OVERLAY)] = partial(encode_jpeg, overlay)
        elif (
            not has_overlay
            and (path := _existing(stem, OVERLAY).get(OVERLAY))
            and is_result(path)
            and maker_of(path) != mark
        ):
            stale.append(path)
        for path in [*new, *stale]:
            self.check_replaceable(path, image)

        for path in stale if not self._plan.overwrite and '"slices":' not in mark else ():
            if (earlier := read_mark(path)) and "slices" in earlier.fingerprint:
                raise ValueError(f"{path} holds the labels of its whole series; name the folder, or pass --overwrite")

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
        if (labels := read_label_array(path, content)).shape in (size, (1, *size)):
            return labels.reshape(size)
    return None


def _existing(stem: str, *endings: str) -> dict[str, Path]:
    """In strings, as most images have no results yet, and paths cost as much as a small decode."""
    return {ending: Path(stem + ending) for ending in endings if os.access(stem + ending, os.F_OK)}


def _is_8_bit_photograph(path: Path) -> bool:
    """Tell from its first bytes a JPEG or PNG whose results of revision 1 stand."""
    with path.open("rb") as file:
        start = file.read(25)
    return start.startswith(b"\xff\xd8") or (start.startswith(b"\x89PNG") and start[-1] <= 8)


def _stands(decoded: Decoded, labels: Path) -> bool:
    """Tell whether revision 1 saw the same pixels, with the same black and white."""
    pixels = decoded.pixels
    same_range = pixels.itemsize == 1 or (pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 1)
    return decoded.is_plain and bool(same_range) and (pixels.ndim == 3 or labels.suffix == TIFF)


def _is_whole(result: Path) -> bool:
    """Tell a result from one that a power cut or a broken copy has cut short."""
    if (ending := LAST_BYTES.get(result.suffix)) is None:
        return is_whole(result)
    with result.open("rb") as file:
        file.seek(-len(ending), os.SEEK_END)
        return file.read() == ending
