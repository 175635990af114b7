"""What every process of a run must know about its files."""

from pathlib import Path
from typing import NamedTuple


class Plan(NamedTuple):
    inputs: tuple[Path, ...]
    output: Path
    settings: str  # the digest of run.json
    overlay: bool
    overwrite: bool
    orient: bool
    volumes: bool
    base: Path = Path()  # where relative paths start, for a worker that runs in another folder
