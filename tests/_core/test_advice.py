"""What an error tells the caller to pass instead of an array or a PIL image works as printed."""

import numpy as np
import pytest
import torch
from PIL import Image

import gpuseg
from gpuseg import regions, segment
from tests.samples import scenes

pytestmark = pytest.mark.filterwarnings("error")

RGB = scenes(1, 3, 12, 14)[0]
ARRAY = RGB.movedim(0, -1).numpy()
PICTURE, DEEP = Image.fromarray(ARRAY), ARRAY[..., 0].astype(np.uint16) * 200


def advised(function, name, value):
    """Return what the error says to pass, having checked that the function takes it."""
    with pytest.raises(TypeError, match=r"must be a torch\.Tensor") as error:
        function(value)
    result = eval(str(error.value).split("; pass ")[1], {"torch": torch, "numpy": np, "gpuseg": gpuseg, name: value})
    function([result] if isinstance(value, list) else result)
    return result


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        (ARRAY, RGB),
        ([ARRAY], RGB),
        (RGB.numpy(), RGB),
        (ARRAY[..., ::-1], RGB.flip(0)),
        (np.broadcast_to(ARRAY, (2, *ARRAY.shape)), RGB.expand(2, -1, -1, -1)),
        (np.broadcast_to(ARRAY, (1, 5, *ARRAY.shape)), RGB[None, :, None].expand(-1, -1, 5, -1, -1)),
        (DEEP.astype(">u2"), torch.from_numpy(DEEP)),
        (PICTURE, RGB),
        ([PICTURE], RGB),
        (PICTURE.convert("RGBA"), RGB),
        (PICTURE.convert("CMYK"), RGB),
        (PICTURE.quantize(256), RGB),
        (PICTURE.getchannel(1), RGB[1]),
        (Image.fromarray(ARRAY[..., 0] > 99), RGB[0] > 99),
        (Image.fromarray(DEEP.astype(">u2")), torch.from_numpy(DEEP)),
        (Image.fromarray(DEEP.astype(np.float32)), torch.from_numpy(DEEP).float()),
    ],
)
def test_images(images, expected):
    result = advised(segment.felzenszwalb, "images", images)
    assert result.dtype == expected.dtype
    assert result.double().equal(expected.double())


def test_a_file_and_its_name(tmp_path):
    PICTURE.save(path := tmp_path / "a.png")
    with Image.open(path) as opened:
        for images in (opened, path, str(path)):
            assert advised(segment.felzenszwalb, "images", images).equal(RGB)


def test_labels_keep_their_palette_indices_and_masks_their_truth():
    indexed, kept = PICTURE.quantize(5), ARRAY[..., 0] > 99
    assert advised(regions.relabel, "labels", indexed).unique().tolist() == [0, 1, 2, 3, 4]
    for mask in (kept, Image.fromarray(kept)):
        result = advised(lambda mask: segment.slic(RGB, 4, mask=mask), "mask", mask)
        assert result.view(torch.uint8).tolist() == kept.tolist()


def test_what_cannot_be_converted_gets_no_advice():
    with pytest.raises(TypeError, match=r"got NoneType$"):
        segment.felzenszwalb(None)
