"""Checks the lengths that a file states, in the formats whose truncation FFmpeg takes for the end.

A walk goes through a file in step with its decoder. It yields the offsets up to which the file is intact, and raises a
ValueError at a fault.
"""

import os
import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO
from uuid import UUID

DAMAGED = "the file is truncated or damaged"

SEGMENT, CLUSTER = 0x18538067, 0x1F43B675
IN_CLUSTER = (0xA3, 0xA0, 0xE7, 0xA7, 0xAB, 0xAF, 0x5854, 0xBF, 0xEC)  # blocks, their bookkeeping, checksum, padding
BESIDE_CLUSTER = (0x1A45DFA3, 0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367)
ASF_FILE_PROPERTIES = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
HEADER_BYTES = 2**16
LONGEST_OGG_PAGE = 65_307

Read = Callable[[int, int], bytes]  # (offset, count); fewer bytes come back at the end of the file


def intact_offsets(file: BinaryIO, format_name: str) -> Iterator[int]:
    def read(offset: int, count: int) -> bytes:
        file.seek(max(offset, 0))
        return file.read(count)

    size = file.seek(0, os.SEEK_END)
    if walk := {"matroska,webm": _matroska, "mpegts": _transport_stream, "gif": _gif}.get(format_name):
        yield from walk(read, size)
    yield size
    if _stated_size(read, format_name) > size or (format_name == "ogg" and not _has_last_page(read, size)):
        raise ValueError(DAMAGED)


def _stated_size(read: Read, format_name: str) -> float:
    """Return the size that the header gives for the whole file, or 0."""
    if format_name == "flv":
        return struct.unpack(">d", read(0, HEADER_BYTES).partition(b"\x08filesize\0")[2][:8].ljust(8, b"\0"))[0]
    if format_name == "asf":
        return int.from_bytes(read(0, HEADER_BYTES).partition(ASF_FILE_PROPERTIES)[2][24:32], "little")
    end = 0  # an AVI has a RIFF chunk for each gigabyte; one that was written to a pipe has no length
    while (header := read(end, 8)).startswith(b"RIFF") and header[4:] != b"\xff" * 4:
        end += 8 + int.from_bytes(header[4:], "little")
    return end


def _has_last_page(read: Read, size: int) -> bool:
    """Tell whether an Ogg file ends with a whole page that is flagged as the last."""
    page = read(size - LONGEST_OGG_PAGE, LONGEST_OGG_PAGE).rpartition(b"OggS\0")[2]
    if len(page) < 22:
        return False
    flags, pieces = page[0], page[21]  # the length of each piece follows
    return bool(flags & 4) and len(page) >= 22 + pieces + sum(page[22 : 22 + pieces])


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
        if body > size or length_bytes > 8 or name not in (SEGMENT, CLUSTER, *IN_CLUSTER, *BESIDE_CLUSTER):
            raise ValueError(DAMAGED)
        if length != unknown:  # a live recording does not know its length
            promised = max(promised, body + length)
            segment_end = body + length if name == SEGMENT else segment_end
        offset = body if name in (SEGMENT, CLUSTER) else body + length
        yield offset
    if promised > size:
        raise ValueError(DAMAGED)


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
    if offset - size not in (0, 4 if stride == 192 else 0):
        raise ValueError(DAMAGED)


def _gif(read: Read, size: int) -> Iterator[int]:
    """Extensions ("!") and pictures (","), whose data is in pieces that begin with their length, and then ";"."""

    def byte(offset: int) -> int:
        if offset >= size:
            raise ValueError(DAMAGED)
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
