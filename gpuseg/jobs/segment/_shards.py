"""Tar shards in WebDataset's layout: which members are images, and the copy that holds their results too.

A sample is a run of members KEY.FIELD, where the key ends at the first dot of the file's name.
"""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuseg.io.files import SOFTWARE, writing
from gpuseg.io.images.encode import encode_jpeg
from gpuseg.io.results.label_files import as_npz
from gpuseg.io.results.layout import OVERLAY, SEGMENTS
from gpuseg.io.results.listing import CALIBRATED_SUFFIXES, SOURCE_SUFFIXES, Source
from gpuseg.io.results.locks import locked
from gpuseg.io.results.marks import REVISION, ImageFile, is_result
from gpuseg.io.results.tar import Entry, Splice, encode_comment, encode_member, list_entries, read_entry
from gpuseg.io.results.walk import suffix_of
from gpuseg.jobs._outcome import Outcome
from gpuseg.jobs.segment._batch import Loaded
from gpuseg.jobs.segment._plan import Plan
from gpuseg.jobs.segment._results import Results, Ticket, stored_labels

PICTURE_SUFFIXES = SOURCE_SUFFIXES - {".npy"}


class Member(NamedTuple):
    """An image in a shard that lacks a result."""

    path: str  # the shard's, and then the member's name
    archive: Path  # the shard, or an earlier run's copy of it
    entry: Entry
    stem: str  # of its results' names
    labels: Entry | None  # the stored ones, when only the overlay is missing
    has_overlay: bool


class Contents(NamedTuple):
    archive: ImageFile  # what the new copy is made from
    header: bytes  # to put before it; empty for an earlier copy, which has its own
    members: list[Member]
    finished: list[str]  # the paths of the other images


def open_shard(source: Source, plan: Plan, results: Results) -> Contents | None:
    """List what is left to do for a shard, or return None if it is itself a run's result."""
    shard, copy = ImageFile(plan.base / source.path), plan.base / plan.output / source.name
    if is_result(shard.path):
        return None
    terms, _ = results.terms(source)
    with suppress(OSError, ValueError):  # a copy that is cut short is made again
        if shard.gave(copy, terms) == REVISION:
            return _contents(source, ImageFile(copy), b"", list_entries(copy), plan.overlay)
    entries = list_entries(shard.path)
    if taken := next((entry.name for entry in entries if entry.name.endswith((SEGMENTS, OVERLAY))), None):
        raise ValueError(f"cannot segment {shard.path}: it holds {taken}, which is a result's name; use the original")
    try:
        results.check_replaceable(copy, shard.path)
    except ValueError as error:
        raise ValueError(f"cannot write the results of {shard.path}: {error}") from None
    if not any(suffix_of(entry.name) in CALIBRATED_SUFFIXES for entry in entries):
        del terms["lengths"]
    contents = _contents(source, shard, encode_comment(results.mark(source, shard, terms)), entries, plan.overlay)
    if not contents.members:
        raise ValueError(f"cannot segment {shard.path}: none of its {len(entries):,} members is an image")
    return contents


def load_member(member: Member, results: Results) -> tuple[Loaded, Ticket]:
    def finish(labels: np.ndarray, overlay: np.ndarray | None) -> bytes:
        new = {} if member.labels else {SEGMENTS: as_npz(labels)}
        if overlay is not None and not member.has_overlay:
            new[OVERLAY] = encode_jpeg(overlay, SOFTWARE)
        return b"".join(encode_member(member.stem + ending, data, member.entry.time) for ending, data in new.items())

    if not member.entry.is_plain:
        raise ValueError(f"cannot read {member.path}: it is a link or a special file; pack it with tar --dereference")
    content = read_entry(member.archive, member.entry)
    source = Source(member.path, member.entry.name)
    decoded, labels = results.decode(source, Path(member.path), content, results.terms(source)[1]), None
    if member.labels:
        labels = stored_labels(member.archive, read_entry(member.archive, member.labels), decoded.pixels.shape[1:])
        if labels is None:
            raise ValueError(f"the labels of {member.path} in {member.archive} are damaged; delete that copy")
    return Loaded(decoded.pixels, decoded.mask, labels, decoded.spacing), Ticket(decoded.notes, finish)


