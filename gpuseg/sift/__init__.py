"""Batched SIFT (Lowe, IJCV 2004): scale space, keypoints, descriptors, matching and finding an object."""

from gpuseg.sift._keypoints import Keypoints

__all__ = ["Keypoints"]
