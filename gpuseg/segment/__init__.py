"""Images in, label maps out."""

from gpuseg.segment._felzenszwalb import felzenszwalb

__all__ = ["felzenszwalb"]
