import pickle
import shutil

import pytest
import torch
from PIL import ExifTags, Image
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from gpuseg import io, segment
from gpuseg.jobs import SegmentJob
from gpuseg.transforms import WithSegments
from tests.samples import same_partition, scenes

IMAGES = scenes(3, 3, 24, 32)
NAMES = ["train/cat/a [1].png", "train/dog/a [1].png", "train/dog/é.png"]


def run(folder, output="labels", **reading):
    job = SegmentJob([folder / "photos"], folder / output, segment.felzenszwalb, {"k": 50}, device="cpu", **reading)
    assert not any(outcome.error for outcome in job)


@pytest.fixture
def folder(tmp_path):
    for name, image in zip(NAMES, IMAGES, strict=True):
        io.write_picture(tmp_path / "photos" / name, image)
    run(tmp_path)
    return tmp_path


def test_a_folder_of_images(folder):
    dataset = pickle.loads(pickle.dumps(WithSegments(folder / "photos", folder / "labels")))
    for sample, image in zip(dataset, IMAGES, strict=True):
        assert type(sample["image"]) is tv_tensors.Image and sample["image"].equal(image)
        assert type(sample["segments"]) is tv_tensors.Mask and sample["segments"].equal(segment.felzenszwalb(image, 50))


def test_labels_that_lie_among_the_images(folder):
    run(folder, "photos")
    assert len(WithSegments(folder / "photos", folder / "photos")) == 3


def test_an_image_folder_under_the_commands_input(folder, monkeypatch):
    monkeypatch.chdir(folder)
    pictures = ImageFolder("photos/train", target_transform=str)
    sample, target = WithSegments(pictures, "labels/train", transform=v2.RandomHorizontalFlip(1))[2]
    assert target == "1" and sample["segments"].equal(segment.felzenszwalb(IMAGES[2], 50).flip(-1))


def test_any_dataset_with_its_paths(folder):
    samples = [{"image": IMAGES[1], "caption": "a dog"}]
    dataset = WithSegments(samples, folder / "labels", paths=[folder / "photos" / NAMES[1]], root=folder / "photos")
    assert dataset[0]["caption"] == "a dog" and dataset[0]["segments"].equal(segment.felzenszwalb(IMAGES[1], 50))
    samples[0]["image"] = IMAGES[1, :, 1:]
    with pytest.raises(ValueError, match=r"\(24, 32\) and its image \(23, 32\)"):
        dataset[0]


@pytest.mark.parametrize("orient", [True, False])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_labels_lie_as_the_image_does_whatever_its_exif_orientation(orientation, orient, tmp_path):
    stored = torch.zeros(24, 32, dtype=torch.uint8)
    stored[:8, :16] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    (tmp_path / "photos/cat").mkdir(parents=True)
    Image.fromarray(stored.numpy()).save(tmp_path / "photos/cat/a.png", exif=exif)
    list(SegmentJob([tmp_path / "photos"], tmp_path / "labels", segment.kmeans, {"n_clusters": 2}, orient=orient))

    sample, _ = WithSegments(ImageFolder(tmp_path / "photos"), tmp_path / "labels")[0]
    assert sample["segments"].shape == stored.shape and same_partition(sample["segments"], stored)
    sample = WithSegments(tmp_path / "photos", tmp_path / "labels")[0]
    assert same_partition(sample["segments"], sample["image"][0])


def test_missing_labels_are_refused_at_once_or_skipped(folder):
    (folder / "labels" / f"{NAMES[0]}.png").unlink()
    pictures = ImageFolder(folder / "photos/train")
    with pytest.raises(ValueError, match=r"missing for 1 images, such as .*cat.a \[1\].png.png"):
        WithSegments(pictures, folder / "labels/train")
    assert [target for _, target in WithSegments(pictures, folder / "labels/train", skip_missing=True)] == [1, 1]
    with pytest.raises(ValueError, match="name the folder that mirrors"):
        WithSegments(pictures, folder / "labels", skip_missing=True)


def test_the_labels_of_other_content_are_refused_and_those_of_a_copy_are_not(folder):
    shutil.copytree(folder / "photos", folder / "copy", copy_function=shutil.copyfile)
    io.write_picture(folder / "copy" / NAMES[0], IMAGES[0].flip(-1))
    io.write_labels(folder / "labels" / f"{NAMES[2]}.png", IMAGES[0, 0])  # by hand, so it names no image
    dataset = WithSegments(folder / "copy", folder / "labels")
    with pytest.raises(ValueError, match="made from another image"):
        dataset[0]
    assert dataset[1]["segments"].equal(segment.felzenszwalb(IMAGES[1], 50))
    assert dataset[2]["segments"].equal(IMAGES[0, 0].long())


def test_a_dataset_that_moves_its_images_is_refused(folder):
    with pytest.raises(ValueError, match="no transform of its own"):
        WithSegments(ImageFolder(folder / "photos/train", v2.RandomHorizontalFlip()), folder / "labels/train")
    with pytest.raises(ValueError, match="paths and root"):
        WithSegments([IMAGES[0]], folder / "labels")
