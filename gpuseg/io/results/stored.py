"""Finds the label file that a run wrote for each image of a dataset."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import ExifTags, Image
from torch import Tensor

from gpuseg.io.files import FilePath
from gpuseg.io.images.decode import Reading, decode
from gpuseg.io.images.raster import upright
from gpuseg.io.images.tensors import as_tensor
from gpuseg.io.results.labels import read_labels
from gpuseg.io.results.layout import LABEL_ENDINGS, PNG
from gpuseg.io.results.listing import Listing
from gpuseg.io.results.marks import ImageFile, is_own
from gpuseg.io.results.record import READING, record_above

INVERSE_ORIENTATION: dict[object, int] = {6: 8, 8: 6}  # each of the others undoes itself


class StoredLabels:
    """The arguments are those of `transforms.WithSegments`. `items` are the positions of the images with labels."""

    def __init__(
        self,
        dataset: Any,
        labels: FilePath,
        paths: Sequence[FilePath] | None,
        root: FilePath | None,
        skip_missing: bool,
    ) -> None:
        self._folder = Path(labels).absolute()
        if not self._folder.is_dir():
            raise ValueError(f"labels must be a folder that gpuseg segment wrote, got {labels}")
        settings: dict[str, Any] = READING | record_above(self._folder)
        self._reading = Reading(settings["orient"], settings["volumes"] or None, settings["channels"])
        self._series: dict[str, list[str]] = {}

        self.reads_images = isinstance(dataset, str | os.PathLike)
        if self.reads_images:
            if paths is None:
                listing = Listing([Path(dataset).absolute()])
                paths, self._series = list(listing.paths()), listing.series
            root = root or dataset
        else:
            paths, root = _files_of(dataset, paths, root)
        self._root = Path(root).expanduser().absolute()
        self._names = [os.path.relpath(path, self._root) for path in paths]

        found = [item for item in range(len(self._names)) if self._label_file(item)]
        self.items = torch.tensor(found, dtype=torch.int64, device="cpu")
        missing = set(range(len(self._names))).difference(found)
        if self.reads_images:  # the labels may lie among the images
            missing = {item for item in missing if not is_own(self._root / self._names[item])}
        if missing and not (skip_missing and found):
            name = self._names[min(missing)]
            raise ValueError(
                f"labels are missing for {len(missing):,} images, such as {self._folder / name}{PNG} for "
                f"{self._root / name}; run gpuseg segment on them, name the folder that mirrors {self._root}, "
                "or pass skip_missing=True if the others have theirs"
            )

    def image(self, item: int) -> Tensor:
        path, reading = self._root / self._names[item], self._reading
        if (self._label_file(item) or "").endswith(PNG):  # even of a z-stack, in a folder of revision 1
            reading = reading._replace(volume=False)
        pixels = decode(path, None, reading, self._series.get(str(path), ())).pixels
        return as_tensor(pixels[None] if pixels.ndim == 4 else pixels)

    def labels(self, item: int, image: Tensor | Image.Image) -> Tensor:
        """Return an item's labels, laid out as its `image` is."""
        path = self._label_file(item) or f"{self._folder / self._names[item]}{PNG}"
        labels, source = read_labels(path), self._root / self._names[item]
        if source.is_file() and ImageFile(source, self._series.get(str(source), ())).differs_from_source_of(Path(path)):
            raise ValueError(
                f"{path} was made from another image than {source}, or from an earlier version of it; "
                "run gpuseg segment again"
            )
        if isinstance(image, Image.Image):
            image.load()  # Pillow turns a TIFF as it loads it, and drops the tag
            if self._reading.orient and (pending := image.getexif().get(ExifTags.Base.Orientation)):
                labels = torch.from_numpy(upright(labels.numpy(), INVERSE_ORIENTATION.get(pending, pending)).copy())
        size = image.size[::-1] if isinstance(image, Image.Image) else tuple(image.shape[-2:])
        if labels.shape[-2:] != size:
            raise ValueError(
                f"{path} is {tuple(labels.shape[-2:])} and its image {size}; run gpuseg segment again, with "
                "--no-orient if the dataset ignores EXIF orientation, and resize only in the wrapper's transform"
            )
        return labels

    def _label_file(self, item: int) -> str | None:
        stem = f"{self._folder}{os.sep}{self._names[item]}"
        return next(filter(os.path.isfile, (stem + ending for ending in LABEL_ENDINGS)), None)


def _files_of(dataset: Any, paths: Sequence[FilePath] | None, root: FilePath | None) -> tuple[Sequence, FilePath]:
    # torchvision also lists a lone target_transform under `transforms`.
    if getattr(dataset, "transform", None) is not None or (
        getattr(dataset, "transforms", None) is not None and getattr(dataset, "target_transform", None) is None
    ):
        raise ValueError(
            "dataset must have no transform of its own, which would move an image without its labels; "
            "pass it as the wrapper's transform="
        )
    if paths is None and hasattr(dataset, "samples"):
        paths = [path for path, *_ in dataset.samples]
    root = root or getattr(dataset, "root", None)
    if paths is None or root is None:
        raise ValueError(f"paths and root must name the image files of a {type(dataset).__name__}, and their folder")
    if len(paths) != len(dataset):
        raise ValueError(f"paths must name one file for each of the {len(dataset):,} samples, got {len(paths):,}")
    return paths, root
