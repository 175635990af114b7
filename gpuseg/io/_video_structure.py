"""Compares the lengths that a container states with the bytes that are there.

Each function walks one format, and yields the offsets that it has reached. It raises an EOFError if the file ends
before it should, and a ValueError where the structure is broken.
"""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import BinaryIO
from uuid import UUID

TRUNCATED = "the file is truncated"
DAMAGED = "the file is damaged or cut short there"

SEGMENT, CLUSTER = 0x18538067, 0x1F43B675
IN_CLUSTER = (0xA3, 0xA0, 0xE7, 0xA7, 0xAB, 0xAF, 0x5854, 0xBF, 0xEC)  # blocks, their bookkeeping, checksum, padding
BESIDE_CLUSTER = (0x1A45DFA3, 0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367)
ASF_FILE_PROPERTIES = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
HEADER_BYTES = 2**16

Read = Callable[[int, int], bytes]  # (offset, count); fewer bytes come back at the end of the file


class Structure:
    """Walks a file in step with its decoder, so that a fault is met after the frames before it."""

    def __init__(self, file: BinaryIO, format_name: str) -> None:
        def read(offset: int, count: int) -> bytes:
            file.seek(max(offset, 0))
            return file.read(count)

        walk = WALKS.get(format_name.split(",")[0])
        self._offsets = walk(read, file.seek(0, os.SEEK_END)) if walk else iter(())
        self._reached, self._cut_short = 0, False

    def check_up_to(self, offset: float) -> None:
        try:
            while self._reached <= offset and (reached := next(self._offsets, None)) is not None:
                self._reached = reached
        except EOFError:
            self._cut_short = True
            raise ValueError(TRUNCATED) from None

    def is_cut_short(self) -> bool:
        with suppress(OSError, ValueError):
            self.check_up_to(float("inf"))
        return self._cut_short


def _ends_at(end: float, size: int) -> Iterator[int]:
    yield size
    if end > size:
        raise EOFError


def _mp4(read: Read, size: int) -> Iterator[int]:
    """Boxes: a length that includes the header, and a name. Cameras append trailers that are not boxes."""
    offset, name, fragmented = 0, b"", False
    while offset < size:
        header = read(offset, 16)
        length, name, long_length = struct.unpack(">I4sQ", header.ljust(16, b"\0"))
        length = long_length if length == 1 else length
        if len(header) < 8 and fragmented:
            raise EOFError
        if length < 8 or (offset + length > size and name not in (b"mdat", b"moov", b"moof")):
            return
        offset, fragmented = offset + length, fragmented or name == b"moof"
        yield offset
    if offset > size or name == b"moof":  # the header of a fragment, without its frames
        raise EOFError


def _matroska(read: Read, size: int) -> Iterator[int]:
    """Elements: an identifier and a length, in each of which the leading zeros count the further bytes."""
    offset, promised, segment_end = 0, 0, None
    while offset < min(size, segment_end or size):
        header = read(offset, 20).ljust(20, b"\x80")
        name_bytes = 9 - header[0].bit_length()
        length_bytes = 9 - header[name_bytes].bit_length()
        body, unknown = offset + name_bytes + length_bytes, 2 ** (7 * length_bytes) - 1
        name = int.from_bytes(header[:name_bytes])
        length = int.from_bytes(header[name_bytes : name_bytes + length_bytes]) & unknown
        if body > size:
            raise EOFError
        if name not in (SEGMENT, CLUSTER, *IN_CLUSTER, *BESIDE_CLUSTER) or length_bytes > 8:
            raise ValueError(DAMAGED)
        if length != unknown:  # a live recording does not know its length
            promised = max(promised, body + length)
            segment_end = body + length if name == SEGMENT else segment_end
        offset = body if name in (SEGMENT, CLUSTER) else body + length
        yield offset
    if promised > size:
        raise EOFError


def _avi(read: Read, size: int) -> Iterator[int]:
    """One RIFF chunk for each gigabyte. One that was written to a pipe has no length."""
    offset = 0
    while (header := read(offset, 8)).startswith(b"RIFF") and header[4:] != b"\xff" * 4:
        offset += 8 + int.from_bytes(header[4:], "little")
    return _ends_at(offset, size)


