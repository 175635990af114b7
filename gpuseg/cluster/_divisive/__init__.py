"""Top-down hierarchical clustering."""
