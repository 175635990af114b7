"""Trees of regions."""
