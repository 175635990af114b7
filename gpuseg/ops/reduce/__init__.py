"""Sums, extremes and numbering by group."""
