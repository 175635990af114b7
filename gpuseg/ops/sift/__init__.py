"""The hot steps of SIFT."""
