"""Turns pixels into vectors, and measures and transforms vectors."""

from gpuseg.features._distances import distances

__all__ = ["distances"]
