"""NumPy files as images and volumes."""

import numpy as np
import pytest

from gpuseg import io


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.fixture
def saved(tmp_path):
    def save(array):
        np.save(tmp_path / "a.npy", array)
        return tmp_path / "a.npy"

    return save


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", "u1", "<u2", ">u2", ">i2", "<i8", "<f2", ">f4", "<f8"])
def test_values_are_as_stored(saved, dtype, order):
    array = (ramp(3, 5, 6) * 300 - 7000).astype(np.int64).astype(dtype, order=order)
    image = io.read_image(saved(array))
    np.testing.assert_array_equal(image.numpy(), array.astype(array.dtype.newbyteorder("=")), strict=True)
    assert image.is_contiguous()


@pytest.mark.parametrize("shape", [(1, 5, 6), (3, 5, 6), (4, 9, 5), (13, 52, 60), (1, 5, 6, 7), (2, 5, 6, 7)])
def test_channels_may_be_first_or_last(saved, shape):
    array = ramp(*shape)
    for stored in array, np.moveaxis(array, 0, -1), array[None], array.squeeze():
        read = io.read_image(saved(stored)) if array.ndim == 3 else io.read_volume(saved(stored))[0]
        np.testing.assert_array_equal(read.numpy(), array, strict=True)


@pytest.mark.parametrize("shape", [(3, 8, 3), (20, 14, 14), (14, 14, 20), (2, 2, 2)])
def test_an_unclear_channel_axis_is_refused_with_a_remedy_that_works(saved, shape):
    with pytest.raises(ValueError, match=r"which axis, if any, is the channels; save it as \(1, C, H, W\)"):
        io.read_image(saved(ramp(*shape)))
    np.testing.assert_array_equal(io.read_image(saved(ramp(1, *shape))), ramp(*shape))


def test_a_batch_of_one_may_have_its_colours_last(saved):
    np.testing.assert_array_equal(io.read_image(saved(ramp(1, 5, 6, 3))).permute(1, 2, 0), ramp(5, 6, 3))


@pytest.mark.parametrize(
    ("read", "array", "cause"),
    [
        (io.read_image, np.array([[{}]]), "pickled Python objects"),
        (io.read_image, np.zeros((2, 2), complex), "holds complex128"),
        (io.read_image, np.array([["a"]]), "holds <U1"),
        (io.read_image, np.zeros((2, 2), "u1,u1"), "pixels are bool, integers"),
        (io.read_image, np.zeros((0, 5)), "no pixels"),
        (io.read_image, ramp(5), r"an image is \(H, W\)"),
        (io.read_image, ramp(2, 3, 5, 6), r"an image is \(H, W\)"),
        (io.read_volume, ramp(5, 6), r"a volume is \(D, H, W\)"),
        (io.read_volume, ramp(5, 6, 3), "looks like an image"),
        (io.read_volume, ramp(9, 2, 40, 40), "which axis"),
    ],
)
def test_other_arrays_are_refused(saved, read, array, cause):
    with pytest.raises(ValueError, match=rf"a\.npy: .*{cause}"):
        read(saved(array))


@pytest.mark.parametrize(
    ("read", "shape", "cause"),
    [
        (io.read_image, (20000, 20000), "limit of 268,435,456 pixels"),
        (io.read_volume, (1025, 512, 512), "limit of 268,435,456 pixels"),
        (io.read_image, (9, 16384, 16384), "limit of 2,147,483,648 samples"),
        (io.read_image, (50, 50), "truncated"),
    ],
)
def test_size_is_judged_from_the_header(tmp_path, read, shape, cause):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_2_0(file, {"shape": shape, "fortran_order": False, "descr": "|u1"})
        file.write(bytes(100))
    with pytest.raises(ValueError, match=cause):
        read(tmp_path / "a.npy")
