"""Limits on sizes, and which sizes go together. Processes that only read files use this, so it needs no torch."""

import math
import os
import sys
from collections.abc import Iterator

MAX_PIXELS = 2**28  # of an image or a chunk: an edge's pixel and its direction share 32 bits
FREE_PADDING = 2**16  # pixels of padding that cost less than starting another chunk


def host_bytes() -> int:
    """Return the memory that this machine has in all."""
    if sys.platform == "win32":  # no sysconf: the allocator is left to refuse
        return sys.maxsize
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def check_room(what: str, needed: int, place: str, total: int, remedy: str) -> None:
    """Refuse work that needs more than the `total` bytes of a place, before any of it is allocated."""
    if needed > total:
        raise ValueError(
            f"{what} needs about {needed / 2**30:,.1f} GiB, and {place} has {total / 2**30:,.1f} GiB; {remedy}"
        )


def group_by_size(sizes: dict[int, tuple[int, ...]], max_pixels: int) -> Iterator[list[int]]:
    """Yield groups of items that fit in `max_pixels` once padded, and are no more than a third padding."""
    group: list[int] = []
    canvas: tuple[int, ...] = ()
    pixels = 0
    for item in sorted(sizes, key=sizes.__getitem__):
        size = sizes[item]
        canvas, pixels = tuple(map(max, canvas or size, size)), pixels + math.prod(size)
        if group and (len(group) + 1) * math.prod(canvas) > min(max_pixels, 1.5 * pixels + FREE_PADDING):
            yield group
            group, canvas, pixels = [], size, math.prod(size)
        group.append(item)
    yield group
