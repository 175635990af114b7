"""Pictures of label maps, as uint8 RGB tensors on the input's device, and plots of dendrograms."""

from gpuseg.viz._dendrogram import dendrogram
from gpuseg.viz._pictures import mean_colors, overlay_boundaries, random_colors

__all__ = ["dendrogram", "mean_colors", "overlay_boundaries", "random_colors"]
