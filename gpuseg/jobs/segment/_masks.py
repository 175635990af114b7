"""The mask files of `--mask`."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from gpuseg.io.images.decode import Decoded, Reading, decode
from gpuseg.io.images.nifti import on_grid
from gpuseg.io.images.places import Georeference, Place
from gpuseg.io.results.label_files import read_label_array
from gpuseg.io.results.marks import ImageFile
from gpuseg.io.results.walk import suffix_of

MASK_SUFFIXES = (".png", ".tif", ".tiff", ".nii.gz", ".nii", ".npy", ".bmp", ".gif")  # none with lossy pixels


class MaskFile(ImageFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._read = cache(self._read_once)

    def narrow(self, image: Decoded, name: str, orient: bool) -> Decoded:
        """Return an image with the pixels masked that are 0 or transparent here."""
        size, (keeps, place) = image.pixels.shape[1:], self._read(orient, image.pixels.ndim == 4)
        try:
            keeps = on_grid(keeps, place, image.place)
            if (
                isinstance(place, Georeference)
                and isinstance(image.place, Georeference)
                and not place.meets(image.place)
            ):
                raise ValueError("it lies elsewhere on the map; warp it to the image's grid")
        except ValueError as error:
            raise ValueError(f"cannot segment {name} with the mask {self.path}: {error}") from None
        if keeps.shape not in (size, size[-2:], (1, *size[-2:])):  # one slice serves all
            raise ValueError(f"cannot segment {name}: it has size {size}, and its mask {self.path} has {keeps.shape}")
        keeps = np.broadcast_to(keeps, size)
        return image._replace(mask=keeps if image.mask is None else keeps & image.mask)

    def _read_once(self, orient: bool, for_volume: bool) -> tuple[np.ndarray, Place | None]:
        suffix = suffix_of(self.path.name)
        is_stack = suffix in (".tif", ".tiff") or (suffix == ".npy" and np.load(self.path, mmap_mode="r").ndim > 2)
        mask = decode(self.path, None, Reading(orient, (for_volume and is_stack) or None))
        if mask.notes:
            raise ValueError(f"the mask {self.path} {mask.notes[0]}")
        keeps, shown = np.asarray(mask.pixels.any(0)), True if mask.mask is None else mask.mask
        if suffix in (".png", ".tif", ".tiff") and len(mask.pixels) == 3:
            with suppress(ValueError):  # a palette's index 0 may have any colour
                keeps = read_label_array(self.path).reshape(keeps.shape) != 0
        is_silhouette = mask.alpha is not None and mask.mask is not None and not (keeps & shown).any()
        return np.asarray(shown) if is_silhouette else keeps & shown, mask.place


class Masks:
    def __init__(self, path: Path) -> None:
        self._path, self._for_all = path, None if path.is_dir() else MaskFile(path)

    def holds(self, image: Path) -> bool:
        """Tell whether a file is itself a mask, as they may lie among the images."""
        return image.resolve().is_relative_to(self._path.resolve())

    def of(self, name: str, image: str) -> MaskFile:
        """Return the mask of a/cat.jpg: a/cat.jpg.png, or else a/cat.png, in any of the formats."""
        if self._for_all:
            return self._for_all
        stem = name[: len(name) - len(suffix_of(Path(name).name))]
        for path in (self._path / f"{start}{suffix}" for start in (name, stem) for suffix in MASK_SUFFIXES):
            if path.is_file():
                return MaskFile(path)
        raise ValueError(f"cannot segment {image}: it has no mask, such as {self._path / stem}.png")
