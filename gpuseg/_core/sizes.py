"""Limits on sizes, and which sizes go together. Processes that only read files use this, so it needs no torch."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

MAX_PIXELS = 2**28  # of an image or a chunk: an edge's pixel and its direction share 32 bits
FREE_PADDING = 2**16  # pixels of padding that cost less than starting another chunk
CGROUP_LIMITS = {"cgroup2": "memory.max", "cgroup": "memory.limit_in_bytes"}  # by the type of the mount


@cache
def host_bytes() -> int:
    """Return the memory that this process may use in all: the machine's, or its container's if that is less."""
    if sys.platform == "win32":  # no sysconf: the allocator is left to refuse
        return sys.maxsize
    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), cgroup_bytes(Path("/proc/self")))


def cgroup_bytes(process: Path) -> int:
    """Return the least memory limit on the control group of a /proc entry and on the groups above it."""
    limits = [sys.maxsize]
    with suppress(OSError, ValueError):  # a system without control groups
        for file in _limit_files(process):
            with suppress(OSError, ValueError):  # a group without a limit has no file, or "max" in it
                limits.append(int(file.read_bytes()))
    return min(limits)


def _limit_files(process: Path) -> Iterator[Path]:
    groups = {}
    for line in os.fsdecode((process / "cgroup").read_bytes()).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(group)
    for line in os.fsdecode((process / "mountinfo").read_bytes()).splitlines():
        mount, _, system = line.partition(" - ")
        if (kind := system.partition(" ")[0]) in groups:
            # A container's mount shows only the groups under `root`. A space in a name is written \040.
            root, point = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), at) for at in mount.split()[3:5])
            if groups[kind].is_relative_to(root) and ".." not in (below := groups[kind].relative_to(root)).parts:
                yield from (Path(point, group, CGROUP_LIMITS[kind]) for group in (below, *below.parents))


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
