"""Reading and writing image and label files."""

from gpuseg.io._images import read_image, write_picture
from gpuseg.io._labels import read_labels, write_labels

__all__ = ["read_image", "read_labels", "write_labels", "write_picture"]
