"""Pictures of label maps and keypoints, as uint8 RGB tensors on the input's device, and plots of dendrograms."""

from gpuseg.viz._dendrogram import dendrogram
from gpuseg.viz._keypoints import keypoints, matches, outline
from gpuseg.viz._pictures import mean_colors, overlay_boundaries, random_colors

__all__ = ["dendrogram", "keypoints", "matches", "mean_colors", "outline", "overlay_boundaries", "random_colors"]
