"""What `jobs` offers to the other packages, beyond its public names."""

from gpuseg.jobs._device import choose_device
from gpuseg.jobs.segment._ranks import Ranks, share_threads, under_torchrun

__all__ = ["Ranks", "choose_device", "share_threads", "under_torchrun"]
