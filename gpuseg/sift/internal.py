"""What `sift` offers to the other packages, beyond its public names."""

from gpuseg.sift._sets import KeypointSets, Sets, check_pairs, is_list, keypoint_batch

__all__ = ["KeypointSets", "Sets", "check_pairs", "is_list", "keypoint_batch"]
