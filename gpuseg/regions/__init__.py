"""Work on label maps."""

from gpuseg.regions._adjacency import Adjacency, PackedAdjacency, adjacency
from gpuseg.regions._boundaries import boundaries
from gpuseg.regions._coco import to_coco
from gpuseg.regions._distance import distance_transform
from gpuseg.regions._histograms import histograms
from gpuseg.regions._packing import count_rows, pack, unpack
from gpuseg.regions._pool import paint, pool
from gpuseg.regions._properties import Properties, properties
from gpuseg.regions._relabel import connected_components, merge_small, relabel
from gpuseg.regions._resize import resize
from gpuseg.regions._snap import snap

__all__ = [
    "Adjacency",
    "PackedAdjacency",
    "Properties",
    "adjacency",
    "boundaries",
    "connected_components",
    "count_rows",
    "distance_transform",
    "histograms",
    "merge_small",
    "pack",
    "paint",
    "pool",
    "properties",
    "relabel",
    "resize",
    "snap",
    "to_coco",
    "unpack",
]
