from ._methods import labelling_function
from ._outcome import Outcome, RunStopped
from .evaluate._job import EvaluateJob, Failure, Scored, overall
from .measure._job import MeasureJob
from .segment._job import SegmentJob
from .video._foreground import ForegroundJob
from .video._shots import Cut, ShotsJob

__all__ = [
    "Cut",
    "EvaluateJob",
    "Failure",
    "ForegroundJob",
    "MeasureJob",
    "Outcome",
    "RunStopped",
    "Scored",
    "SegmentJob",
    "ShotsJob",
    "labelling_function",
    "overall",
]
