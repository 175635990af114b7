"""Pictures of label maps, as uint8 RGB tensors on the input's device."""

from gpuseg.viz._pictures import mean_colors, overlay_boundaries, random_colors

__all__ = ["mean_colors", "overlay_boundaries", "random_colors"]
