"""Multi-page TIFF as volumes."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from gpuseg import io, segment
from gpuseg.io.images.tensors import read_frame

pytestmark = pytest.mark.filterwarnings("error")

STACK = np.random.default_rng(0).integers(0, 2**16, (2, 5, 6, 7), dtype=np.uint16)  # (C, D, H, W)
GREY = {"photometric": "minisblack"}


def assert_volume(path, expected):
    np.testing.assert_array_equal(io.read_volume(path).numpy(), expected[None], strict=True)


def write_pages(path, pages, **options):
    with tifffile.TiffWriter(path) as tiff:
        for number, page in enumerate(pages):
            tiff.write(page, compression="zlib" if number % 2 else None, **options)


LAYOUTS = {
    "described": {},
    "bare": {"metadata": None},
    "bigtiff": {"bigtiff": True},
    "big-endian": {"byteorder": ">"},
    "lzw": {"compression": "lzw", "predictor": True},
    "tiled": {"tile": (16, 16)},
    "one deep page": {"volumetric": True, "tile": (16, 16, 16)},
    "imagej": {"imagej": True, "metadata": {"axes": "ZYX"}},
    "imagej time": {"imagej": True, "metadata": {"axes": "TYX"}},
    "imagej one header": {"imagej": True, "truncate": True, "byteorder": ">", "metadata": {"axes": "ZYX"}},
    "ome": {"ome": True, "metadata": {"axes": "ZYX"}},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_pages_are_slices(tmp_path, layout):
    tifffile.imwrite(tmp_path / "a.tif", STACK[0], **GREY, **LAYOUTS[layout])
    assert_volume(tmp_path / "a.tif", STACK[:1])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_cut_anywhere_is_refused_or_whole(tmp_path, layout):
    tifffile.imwrite(tmp_path / "a.tif", STACK[0], **GREY, **LAYOUTS[layout])
    data = (tmp_path / "a.tif").read_bytes()
    for length in range(1, len(data), len(data) // 29):
        (tmp_path / "cut.tif").write_bytes(data[:length])
        try:
            assert_volume(tmp_path / "cut.tif", STACK[:1])
        except ValueError as error:
            assert "cut.tif" in str(error)


@pytest.mark.parametrize("metadata", [None, {}])
def test_pages_written_one_by_one_keep_their_order(tmp_path, metadata):
    write_pages(tmp_path / "a.tif", STACK[0], metadata=metadata)
    assert_volume(tmp_path / "a.tif", STACK[:1])


@pytest.mark.parametrize(
    ("axes", "options"), [("ZCYX", {"imagej": True}), ("ZCYX", {"ome": True}), ("CZYX", {"ome": True}), ("CZYX", {})]
)
def test_hyperstacks_keep_their_channels(tmp_path, axes, options):
    stored = STACK if axes == "CZYX" else STACK.swapaxes(0, 1)
    tifffile.imwrite(tmp_path / "a.tif", stored, metadata={"axes": axes}, **GREY, **options)
    assert_volume(tmp_path / "a.tif", STACK)
    assert segment.felzenszwalb(io.read_volume(tmp_path / "a.tif")).shape == (1, 5, 6, 7)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_time_series_gives_its_first_volume_and_says_so(tmp_path, kind):
    stored = np.stack([STACK, ~STACK]).swapaxes(1, 2)
    tifffile.imwrite(tmp_path / "a.tif", stored, metadata={"axes": "TZCYX"}, **{kind: True})
    with pytest.warns(UserWarning, match="several volumes, and only the first"):
        assert_volume(tmp_path / "a.tif", STACK)


def test_colour_pages_are_turned_and_masked(tmp_path):
    rgba = np.random.default_rng(0).integers(0, 2, (3, 6, 7, 4), dtype=np.uint8) * 255
    first, *rest = map(Image.fromarray, rgba)
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest, tiffinfo={274: 6})
    for orient, shown in (False, rgba), (True, np.rot90(rgba, -1, (1, 2))):
        image, mask, notes = read_frame(tmp_path / "a.tif", orient=orient, volume=True)
        np.testing.assert_array_equal(image[0].movedim(0, -1), shown[..., :3])
        np.testing.assert_array_equal(mask, shown[None, ..., 3] > 0)
        assert notes == ()


def test_one_page_is_one_slice_and_previews_are_none(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(STACK[0, 0])
        tiff.write(STACK[0, 0, ::2, ::2], subfiletype=1)
    assert_volume(tmp_path / "a.tif", STACK[:1, :1])


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize(("odd", "cause"), [(STACK[0, 0, :3], "7 x 3"), (STACK[0, 0] / 2, "7 x 6 .* float64")])
def test_unequal_pages_are_refused(tmp_path, metadata, odd, cause):
    write_pages(tmp_path / "a.tif", [*STACK[0, :2], odd], metadata=metadata)
    with pytest.raises(ValueError, match=f"page 1 is 7 x 6 .* page 3 is {cause}"):
        io.read_volume(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("stored", "options", "cause"),
    [
        (STACK, GREY, "which axis is the depth"),
        (STACK[0], {"imagej": True}, "5 pages are tagged as channels"),
        (STACK[0].astype(np.complex64), {}, "holds complex64"),
    ],
)
def test_stacks_that_are_no_volume_are_refused(tmp_path, stored, options, cause):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    with pytest.raises(ValueError, match=cause):
        io.read_volume(tmp_path / "a.tif")


def test_other_formats_are_refused(tmp_path):
    Image.new("L", (3, 2)).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match=r"neither a TIFF nor a \.npy"):
        io.read_volume(tmp_path / "a.png")


def test_the_limits_count_pages_and_bands(tmp_path):
    def write_header(name, shape, **options):  # with tiles that cannot be decoded
        tiles = (b"\0" for _ in range(129))
        tifffile.imwrite(
            tmp_path / name, tiles, shape=shape, dtype="u1", tile=(4096, 4096), compression="zlib", **options
        )

    write_header("deep.tif", (17, 4096, 4096), **GREY)
    with pytest.raises(ValueError, match="17 x 4096 x 4096 is past the limit of 268,435,456 pixels"):
        io.read_volume(tmp_path / "deep.tif")
    write_header("bands.tif", (129, 4096, 4096), planarconfig="separate", **GREY)
    for read in io.read_image, io.read_volume:
        with pytest.raises(ValueError, match=r"129 bands of .* past the limit of 2,147,483,648 samples"):
            read(tmp_path / "bands.tif")
