from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image

from gpuseg import io
from gpuseg.io.results.label_files import as_npz

PIXELS = np.random.default_rng(0).integers(256, size=(37, 51, 3), dtype=np.uint8)


@pytest.mark.parametrize("orient", [True, False])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp", "deep.png", "a.npy"])
def test_bytes_decode_as_their_file_reads(name, orient, tmp_path):
    exif, path = Image.Exif(), tmp_path / name
    exif[0x0112] = 6
    if name.endswith("npy"):
        np.save(path, PIXELS)
    else:
        Image.fromarray(PIXELS[..., 0] * np.uint16(250) if "deep" in name else PIXELS).save(path, exif=exif)
    decoded, read = io.decode_image(memoryview(path.read_bytes()), orient=orient), io.read_image(path, orient=orient)
    assert decoded.dtype == read.dtype and decoded.equal(read)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}, {"keep_rgb": True}])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_jpeg_has_pillows_pixels_and_is_refused_wherever_it_is_cut(mode, options):
    file = BytesIO()
    Image.fromarray(PIXELS).convert(mode).save(file, "JPEG", **options)
    data = file.getvalue()
    for whole in (data, data + b"trailing"):
        assert np.array_equal(io.decode_image(whole).permute(1, 2, 0), np.atleast_3d(Image.open(file)))
    for length in range(0, len(data) - 8, 97):
        with pytest.raises(ValueError, match="cannot read the image"):
            io.decode_image(data[:length])


@pytest.mark.parametrize(
    ("labels", "name"), [([[0, -1, 65534]], "a.png"), ([[0, 65535]], "a.tif"), ([[[[1]], [[-1]]]], "a.tif")]
)
def test_encoded_labels_are_the_file(labels, name, tmp_path):
    io.write_labels(tmp_path / name, torch.tensor(labels))
    data = io.encode_labels(torch.tensor(labels))
    assert data == (tmp_path / name).read_bytes()
    assert io.decode_labels(data).dtype == torch.int64 and io.decode_labels(data).tolist() == labels


@pytest.mark.parametrize(("largest", "dtype"), [(32767, np.int16), (32768, np.int32)])
def test_a_shards_labels_open_with_numpy_too(largest, dtype):
    data = as_npz(np.array([[-1, largest]]))
    assert np.load(BytesIO(data))["labels"].dtype == dtype and io.decode_labels(data).tolist() == [[-1, largest]]


@pytest.mark.parametrize(("arrays", "message"), [({"other": [1]}, "no array named"), ({"labels": [0.5]}, "integers")])
def test_other_archives_are_refused(arrays, message):
    file = BytesIO()
    np.savez(file, **arrays)
    with pytest.raises(ValueError, match=message):
        io.decode_labels(file.getvalue())


@pytest.mark.parametrize("decode", [io.decode_image, io.decode_labels])
def test_a_path_is_not_taken_for_bytes(decode):
    with pytest.raises(TypeError, match="bytes of a file, got str"):
        decode("a.png")