def _contents(source: Source, archive: ImageFile, header: bytes, entries: list[Entry], overlay: bool) -> Contents:
    members, finished, keys = [], [], set()
    visible = (entry for entry in entries if not _file_name(entry).startswith("."))
    for key, group in groupby(visible, _key):
        sample = list(group)
        images = _images(sample)
        main = None if key in keys else _main(images)  # an unsorted archive may scatter a sample
        for entry in images:
            path, stem = f"{source.path}/{entry.name}", key if entry is main else entry.name
            results = {one.name: one for one in sample[sample.index(entry) + 1 :][:2]}
            labels, has_overlay = results.get(stem + SEGMENTS), stem + OVERLAY in results
            if labels and (has_overlay or not overlay):
                finished.append(path)
            else:
                members.append(Member(path, archive.path, entry, stem, labels, has_overlay))
            keys.add(key)
    return Contents(archive, header, members, finished)


def _images(sample: list[Entry]) -> list[Entry]:
    images = [
        entry for entry in sample if suffix_of(entry.name) in PICTURE_SUFFIXES and not entry.name.endswith(OVERLAY)
    ]
    return images or [entry for entry in sample if suffix_of(entry.name) == ".npy"]  # beside a picture, an embedding


def _main(images: list[Entry]) -> Entry | None:
    """Return the image whose results are named by the key: the only one, or else 7.jpg rather than 7.depth.png."""
    return next(
        (
            entry
            for entry in images
            if len(images) == 1 or entry.name.lower() == _key(entry).lower() + suffix_of(entry.name)
        ),
        None,
    )


def _file_name(entry: Entry) -> str:
    return entry.name.rpartition("/")[2]


def _key(entry: Entry) -> str:
    folder, slash, name = entry.name.rpartition("/")
    return folder + slash + name.partition(".")[0]


class ShardCopy:
    """Plans a shard's copy, stretch by stretch, and gives it its name once all are written."""

    def __init__(self, source: Source, contents: Contents, plan: Plan) -> None:
        self.path, self.archive = Path(source.path), contents.archive
        self.outcomes = [Outcome(Path(path), skipped=True) for path in contents.finished]
        self.images = len(contents.finished) + len(contents.members)
        self.error: str | None = None
        self.part: Path | None = None  # made when first needed, so that an earlier copy that gains nothing stays
        self._target = plan.base / plan.output / source.name
        self._insertions = [(0, contents.header)] if contents.header else []
        self._copied = self._written = 0
        self._files = ExitStack()

    def add(self, members: Sequence[Member], results: Sequence[tuple[Any, bytes | None]]) -> Splice | None:
        """Take the results of the next members in order, and return the stretch that they complete."""
        for member, (outcome, content) in zip(members, results, strict=True):
            self.outcomes.append(outcome)
            if content:
                self._insertions.append(((member.labels or member.entry).end, content))
        if self.is_complete and (self.part or self._insertions):
            self._insertions.append((self.archive.size, b""))
        if not self._insertions or self.error:
            return None
        if self.part is None:
            self.part = Path(self._files.enter_context(writing(self._target)).name)
            self._files.enter_context(locked(self.part, exclusive=False))  # another run's sweep then spares it
        splice, self._insertions = Splice(self._copied, self._written, self._insertions), []
        self._copied = splice.insertions[-1][0]
        self._written += self._copied - splice.start + sum(len(content) for _, content in splice.insertions)
        return splice

    @property
    def is_complete(self) -> bool:
        return len(self.outcomes) == self.images

    def commit(self) -> None:
        if self.part:
            self.archive.check_unchanged()
        self._files.close()

    def discard(self) -> None:
        self._files.__exit__(GeneratorExit, GeneratorExit(), None)
