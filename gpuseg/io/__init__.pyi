from .images.tensors import decode_image, read_image, read_valid, read_volume, write_picture
from .results.annotations import read_annotations, read_mask
from .results.labels import decode_labels, encode_labels, read_labels, write_labels
from .video.clips import Clip, Video, read_video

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
