"""`gpuseg.compat` beside the installed scikit-image, called with the same arguments."""

import inspect

import numpy as np
import pytest
import skimage
import torch
from PIL import Image
from skimage import segmentation

from gpuseg import compat, metrics
from tests.samples import same_partition

PHOTO = skimage.data.chelsea()[60:140, 100:200]
GREY = skimage.color.rgb2gray(PHOTO)
NOISY = np.clip(PHOTO / 255 + np.random.default_rng(0).normal(0, 0.004, PHOTO.shape), 0, 1)  # so without ties
DISC = np.hypot(*(np.indices(GREY.shape) - 40)) < 35
VOLUME = np.stack([GREY[shift : shift + 40, :40] for shift in range(20)])


def both(name, *args, **kwargs):
    ours, theirs = (getattr(module, name)(*args, **kwargs) for module in (compat, segmentation))
    assert (type(ours), ours.shape, ours.dtype, ours.min()) == (np.ndarray, theirs.shape, theirs.dtype, theirs.min())
    return ours, theirs


def covering(ours, theirs):
    return metrics.covering(*(torch.from_numpy(labels).reshape(len(labels), -1) for labels in (ours, theirs))).item()


def elevation(*size):
    return np.random.default_rng(0).random(size)


@pytest.mark.parametrize("name", compat.__all__)
def test_signatures_are_the_same(name):
    ours, theirs = (
        [(one.name, one.kind, one.default) for one in inspect.signature(getattr(module, name)).parameters.values()]
        for module in (compat, segmentation)
    )
    assert ours == theirs


PICTURES = {
    "uint8": PHOTO,
    "float64": NOISY,
    "floats past 1": NOISY * 3,
    "12 bits in uint16": (NOISY * 4095).astype(np.uint16),
    "big-endian": (NOISY * 65535).astype(">u2"),
    "int16": (NOISY * 32767).astype(np.int16),
    "uint32": (NOISY * 2**31).astype(np.uint32),
    "reversed": NOISY[::-1, :, ::-1],
}


@pytest.mark.parametrize("image", PICTURES.values(), ids=PICTURES)
@pytest.mark.parametrize(("name", "options"), [("felzenszwalb", {"scale": 20}), ("quickshift", {"kernel_size": 2})])
def test_dtypes_have_the_same_ranges(name, options, image):
    assert covering(*both(name, image, **options)) > 0.98


@pytest.mark.parametrize(
    ("name", "image", "options"),
    [
        ("felzenszwalb", NOISY, {}),
        ("felzenszwalb", NOISY[..., 0], {"scale": 50, "sigma": 0, "min_size": 5}),
        ("felzenszwalb", NOISY[..., 0], {"channel_axis": None}),
        ("felzenszwalb", np.moveaxis(NOISY, -1, 0), {"channel_axis": 0}),
        ("quickshift", PHOTO, {"rng": 1}),
        ("quickshift", np.moveaxis(NOISY, -1, 1), {"kernel_size": 2, "ratio": 0.5, "sigma": 1, "channel_axis": 1}),
        ("quickshift", NOISY, {"kernel_size": 2, "ratio": 40, "convert2lab": False}),
        ("quickshift", GREY, {"kernel_size": 2, "ratio": 60, "max_dist": 6, "convert2lab": False}),
    ],
)
def test_options_give_the_same_partition(name, image, options):
    ours, theirs = both(name, image, **options)
    assert theirs.max() > 3
    assert same_partition(ours, theirs)


