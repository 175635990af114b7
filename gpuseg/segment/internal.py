"""What `segment` offers to the other packages, beyond its public names."""

from gpuseg.segment._agglomerative import DEFAULT_SEGMENTS
from gpuseg.segment._hierarchy.one_cut import DEFAULT_LEVEL, hierarchy

__all__ = ["DEFAULT_LEVEL", "DEFAULT_SEGMENTS", "hierarchy"]
