"""`gpuseg measure`."""
