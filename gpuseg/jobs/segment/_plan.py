"""What every process of a run must know about its files."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpuseg.io.images.decode import Reading


class Plan(NamedTuple):
    inputs: tuple[Path, ...]
    output: Path
    settings: str  # the digest of run.json
    overlay: bool
    overwrite: bool
    reading: Reading
    mask: Path | None  # a file for all images, or a folder with one for each
    spacing: Sequence[float] | None  # the user's, in place of each file's own
    lengths: list[str]  # the parameters that were given in the units of a file's spacing
    base: Path = Path()  # where relative paths start, for a worker that runs in another folder
