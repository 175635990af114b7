"""What every worker of a run must know."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from gpuseg.jobs._layout import Record


class Plan(NamedTuple):
    inputs: tuple[Path, ...]
    output: Path
    method: Callable[..., Tensor | list[Tensor]]
    parameters: dict[str, object]
    record: Record
    overlay: bool
    overwrite: bool
    orient: bool
    volumes: bool
    base: Path = Path()  # where relative paths start, for a worker that runs in another folder