@pytest.mark.parametrize(
    ("image", "compactness", "options"),
    [
        (PHOTO, 30, {}),
        (PHOTO // 8 + 9, 30, {"start_label": 0, "sigma": (1, 1)}),
        (np.moveaxis(PHOTO, -1, 0), 30, {"channel_axis": 0}),
        (PHOTO, 10, {"spacing": (3, 3)}),
        (PHOTO, 0.3, {"convert2lab": False}),
        (PHOTO[..., :2], 0.3, {}),
        (GREY * 900 - 1e9, 0.25, {"channel_axis": None}),
    ],
)
def test_slic_has_the_same_units(image, compactness, options):
    """Of three settings of ours, the one with their number agrees best with them."""
    ours, theirs = both("slic", image, 20, compactness, **options)
    others = [covering(compat.slic(image, 20, compactness * factor, **options), theirs) for factor in (1 / 3, 3)]
    assert covering(ours, theirs) > max(0.6, *others)
    outlines = [segmentation.find_boundaries(labels).sum() for labels in (ours, theirs)]
    assert outlines[0] == pytest.approx(outlines[1], rel=0.1)


@pytest.mark.parametrize("start_label", [0, 1])
def test_slic_ignores_what_is_masked(start_label):
    image = np.where(DISC, GREY, np.nan)
    ours, theirs = both("slic", image, 12, 0.2, mask=DISC.astype(int), start_label=start_label, channel_axis=None)
    assert np.array_equal(ours < start_label, theirs < start_label)
    assert ours.max() == 11 + start_label


def test_a_mask_makes_slic_more_compact_as_it_does_there():
    image, mask = skimage.data.chelsea()[:200, 100:300], np.hypot(*(np.indices((200, 200)) - 100)) < 95
    ours, theirs = both("slic", image, 40, 15, mask=mask)
    outlines = [segmentation.find_boundaries(labels).sum() for labels in (ours, theirs)]
    assert outlines[0] == pytest.approx(outlines[1], rel=0.08)


def test_slic_of_volumes():
    assert covering(*both("slic", VOLUME, 4, 1, channel_axis=None)) > 0.8
    assert covering(*both("slic", np.stack([VOLUME] * 3, -1), 4, 100)) > 0.8
    narrow = compat.slic(np.zeros((8, 8, 2)), 2, spacing=(1, 1, 50), channel_axis=None)
    assert same_partition(narrow, np.indices((8, 8, 2))[2])


@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((50,), {}),
        ((20, 30), {}),
        ((20, 30), {"connectivity": 2}),
        ((20, 30), {"connectivity": np.ones((3, 3)), "offset": np.array([1, 1])}),
        ((20, 30), {"mask": elevation(30, 20).T > 0.3}),
        ((7, 8, 9), {}),
        ((7, 8, 3), {"connectivity": 3}),
    ],
    ids=lambda value: str(list(value)),
)
def test_watershed_gives_the_same_labels(size, options):
    image = elevation(*size)
    inside = options.get("mask", True)
    is_low = skimage.morphology.local_minima(np.where(inside, image, 2), connectivity=1)  # so no basin overflows
    for dtype, numbers in [
        (np.int32, np.arange(-3, image.size - 3) * 5 + 4),
        (np.uint8, np.arange(image.size) % 255 + 1),
    ]:
        assert np.array_equal(*both("watershed", image, (is_low * numbers.reshape(size)).astype(dtype), **options))
    ours, theirs = both("watershed", skimage.filters.gaussian(image, 2), 6, **options)
    assert np.array_equal(np.unique(ours), np.unique(theirs))
    assert (ours == theirs).mean() > 0.9
    if not options.keys() & {"mask", "offset"}:  # scikit-image finds no minima with a footprint
        assert same_partition(*both("watershed", image, **options))


@pytest.mark.parametrize("size", [(9,), (20, 31), (3, 90), (90, 2), (2, 30, 40), (12, 2, 3), (5, 5, 5)], ids=str)
@pytest.mark.parametrize("count", [1, 2, 7, 50, 5000])
def test_a_number_of_markers_makes_the_same_grid(size, count):
    assert np.array_equal(compat._grid_of_markers(size, count), skimage.util.regular_seeds(size, count))


@pytest.mark.filterwarnings("error")
def test_pil_images_and_flat_ones_are_taken_and_inputs_are_left_alone():
    assert np.array_equal(compat.felzenszwalb(Image.fromarray(PHOTO)), compat.felzenszwalb(PHOTO))
    assert compat.slic(np.full((8, 8, 3), -7.0), 4).max() == 4
    assert not compat.slic(PHOTO, mask=np.zeros(GREY.shape)).any()
    image, markers = GREY.copy(), DISC.astype(np.int64)
    compat.watershed(image, markers)
    assert np.array_equal(image, GREY)
    assert np.array_equal(markers, DISC)


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("slic", "enforce_connectivity", False),
        ("slic", "min_size_factor", 0.1),
        ("slic", "max_size_factor", 5),
        ("slic", "slic_zero", True),
        ("slic", "sigma", (1, 2)),
        ("quickshift", "return_tree", True),
        ("watershed", "compactness", 0.01),
        ("watershed", "watershed_line", True),
        ("watershed", "offset", (0, 1, 1)),
        ("watershed", "connectivity", 2),
        ("watershed", "connectivity", np.ones((5, 5, 5))),
    ],
)
def test_a_missing_option_is_refused_by_name(name, option, value):
    with pytest.raises(NotImplementedError, match=f"no {option}="):
        getattr(compat, name)(PHOTO, **{option: value})


@pytest.mark.parametrize(
    ("name", "image", "options", "words"),
    [
        ("felzenszwalb", PHOTO, {"channel_axis": None}, "2 axes"),
        ("slic", GREY, {}, "channel_axis=None"),
        ("slic", PHOTO[..., :2], {"convert2lab": True}, "convert2lab"),
        ("slic", PHOTO, {"start_label": 2}, "start_label"),
        ("slic", PHOTO * np.nan, {}, "NaN"),
        ("slic", PHOTO, {"mask": DISC[1:]}, "mask"),
        ("quickshift", GREY, {}, "convert2lab=False"),
        ("quickshift", PHOTO, {"kernel_size": 0.5}, "kernel_size"),
        ("watershed", GREY, {"mask": DISC.T}, "mask"),
    ],
)
def test_what_scikit_image_refuses_is_a_value_error_here_too(name, image, options, words):
    with pytest.raises(ValueError, match=words):
        getattr(compat, name)(image, **options)
    with pytest.raises((ValueError, IndexError)):
        getattr(segmentation, name)(image, **options)


def test_inputs_that_scikit_image_also_takes():
    image = np.tri(12, 14, dtype=np.int64) * 2**62
    assert np.array_equal(compat.felzenszwalb(image, min_size=1), compat.felzenszwalb(image / 2**63, min_size=1))
    assert compat.quickshift(image, kernel_size=5, max_dist=np.inf, convert2lab=False).max() == 0
    three, two = (compat.slic(image / 2**63, 4, spacing=steps, channel_axis=None) for steps in ([9, 1, 2], [1, 2]))
    assert np.array_equal(three, two)
