"""Minimum cuts of pixel grids, by push-relabel."""
