import re
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

from gpuseg import io
from gpuseg.io.images.tensors import read_frame


def noise(*shape, dtype=np.uint8):
    return (np.random.default_rng(0).random(shape) * np.iinfo(dtype).max).astype(dtype)


def assert_reads_as(path, expected):
    """`expected` is (H, W) or (H, W, C)."""
    image = io.read_image(path)
    assert image.is_contiguous()
    np.testing.assert_array_equal(image.permute(1, 2, 0).numpy(), np.atleast_3d(expected), strict=True)


@pytest.mark.parametrize("suffix", [".png", ".webp", ".tif", ".jpg"])
@pytest.mark.parametrize("orientation", range(10))
def test_orientation(tmp_path, suffix, orientation):
    exif, tagged, plain = Image.Exif(), tmp_path / f"tagged{suffix}", tmp_path / f"plain{suffix}"
    exif[274] = orientation
    Image.fromarray(noise(5, 8, 3)).save(tagged, exif=exif, lossless=True)
    Image.fromarray(noise(5, 8, 3)).save(plain, lossless=True)
    with Image.open(plain) as stored:
        expected = Image.fromarray(np.asarray(stored))
    np.testing.assert_array_equal(io.read_image(tagged, orient=False).permute(1, 2, 0), np.asarray(expected))
    expected.getexif()[274] = orientation
    assert_reads_as(tagged, np.asarray(ImageOps.exif_transpose(expected)))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_of_a_tiff_that_pillow_decodes(tmp_path, orientation):
    image = Image.fromarray(noise(5, 8, 3)).convert("YCbCr")
    image.save(tmp_path / "plain.tif", compression="tiff_lzw")
    image.save(tmp_path / "tagged.tif", compression="tiff_lzw", tiffinfo={274: orientation})
    stored = io.read_image(tmp_path / "plain.tif")
    assert io.read_image(tmp_path / "tagged.tif", orient=False).equal(stored)
    shown = Image.fromarray(stored.permute(1, 2, 0).numpy())
    shown.getexif()[274] = orientation
    assert_reads_as(tmp_path / "tagged.tif", np.asarray(ImageOps.exif_transpose(shown)))


def test_masks_have_the_same_switch(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.uint8([[255, 0]])).save(tmp_path / "a.png", exif=exif)
    assert io.read_mask(tmp_path / "a.png").tolist() == [[True], [False]]
    assert io.read_mask(tmp_path / "a.png", orient=False).tolist() == [[True, False]]


@pytest.mark.parametrize(
    ("mode", "key", "suffix"),
    [("P", 0, ".gif"), ("P", b"\0\x80", ".png"), ("L", 0, ".png"), ("RGB", (0, 0, 0), ".png")],
)
def test_a_transparent_colour_is_masked(tmp_path, mode, key, suffix):
    Image.fromarray(np.uint8([[0, 1, 2]])).convert(mode).save(tmp_path / f"a{suffix}", transparency=key)
    assert read_frame(tmp_path / f"a{suffix}").mask.tolist() == [[False, True, True]]


def test_imagej_channels_behind_a_single_header(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(2, 6, 7), imagej=True, truncate=True)
    assert_reads_as(tmp_path / "a.tif", noise(2, 6, 7).transpose(1, 2, 0))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("channels", [1, 3])
def test_16_bits_are_kept(tmp_path, suffix, channels):
    pixels = noise(5, 8, channels, dtype=np.uint16)
    cv2.imwrite(str(tmp_path / f"deep{suffix}"), pixels[..., ::-1])
    assert_reads_as(str(tmp_path / f"deep{suffix}"), pixels)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"P5 2 1 4095\n\x0f\xff\x00\x01", np.uint16([[65535, 16]])),
        (b"P5 2 1 15\n\x0f\x01", np.uint8([[255, 17]])),
        (b"P3 1 1 65535\n1 300 # a comment\n65535\n", np.uint16([[[1, 300, 65535]]])),
        (b"P1 2 1\n1 0\n", np.uint8([[0, 255]])),
    ],
)
def test_netpbm_white_is_the_maximum_in_its_header(tmp_path, content, expected):
    (tmp_path / "a.pnm").write_bytes(content)
    assert_reads_as(tmp_path / "a.pnm", expected)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "u4", "f2", "f4", "f8"])
@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("bands", [2, 4, 7])
def test_tiff_bands_keep_their_values(tmp_path, dtype, planar, byteorder, bands):
    pixels = (noise(5, 8, bands).astype(int) * 9 - 300).astype(dtype)
    stored = pixels if planar == "contig" else pixels.transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", planarconfig=planar, byteorder=byteorder)
    assert_reads_as(tmp_path / "a.tif", pixels)


@pytest.mark.parametrize(("kind", "axes"), [("imagej", "ZCYX"), ("ome", "ZCYX"), ("ome", "CZYX")])
def test_microscope_channels_are_bands(tmp_path, kind, axes):
    stack = noise(2, 5, 6, 7, dtype=np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", stack, metadata={"axes": axes}, **{kind: True})
    with pytest.warns(UserWarning, match="only the first"):
        assert_reads_as(tmp_path / "a.tif", stack.take(0, axes.index("Z")).transpose(1, 2, 0))


def test_an_array_that_may_be_channels_last_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(20, 30, 6))
    with pytest.raises(ValueError, match="which axis"):
        io.read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("exif", [b"not valid at all", b"II*\0"])
def test_damaged_exif_data_is_ignored(tmp_path, suffix, exif):
    Image.new("L", (8, 5), 77).save(tmp_path / f"a{suffix}", exif=b"Exif\0\0" + exif, dpi=(72, 72))
    assert_reads_as(tmp_path / f"a{suffix}", np.full((5, 8), 77, np.uint8))


