"""Turns pixels into vectors, and measures and transforms vectors."""

from gpuseg.features._distances import distances
from gpuseg.features._flow.optical_flow import optical_flow
from gpuseg.features._ica import ICA, ica
from gpuseg.features._pca import PCA, pca
from gpuseg.features._stack import stack
from gpuseg.features._standardize import standardize

__all__ = ["ICA", "PCA", "distances", "ica", "optical_flow", "pca", "stack", "standardize"]
