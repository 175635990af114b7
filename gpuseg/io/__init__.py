"""Reading and writing image and label files."""

from gpuseg.io._annotations import read_annotations, read_mask
from gpuseg.io._images import read_image, write_picture
from gpuseg.io._labels import read_labels, write_labels

__all__ = ["read_annotations", "read_image", "read_labels", "read_mask", "write_labels", "write_picture"]