def test_tiff_inks_and_short_samples(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.uint16([[0, 65535, 35]]), photometric="miniswhite")
    assert_reads_as(path, np.uint16([[65535, 0, 65500]]))
    tifffile.imwrite(path, np.uint16([[[65535, 0, 35, 0], [0, 0, 0, 65535]]]), photometric="separated")
    assert_reads_as(path, np.uint16([[[0, 65535, 65500], [0, 0, 0]]]))
    tifffile.imwrite(path, np.uint16([[0, 4095]]), bitspersample=12)
    assert_reads_as(path, np.uint16([[0, 65535]]))


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr"])
def test_tiff_colour_spaces_become_rgb(tmp_path, mode):
    image = Image.fromarray(noise(5, 8, 3)).convert(mode)
    image.save(tmp_path / "a.tif", compression="tiff_lzw")
    ours = io.read_image(tmp_path / "a.tif").permute(1, 2, 0).numpy()
    assert np.abs(ours.astype(int) - np.asarray(image.convert("RGB"))).max() <= 2 * (mode == "YCbCr")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [2, 4])
def test_alpha_is_set_aside(tmp_path, suffix, channels):
    pixels = noise(5, 8, channels) | 1
    if suffix == ".tif":  # where a band that is soft nearly everywhere is data
        pixels[1:, :, -1] = 255
    pixels[0, :3, -1] = 0
    Image.fromarray(pixels).save(tmp_path / f"a{suffix}")
    assert_reads_as(tmp_path / f"a{suffix}", pixels[..., :-1])
    assert read_frame(tmp_path / f"a{suffix}").mask.tolist() == (pixels[..., -1] != 0).tolist()


@pytest.mark.parametrize("suffix", [".png", ".tif", ".gif", ".webp"])
def test_first_of_several_frames(tmp_path, suffix):
    first, second = Image.new("RGB", (6, 5), (255, 0, 0)), Image.new("RGB", (6, 5), (0, 0, 255))
    first.save(tmp_path / f"one{suffix}")
    first.save(tmp_path / f"two{suffix}", save_all=True, append_images=[second], lossless=True)
    with pytest.warns(UserWarning, match="only the first"):
        assert_reads_as(tmp_path / f"two{suffix}", np.asarray(first))
    assert [len(read_frame(tmp_path / f"{name}{suffix}").notes) for name in ("one", "two")] == [0, 1]


def test_the_content_decides_and_not_the_suffix(tmp_path):
    tifffile.imwrite(tmp_path / "a.jpg", noise(5, 8, 3, dtype=np.uint16))
    assert_reads_as(tmp_path / "a.jpg", noise(5, 8, 3, dtype=np.uint16))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".gif", ".bmp", ".webp", ".ppm", ".tif"])
@pytest.mark.parametrize("share", [0, 0.001, 0.01, 0.5, 0.95])
def test_truncated_files_are_named(tmp_path, suffix, share):
    path = tmp_path / f"cut [1]{suffix}"
    Image.fromarray(noise(40, 50, 3)).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(ValueError, match=re.escape(f"cannot read {path}: ") + r"\S"):
        io.read_image(path)


def test_truncated_jpeg_inside_tiff_is_not_filled_in(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, noise(64, 64, 3), compression="jpeg")
    assert io.read_image(path).shape == (3, 64, 64)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ValueError, match="truncated"):
        io.read_image(path)


def test_corrupt_png(tmp_path):
    Image.fromarray(noise(40, 50, 3)).save(tmp_path / "a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[-100] ^= 1
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(ValueError, match=r"a\.png"):
        io.read_image(tmp_path / "a.png")


def test_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.png"):
        io.read_image(tmp_path / "absent.png")


@pytest.mark.parametrize("read", [io.read_image, io.read_labels])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, read):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", 16385, 16384)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    tifffile.imwrite(tmp_path / "a.tif", shape=(16385, 16384), dtype="u1")  # a sparse file
    for name in ("a.png", "a.tif"):
        with pytest.raises(ValueError, match="limit of 268,435,456 pixels"):
            read(tmp_path / name)


@pytest.mark.filterwarnings("error")
def test_pillows_own_limit_neither_applies_nor_changes(tmp_path, monkeypatch):
    Image.new("L", (30, 30)).save(tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert io.read_image(tmp_path / "a.jpg").shape == (1, 30, 30)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_write_picture(tmp_path, device):
    ramp = torch.arange(3 * 6 * 8, dtype=torch.uint8).view(3, 6, 8)
    for name, tolerance in (("a.png", 0), ("a.JPG", 4)):
        io.write_picture(tmp_path / name, ramp.to(device))
        assert (io.read_image(tmp_path / name).int() - ramp).abs().max() <= tolerance
    with pytest.raises(TypeError, match="uint8"):
        io.write_picture(tmp_path / "b.png", ramp.long())
    with pytest.raises(ValueError, match=r"\(3, H, W\)"):
        io.write_picture(tmp_path / "b.png", ramp.permute(1, 2, 0))
    with pytest.raises(ValueError, match="65,500"):
        io.write_picture(tmp_path / "b.jpg", torch.zeros(3, 1, 65501, dtype=torch.uint8))


def test_a_jpeg_needs_all_of_its_scan_but_not_its_end_marker(tmp_path):
    path = tmp_path / "a.jpg"
    Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype=np.uint8)).save(path)
    data, whole = path.read_bytes(), io.read_image(path)
    path.write_bytes(data[:-2])
    assert io.read_image(path).equal(whole)
    path.write_bytes(data[:-6])
    with pytest.raises(ValueError, match="truncated"):
        io.read_image(path)
