"""The orientation that a picture's EXIF or XMP data asks for."""

from typing import Any

from PIL import ExifTags, Image


def orientation_in(info: dict[Any, Any]) -> object:
    """Return the orientation in metadata that is keyed as in Pillow's `info`."""
    holder = Image.Image()
    holder.info = info
    try:
        return holder.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # of many types; viewers show a picture with damaged metadata as it is stored
        return None
