"""Quick shift: a density at every pixel, and links that climb it."""
