"""Normalized cuts."""
