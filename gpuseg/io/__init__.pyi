from ._annotations import read_annotations, read_mask
from ._images import decode_image, read_image, read_valid, read_volume, write_picture
from ._labels import decode_labels, encode_labels, read_labels, write_labels
from ._video import Clip, Video, read_video

__all__ = [
    "Clip",
    "Video",
    "decode_image",
    "decode_labels",
    "encode_labels",
    "read_annotations",
    "read_image",
    "read_labels",
    "read_mask",
    "read_valid",
    "read_video",
    "read_volume",
    "write_labels",
    "write_picture",
]
