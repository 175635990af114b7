"""What `metrics` offers to the other packages, beyond its public names."""

from gpuseg.metrics._boundaries import check_tolerance
from gpuseg.metrics._summary import Weighted, pooled, summarize

__all__ = ["Weighted", "check_tolerance", "pooled", "summarize"]
