"""Images that arrive padded give what their list gives, with no tensor calls for each."""

import pytest
import torch

import gpuseg
from gpuseg._core.batch import Batch
from gpuseg._core.chunks import Padded, crop, pad_together
from gpuseg.cli.methods import METHODS
from gpuseg.jobs import labelling_function
from tests.samples import masks, scenes
from tests.support.counters import count

IMAGES = [(30, 41), (36, 28), (36, 28), (1, 1), (9, 41), (33, 33)], (38, 44)  # sizes, and a canvas with room to spare
VOLUMES = [(5, 12, 14), (7, 10, 9), (1, 12, 6)], (7, 13, 14)
SETTINGS = [
    *((method, {}) for method in METHODS),
    ("hierarchy", {"n_segments": 5}),
    ("hierarchy", {"n_segments": 40, "n_leaves": 10}),  # which splits leaves
    ("kmeans", {"connected": True}),
    ("slic", {"sigma": 2}),
]


def pictures(sizes, device, channels=3):
    return [scenes(1, channels, *size, seed=seed).to(device) for seed, size in enumerate(sizes)]


def padded(images, canvas, kept=None):
    kept = kept or [torch.ones_like(image[:, 0], dtype=torch.bool) for image in images]
    sizes = [tuple(image.shape[2:]) for image in images]
    return {"images": Padded(pad_together(images, canvas, 0), sizes), "mask": pad_together(kept, canvas, False)}


def assert_same_as_list(function, images, canvas, kept, options):
    expected = function(images, mask=kept, **options)
    for chunk_bytes in (None, 1_500_000):
        with gpuseg.options(chunk_bytes=chunk_bytes):
            labels = function(**padded(images, canvas, kept), **options)
        assert labels.equal(pad_together(expected, canvas, -1))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("method", "options"), SETTINGS, ids=str)
def test_padded_images_equal_their_list(method, options, masked, device):
    sizes, canvas = IMAGES
    kept = [masks(1, *size).to(device) for size in sizes] if masked else None
    assert_same_as_list(labelling_function(method), pictures(sizes, device), canvas, kept, options)


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"hierarchy"}))
def test_padded_volumes_equal_their_list(method, device):
    sizes, canvas = VOLUMES
    options = {"spatial_bandwidth": 2, "min_size": 5} if method == "mean_shift" else {}
    assert_same_as_list(labelling_function(method), pictures(sizes, device, channels=1), canvas, None, options)


@pytest.mark.parametrize("method", METHODS)
def test_more_images_take_no_more_tensor_calls(method, device):
    def operations(copies):
        arguments = padded(pictures([(12, 16), (15, 11)], device) * copies, (16, 16))
        labelling_function(method)(**arguments)  # fills the caches of constants
        return count(lambda: labelling_function(method)(**arguments), device).operations

    assert operations(24) < operations(4) + 40  # there are 40 more images


def test_a_chunk_has_only_the_padding_that_its_items_need(device):
    seen = []

    def stage(chunk):
        seen.append((list(chunk.items), chunk.size, None if chunk.extent is None else chunk.extent.tolist()))
        return chunk.images[:, 0].long()

    images = pictures([(3, 9), (5, 6), (7, 7), (7, 7), (2, 5)], device)
    with gpuseg.options(chunk_bytes=200):
        result = Batch(**padded(images, (10, 10))).map(stage, bytes_per_pixel=1)
    assert seen == [([0, 1], (5, 9), [[3, 9], [5, 6]]), ([2, 3], (7, 7), None), ([4], (2, 5), None)]
    assert result.shape == (5, 10, 10)
    assert all(crop(row, image.shape[2:]).equal(image[0, 0].long()) for row, image in zip(result, images, strict=True))


def test_no_padded_images():
    images, mask = Padded(torch.zeros(0, 3, 6, 7), []), torch.zeros(0, 6, 7, dtype=torch.bool)
    assert gpuseg.segment.slic(images, mask=mask).shape == (0, 6, 7)


@pytest.mark.parametrize(
    ("sizes", "has_mask", "words"),
    [
        ([(6, 7)], False, "a mask"),
        ([], True, "a size for each"),
        *(([size], True, "fit their canvas") for size in [(6, 8), (0, 7), (6,)]),
    ],
)
def test_bad_padded_images_are_refused(sizes, has_mask, words):
    mask = torch.ones(1, 6, 7, dtype=torch.bool) if has_mask else None
    with pytest.raises(ValueError, match=words):
        Batch(images=Padded(torch.zeros(1, 3, 6, 7), sizes), mask=mask)
