"""Work on label maps."""

from gpuseg.regions._boundaries import boundaries

__all__ = ["boundaries"]
