"""The mask files of `--mask`."""

from functools import cached_property
from pathlib import Path

import numpy as np

from gpuseg.io._decode import Decoded, Reading, decode
from gpuseg.jobs._marks import ImageFile
from gpuseg.jobs._walk import suffix_of

MASK_SUFFIXES = (".png", ".tif", ".tiff", ".nii.gz", ".nii", ".npy", ".bmp", ".gif")  # none with lossy pixels


class MaskFile(ImageFile):
    def narrow(self, image: Decoded, name: str, orient: bool) -> Decoded:
        """Return an image with the pixels masked that are 0 or transparent here."""
        size, keeps = image.pixels.shape[1:], self._keeps(orient, image.pixels.ndim == 4)
        if keeps.shape not in (size, size[-2:], (1, *size[-2:])):  # one slice serves all
            raise ValueError(f"cannot segment {name}: it has size {size}, and its mask {self.path} has {keeps.shape}")
        keeps = np.broadcast_to(keeps, size)
        return image._replace(mask=keeps if image.mask is None else keeps & image.mask)

    def _keeps(self, orient: bool, for_volume: bool) -> np.ndarray:
        if for_volume not in self._decoded:
            is_stack = for_volume and suffix_of(self.path.name) in (".tif", ".tiff", ".npy")
            is_stack = is_stack and (self.path.suffix != ".npy" or np.load(self.path, mmap_mode="r").ndim > 2)
            mask = decode(self.path, None, Reading(orient, is_stack or None))
            is_cutout = mask.alpha is not None and mask.mask is not None
            shown = True if mask.mask is None else mask.mask
            self._decoded[for_volume] = np.asarray(shown if is_cutout else mask.pixels.any(0) & shown)
        return self._decoded[for_volume]

    @cached_property
    def _decoded(self) -> dict[bool, np.ndarray]:
        return {}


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
