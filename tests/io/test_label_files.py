import struct
import zlib

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from gpuseg import io


def test_png_is_16_bit_grey_with_65535_for_masked(tmp_path, device):
    labels = torch.tensor([[0, 255, 256], [65534, -1, 7]], device=device)
    io.write_labels(str(tmp_path / "new" / "a.png"), labels)
    with Image.open(tmp_path / "new" / "a.png") as image:
        assert (image.mode, np.asarray(image).tolist()) == ("I;16", [[0, 255, 256], [65534, 65535, 7]])
    read = io.read_labels(str(tmp_path / "new" / "a.png"))
    assert (read.dtype, read.tolist()) == (torch.int64, labels.tolist())


@pytest.mark.parametrize(
    "shape", [(1, 1), (5, 3), (1, 5, 6), (3, 5, 6), (5, 6, 3), (5, 6, 1), (1, 4, 5, 4), (1, 1, 1, 1)]
)
def test_tiff_round_trip(tmp_path, shape):
    labels = torch.randint(-(2**31), 2**31, shape, generator=torch.Generator().manual_seed(0))
    labels.view(-1)[0] = 65535
    io.write_labels(tmp_path / "a.tif", labels)
    assert tifffile.imread(tmp_path / "a.tif").dtype == np.int32
    assert io.read_labels(tmp_path / "a.tif").equal(labels)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.uint16, torch.int32])
@pytest.mark.parametrize("name", ["a.PNG", "a.tiff"])
def test_any_integer_dtype_and_strides(tmp_path, dtype, name):
    labels = torch.arange(-1 if dtype.is_signed else 0, 30)[:12].view(3, 4).to(dtype).T
    io.write_labels(tmp_path / name, labels)
    assert io.read_labels(tmp_path / name).equal(labels.long())


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [
        ("a.png", [[65535]], r"a\.tif"),
        ("a.png", [[-2]], r"a\.tif"),
        ("a.png", [[[0]], [[1]]], r"a\.tif"),
        ("a.tif", [[2**31]], "int32"),
        ("a.tif", [[-(2**31) - 1]], "int32"),
        ("a.tif", [0, 1], "one map"),
        ("a.tif", [[[[0]]], [[[1]]]], "one map"),
        ("a.jpg", [[0]], r"\.png"),
        ("a.png", [[0.5]], "integers"),
    ],
)
def test_what_would_not_come_back_is_refused(tmp_path, name, labels, message):
    with pytest.raises((ValueError, TypeError), match=message):
        io.write_labels(tmp_path / name, torch.tensor(labels))
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file_and_no_part(tmp_path, monkeypatch):
    def fill_the_disk(part, path):
        assert part.name.endswith(".part") and part.stat().st_size
        raise OSError("no space left")

    io.write_labels(tmp_path / "a.png", torch.tensor([[1]]))
    monkeypatch.setattr(type(tmp_path), "replace", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        io.write_labels(tmp_path / "a.png", torch.tensor([[2]]))
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]
    assert io.read_labels(tmp_path / "a.png").item() == 1


def test_longest_file_name(tmp_path):
    io.write_labels(tmp_path / ("a" * 251 + ".png"), torch.tensor([[1]]))
    assert io.read_labels(tmp_path / ("a" * 251 + ".png")).item() == 1


def test_palette_png_gives_its_indices(tmp_path):
    image = Image.fromarray(np.uint8([[0, 2, 255]]))
    image.putpalette(bytes(reversed(range(256))) * 3)
    image.save(tmp_path / "a.png")
    assert io.read_labels(tmp_path / "a.png").tolist() == [[0, 2, 255]]


@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGB"), ("a.jpg", "L"), ("a.tif", "RGB"), ("a.tif", "F")])
def test_pictures_are_not_labels(tmp_path, name, mode):
    Image.new(mode, (4, 4)).save(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}.*labels are"):
        io.read_labels(tmp_path / name)


@pytest.mark.parametrize(("name", "shape"), [("a.png", (6, 7)), ("a.tif", (6, 7)), ("a.tif", (1, 3, 6, 7))])
def test_a_file_cut_anywhere_never_gives_other_labels(tmp_path, name, shape):
    path, labels = tmp_path / name, torch.arange(np.prod(shape)).view(shape)
    io.write_labels(path, labels)
    content = path.read_bytes()
    for length in range(0, len(content) - 8, 7):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=name):
            io.read_labels(path)


@pytest.mark.parametrize("bits", [2, 4])
def test_shallow_grey_pngs_give_the_numbers_they_store(bits, tmp_path):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    row = {2: b"\x1b", 4: b"\x01\x23"}[bits]
    header, pixels = struct.pack(">IIBBBBB", 4, 1, bits, 0, 0, 0, 0), zlib.compress(b"\0" + row)
    path = tmp_path / "shallow.png"
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b""))
    assert io.read_labels(path).tolist() == [[0, 1, 2, 3]]
