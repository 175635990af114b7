"""Tar archives that are read at offsets, and copied with further members among their own."""

import os
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from gpuseg.io.files import reading

BLOCK = tarfile.BLOCKSIZE
LARGEST_RECORD = 2**20
COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
COPY_BYTES = 2**20


class Entry(NamedTuple):
    name: str
    offset: int  # of its content
    size: int
    time: int
    is_plain: bool  # not a link, a device or a sparse file

    @property
    def end(self) -> int:
        """Where the next member's header starts."""
        return self.offset + self.size + -self.size % BLOCK


class Splice(NamedTuple):
    """One stretch of a copy. Stretches can be written in any order, and more than once."""

    start: int  # in the original
    position: int  # in the copy
    insertions: Sequence[tuple[int, bytes]]  # the original is copied up to each offset, and the bytes then follow


def list_entries(path: Path) -> list[Entry]:
    """Return the members other than folders. Raise a ValueError unless the archive is whole."""
    with reading(path) as file:
        if file.peek(8).startswith(COMPRESSED):
            raise ValueError("it is compressed; shards are plain .tar files, so decompress it")
        try:
            with tarfile.open(fileobj=file, mode="r:") as archive:
                members, end = archive.getmembers(), archive.offset
        except tarfile.ReadError as error:
            raise ValueError(f"it is truncated or damaged, or no tar archive ({error})") from None
        # tarfile takes a missing or damaged header for the end. That is two blocks of zeros, padded to a record: of
        # the usual size, or a power of two. More zeros are the space reserved for a download that stopped.
        size = file.seek(0, os.SEEK_END)
        record = max(tarfile.RECORDSIZE, min(size & -size, LARGEST_RECORD))
        file.seek(end)
        if not 0 <= size - end - 2 * BLOCK < record or file.read().strip(b"\0"):
            raise ValueError(f"it is truncated or damaged after {len(members):,} members, at byte {end:,}")
        return [
            Entry(one.name, one.offset_data, one.size, int(one.mtime), one.isreg() and not one.issparse())
            for one in members
            if not one.isdir()
        ]


def read_entry(path: Path, entry: Entry) -> bytes:
    with path.open("rb", buffering=0) as file:
        file.seek(entry.offset)
        return file.read(entry.size)


def encode_member(name: str, content: bytes, time: int) -> bytes:
    header = tarfile.TarInfo(name)
    header.size, header.mtime = len(content), time
    return header.tobuf() + content + bytes(-len(content) % BLOCK)


def encode_comment(text: str) -> bytes:
    """Return a pax global header to start an archive with. Readers do not take it for a member."""
    return tarfile.TarInfo.create_pax_global_header({"comment": text})


def comment_in(file: BinaryIO) -> str:
    """Return the text of `encode_comment`, or nothing if the archive has none."""
    header = tarfile.TarInfo.frombuf(file.read(BLOCK), "utf-8", "surrogateescape")
    records = file.read(min(header.size, COPY_BYTES)) if header.type == tarfile.XGLTYPE else b""
    return records.partition(b" comment=")[2].partition(b"\n")[0].decode()


def write_splice(original: Path, copy: Path, splice: Splice) -> None:
    with original.open("rb", buffering=0) as source, copy.open("r+b") as target:
        source.seek(splice.start)
        target.seek(splice.position)
        for offset, content in splice.insertions:
            _copy(source, target, offset - source.seek(0, os.SEEK_CUR))
            target.write(content)


def _copy(source: BinaryIO, target: BinaryIO, count: int) -> None:
    while count:
        if not (piece := source.read(min(count, COPY_BYTES))):
            raise ValueError("it changed while it was being read")
        count -= target.write(piece)
