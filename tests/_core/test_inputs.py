import numpy as np
import pytest
import torch

from gpuseg import graph
from gpuseg._core import memory
from gpuseg.segment import felzenszwalb
from tests.samples import scenes

IMAGE = torch.zeros(3, 8, 9)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((8, 9), (8, 9)),
        ((3, 8, 9), (8, 9)),
        ((2, 7, 8, 9), (2, 8, 9)),
        ((1, 2, 5, 8, 9), (1, 5, 8, 9)),
        ((3, 9, 2), (9, 2)),
    ],
)
def test_shapes(shape, expected):
    labels = felzenszwalb(torch.zeros(shape))
    assert (labels.shape, labels.dtype) == (expected, torch.int64)


def test_every_dtype_means_the_same_brightness(device):
    image = scenes(1, 3, 20, 20)[0]
    expected = graph.from_pixels(image).weights
    for same in (image / 255, image.double() / 255, (image.int() * 257).to(torch.uint16)):
        assert graph.from_pixels(same.to(device)).weights.cpu().equal(expected)
    assert graph.from_pixels(torch.tensor([[True, False]]), sigma=0).weights.tolist() == [255]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(dtype):
    image = (scenes(1, 3, 20, 20) / 255).to(dtype)
    assert graph.from_pixels(image).weights.equal(graph.from_pixels(image.float()).weights)


def test_a_list_may_mix_dtypes_channels_and_masks(device):
    image = scenes(1, 3, 20, 24)[0].to(device)
    deep = (image.int() * 200).to(torch.uint16)
    items = [image, image[0, :11], image[:, 3:] / 255, deep, deep[:, 5:], image[:, :, 7:]]
    masks = [None] * 5 + [image[0, :, 7:] > 100]
    for item, mask, labels in zip(items, masks, felzenszwalb(items, 20, mask=masks), strict=True):
        assert labels.equal(felzenszwalb(item, 20, mask=mask))
    assert felzenszwalb([]) == []


@pytest.mark.parametrize(
    ("images", "mask", "error", "message"),
    [
        (np.zeros((8, 9)), None, TypeError, "images must be a torch.Tensor, got ndarray"),
        (torch.zeros(8, 9, 3), None, ValueError, r"\(8, 9, 3\) looks channels-last"),
        (torch.zeros(2, 8, 9, 1), None, ValueError, "channels-last"),
        (torch.zeros(9), None, ValueError, r"got \(9,\)"),
        (torch.zeros(3, 0, 9), None, ValueError, "at least one channel and one pixel"),
        (IMAGE.cfloat(), None, TypeError, "complex64"),
        (IMAGE / 0, None, ValueError, "NaN or infinity.*mask="),
        (IMAGE - torch.inf, torch.ones(8, 9, dtype=torch.bool), ValueError, "NaN or infinity"),
        (IMAGE - 3e38, None, ValueError, "magnitude 3e\\+38"),
        (IMAGE, torch.ones(8, 9), TypeError, "mask must be bool"),
        (IMAGE, torch.ones(9, 8, dtype=torch.bool), ValueError, r"mask must have shape \(8, 9\)"),
        (IMAGE, torch.ones(8, 9, dtype=torch.bool, device="meta"), ValueError, "mask is on meta"),
        ([IMAGE, IMAGE.cfloat()], None, TypeError, r"images\[1\] must hold real"),
        ([IMAGE], torch.ones(1, 8, 9, dtype=torch.bool), TypeError, "mask must be a list"),
        ([IMAGE], [None, None], ValueError, "mask must have 1 items"),
        ([torch.zeros(2, 3, 8, 9)], None, ValueError, "one image or volume"),
        ([IMAGE, IMAGE[None, None]], None, ValueError, "separate calls"),
        (torch.zeros(()).expand(20_000, 20_000), None, ValueError, "past the limit of 268,435,456 pixels"),
    ],
)
def test_refusals(images, mask, error, message):
    with pytest.raises(error, match=message):
        felzenszwalb(images, mask=mask)


def test_an_image_too_large_for_the_device_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "device_bytes", lambda device: 2**30)
    with pytest.raises(ValueError, match=r"cpu has 1.0 GiB; resize it"):
        felzenszwalb(torch.zeros(()).expand(10_000, 10_000))


@pytest.mark.parametrize("k", [range(5, 50, 40), np.array([45, 5])[::-1], list(torch.tensor([5, 45]))])
def test_parameters_may_come_from_arrays_and_tensors(k):
    images = scenes(2, 3, 12, 12)
    labels = felzenszwalb(images, k, np.array(0.5), torch.tensor(3), connectivity=torch.tensor(4))
    assert labels.equal(felzenszwalb(images, [5, 45], 0.5, 3, connectivity=4))
