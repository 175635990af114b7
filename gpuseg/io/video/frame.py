"""A decoded frame, as files, stacks and folders all give it."""

from enum import Enum
from fractions import Fraction
from typing import NamedTuple

import numpy as np


class Flaw(Enum):
    """What reading goes on past. A value is the note about it, which follows the video's name."""

    DAMAGE = "is damaged at {frames}; what decodes was read, and lost frames leave gaps in the times"
    LOST_SOME = "is damaged: it holds fewer frames than it states, and times after the loss are early"
    LOST_END = "is damaged at its end, or states too long a duration; its last frames may be lost"
    LATE_START = "begins between key frames; it was read from the next one"
    SIZE = "changes size at {frames}; all frames are scaled to the size of the first"
    FORMAT = "changes its bit depth or channels at {frames}; all frames are converted to those of the first"
    SLICES = "has several slices at each time; only the first was read"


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


Decoded = TimedFrame | Flaw  # a flaw comes before the frame that it concerns
