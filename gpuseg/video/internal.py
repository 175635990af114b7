"""What `video` offers to the other packages, beyond its public names."""

from gpuseg.video._range import StreamRanges, limits_at

__all__ = ["StreamRanges", "limits_at"]
