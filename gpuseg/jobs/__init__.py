"""Runs over files: from images to label files, from those to scores, and from videos to masks and cuts."""

from gpuseg.jobs._evaluation import EvaluateJob, Failure, Scored, overall
from gpuseg.jobs._foreground import ForegroundJob
from gpuseg.jobs._job import SegmentJob
from gpuseg.jobs._methods import labelling_function
from gpuseg.jobs._outcome import Outcome, RunStopped
from gpuseg.jobs._shots import Cut, ShotsJob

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
