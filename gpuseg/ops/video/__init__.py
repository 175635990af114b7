"""The hot steps of the background models."""
