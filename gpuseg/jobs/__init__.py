"""Runs over folders: from image files to label files, and from those to scores."""

from gpuseg.jobs._evaluation import EvaluateJob, Failure, Scored, overall
from gpuseg.jobs._job import Outcome, SegmentJob
from gpuseg.jobs._methods import labelling_function

__all__ = ["EvaluateJob", "Failure", "Outcome", "Scored", "SegmentJob", "labelling_function", "overall"]
