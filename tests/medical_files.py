"""Small DICOM files."""

from pathlib import Path

import numpy as np
import pytest

pydicom = pytest.importorskip("pydicom")


def ball(size=(10, 24, 28), inside=1000, outside=100):
    """Return (D, H, W) int16: a ball off the centre, with some noise, and its bool mask."""
    z, y, x = np.indices(size)
    mask = (3 * (z - size[0] * 0.45)) ** 2 + (y - size[1] * 0.4) ** 2 + (x - size[2] * 0.6) ** 2 < 64
    return (np.where(mask, inside, outside) + np.random.default_rng(0).integers(10, size=size)).astype(np.int16), mask


def dicom(pixels, photometric="MONOCHROME2", bits=None, **attributes):
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.SOPClassUID, dataset.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
    dataset.set_pixel_data(np.ascontiguousarray(pixels), photometric, bits or 8 * pixels.itemsize)
    dataset.update(attributes)
    return dataset


def save_dicom(path, dataset):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_series(folder, volume, name="{}.dcm", first=0, **attributes):
    """Write coronal slices 3 mm apart, under names and numbers that are out of order."""
    grid = {"PixelSpacing": [0.5, 0.8], "ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}
    paths = []
    for depth, number in enumerate(first + np.random.default_rng(0).permutation(len(volume))):
        place = {"ImagePositionPatient": [10, 20 + 3 * depth, 30], "InstanceNumber": int(number)}
        paths.append(save_dicom(Path(folder, name.format(number)), dicom(volume[depth], **grid | place | attributes)))
    return paths
