"""Reading and writing image, label and video files."""

from gpuseg.io._annotations import read_annotations, read_mask
from gpuseg.io._images import read_image, read_volume, write_picture
from gpuseg.io._labels import read_labels, write_labels
from gpuseg.io._video import Clip, Video, read_video

__all__ = [
    "Clip",
    "Video",
    "read_annotations",
    "read_image",
    "read_labels",
    "read_mask",
    "read_video",
    "read_volume",
    "write_labels",
    "write_picture",
]