def _transport_stream(read: Read, size: int) -> Iterator[int]:
    """Packets of 188 bytes that begin with "G", perhaps with 4 bytes before them or 16 after."""
    head = read(0, HEADER_BYTES)
    layouts = ((first, stride) for first in range(len(head)) for stride in (188, 192, 204))
    offset, stride = next((each for each in layouts if head[each[0] :: each[1]].startswith(b"GGG")), (size, 188))
    while offset < size:
        marks = read(offset, 256 * stride)[::stride]
        intact = len(marks) - len(marks.lstrip(b"G"))
        offset += intact * stride
        yield min(offset, size) - stride
        if intact < len(marks):
            raise ValueError(DAMAGED)
    if offset - size > (4 if stride == 192 else 0):
        raise EOFError


def _program_stream(read: Read, size: int) -> Iterator[int]:
    """Pack headers, and packets that state their length, each after the bytes 0, 0, 1. Zeros may pad between them."""
    offset = max(read(0, HEADER_BYTES).find(b"\0\0\1\xba"), 0)
    while offset < size:
        header = read(offset, 14).ljust(14, b"\xff")
        if header.startswith(b"\0\0\0"):
            offset += 1 if offset + 3 < size else 3
        elif offset + 4 > size:
            raise EOFError
        elif not header.startswith(b"\0\0\1"):
            raise ValueError(DAMAGED)
        elif header[3] == 0xBA:
            offset += 14 + (header[13] & 7) if header[4] >> 6 == 1 else 12  # MPEG-2, or MPEG-1
        else:
            offset += 4 if header[3] == 0xB9 else 6 + int.from_bytes(header[4:6])
        yield offset
    if offset > size:
        raise EOFError


def _flv(read: Read, size: int) -> Iterator[int]:
    """Tags, each followed by its length. The metadata may state the size of the file."""
    last_length = int.from_bytes(read(size - 4, 4))
    whole = last_length < size and int.from_bytes(read(size - 4 - last_length + 1, 3)) + 11 == last_length
    stated = read(0, HEADER_BYTES).partition(b"\x08filesize\0")[2][:8].ljust(8, b"\0")
    return _ends_at(struct.unpack(">d", stated)[0] if whole else size + 1, size)


def _asf(read: Read, size: int) -> Iterator[int]:
    stated = read(0, HEADER_BYTES).partition(ASF_FILE_PROPERTIES)[2][24:32]
    return _ends_at(int.from_bytes(stated, "little"), size)


def _gif(read: Read, size: int) -> Iterator[int]:
    """Extensions ("!") and pictures (","), whose data is in pieces that begin with their length, and then ";"."""

    def byte(offset: int) -> int:
        if offset >= size:
            raise EOFError
        return read(offset, 1)[0]

    def palette_bytes(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    offset = 13 + palette_bytes(byte(10))
    while (kind := chr(byte(offset))) != ";":
        if kind not in "!,":
            raise ValueError(DAMAGED)
        offset += 2 if kind == "!" else 11 + palette_bytes(byte(offset + 9))
        while length := byte(offset):
            offset += 1 + length
        offset += 1
        yield offset


def _y4m(read: Read, size: int) -> Iterator[int]:
    """A line of text, then frames of one length, each after the line "FRAME"."""
    first = offset = read(0, HEADER_BYTES).find(b"\n") + 1
    while offset < size and (found := read(offset + 1, HEADER_BYTES + 5).find(b"FRAME\n")) < 0:
        offset += HEADER_BYTES
    stride = offset + 1 + found - first if offset < size else 1
    return _ends_at(size + (size - first) % stride, size)


WALKS = {
    "mov": _mp4,
    "matroska": _matroska,
    "avi": _avi,
    "mpegts": _transport_stream,
    "mpeg": _program_stream,
    "flv": _flv,
    "asf": _asf,
    "gif": _gif,
    "yuv4mpegpipe": _y4m,
}
