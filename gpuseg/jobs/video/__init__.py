"""`gpuseg foreground` and `gpuseg shots`."""
