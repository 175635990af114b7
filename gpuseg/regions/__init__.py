"""Work on label maps."""

from gpuseg.regions._adjacency import Adjacency, PackedAdjacency, adjacency
from gpuseg.regions._boundaries import boundaries
from gpuseg.regions._histograms import histograms
from gpuseg.regions._pool import paint, pool
from gpuseg.regions._properties import Properties, properties

__all__ = [
    "Adjacency",
    "PackedAdjacency",
    "Properties",
    "adjacency",
    "boundaries",
    "histograms",
    "paint",
    "pool",
    "properties",
]
