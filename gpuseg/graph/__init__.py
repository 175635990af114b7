"""Algorithms on edge lists, by Borůvka rounds and pointer jumping."""

from gpuseg.graph._felzenszwalb import felzenszwalb
from gpuseg.graph._forest import connected_components, spanning_forest
from gpuseg.graph._pixels import Graph, from_pixels

__all__ = ["Graph", "connected_components", "felzenszwalb", "from_pixels", "spanning_forest"]
