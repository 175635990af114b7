from ._evaluation import EvaluateJob, Failure, Scored, overall
from ._foreground import ForegroundJob
from ._methods import labelling_function
from ._outcome import Outcome, RunStopped
from ._shots import Cut, ShotsJob
from .segment._job import SegmentJob

__all__ = [
    "Cut",
    "EvaluateJob",
    "Failure",
    "ForegroundJob",
    "Outcome",
    "RunStopped",
    "Scored",
    "SegmentJob",
    "ShotsJob",
    "labelling_function",
    "overall",
]
