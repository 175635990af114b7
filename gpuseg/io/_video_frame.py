"""A decoded frame, as files and folders both give it."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np


class Header(NamedTuple):
    """What holds for a whole video. `Video` explains the fields."""

    start: float = 0.0
    pixel_aspect: Fraction = Fraction(1)
    expected_frames: int | None = None


class TimedFrame(NamedTuple):
    pixels: np.ndarray  # (C, H, W), upright
    time: float
    header: Header
    name: str = "the frame"  # what a message calls it
