"""k-means and codebooks."""
