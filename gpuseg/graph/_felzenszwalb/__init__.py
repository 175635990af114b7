"""Felzenszwalb-Huttenlocher merging in Borůvka rounds."""
