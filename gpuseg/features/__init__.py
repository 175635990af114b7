"""Turns pixels into vectors, and measures and transforms vectors."""
