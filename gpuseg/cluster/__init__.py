"""Batched clustering of point sets."""

from gpuseg.cluster._dendrogram import Dendrogram
from gpuseg.cluster._divisive.divisive import divisive
from gpuseg.cluster._kmeans.codebook import Codebook
from gpuseg.cluster._kmeans.kmeans import KMeans, assign, kmeans
from gpuseg.cluster._linkage.linkage import linkage
from gpuseg.cluster._mean_shift.mean_shift import MeanShift, estimate_bandwidth, mean_shift
from gpuseg.cluster._mixture.mixture import Mixture, gaussian_mixture
from gpuseg.cluster._spectral.spectral import Spectral, spectral

__all__ = [
    "Codebook",
    "Dendrogram",
    "KMeans",
    "MeanShift",
    "Mixture",
    "Spectral",
    "assign",
    "divisive",
    "estimate_bandwidth",
    "gaussian_mixture",
    "kmeans",
    "linkage",
    "mean_shift",
    "spectral",
]
