"""Images in, label maps out."""

from gpuseg.segment._agglomerative import agglomerative
from gpuseg.segment._felzenszwalb import felzenszwalb
from gpuseg.segment._mean_shift import mean_shift
from gpuseg.segment._pixel_clusters import gaussian_mixture, kmeans

__all__ = ["agglomerative", "felzenszwalb", "gaussian_mixture", "kmeans", "mean_shift"]
