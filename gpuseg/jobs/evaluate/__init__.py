"""`gpuseg evaluate`."""
