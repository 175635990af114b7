"""What `segment` offers to the other packages, beyond its public names."""

from gpuseg.segment._agglomerative import DEFAULT_SEGMENTS
from gpuseg.segment._hierarchy.one_cut import DEFAULT_LEVEL, hierarchy
from gpuseg.segment._watershed.basins import flood, flood_bytes
from gpuseg.segment._watershed.gradient import watershed as gradient_watershed

__all__ = ["DEFAULT_LEVEL", "DEFAULT_SEGMENTS", "flood", "flood_bytes", "gradient_watershed", "hierarchy"]
