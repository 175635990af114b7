"""Batched clustering of point sets."""
