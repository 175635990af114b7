"""Dataset runs: image files in, a folder of label files out."""

from gpuseg.jobs._job import Outcome, SegmentJob

__all__ = ["Outcome", "SegmentJob"]
