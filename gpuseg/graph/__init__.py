"""Algorithms on edge lists, by Borůvka rounds and pointer jumping, and the minimum cut of pixel grids."""

from gpuseg.graph._felzenszwalb.felzenszwalb import felzenszwalb
from gpuseg.graph._forest import connected_components, spanning_forest
from gpuseg.graph._min_cut.min_cut import MinCut, grid_min_cut
from gpuseg.graph._pixels import Graph, from_pixels

__all__ = ["Graph", "MinCut", "connected_components", "felzenszwalb", "from_pixels", "grid_min_cut", "spanning_forest"]
