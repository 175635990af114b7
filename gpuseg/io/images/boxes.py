"""The framing that HEIF and JP2 files share: a row of boxes, each with its length and type."""

import struct
from collections.abc import Iterator

HEAD = struct.Struct(">I4s")
LONG_HEAD_BYTES = 16


def boxes(data: bytes) -> Iterator[tuple[bytes, slice]]:
    """Yield each box's type and the place of its content, and stop at whatever is not a whole box."""
    at = 0
    while at + HEAD.size <= len(data):
        length, kind = HEAD.unpack_from(data, at)
        start = at + HEAD.size
        if length == 1:
            length, start = int.from_bytes(data[start : at + LONG_HEAD_BYTES]), at + LONG_HEAD_BYTES
        at = at + length if length else len(data)
        if not (start <= at <= len(data) and kind.strip().isalnum()):
            return
        yield kind, slice(start, at)
