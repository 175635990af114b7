"""What a TIFF's tags say of its alpha, its missing data and its previews."""

import numpy as np
import pytest
import tifffile

from gpuseg import io

pytestmark = pytest.mark.filterwarnings("error")

BANDS = np.random.default_rng(0).integers(1, 255, (16, 20, 5), dtype=np.uint8)
LOCATED = [(33922, "d", 6, (0, 0, 0, 5, 50, 0))]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def nodata(text):
    return [(42113, "s", 0, text)]


@pytest.mark.parametrize(
    ("dtype", "fill", "text"),
    [
        ("int16", -32768, "-32768"),
        ("uint16", 65535, "65535"),
        ("uint32", 2**32 - 1, "4294967295"),
        ("float32", -9999.9, "-9999.9"),
        ("float32", -3.4028235e38, "-3.40282e+38"),
        ("float32", np.nan, "nan"),
        ("float16", np.inf, "not a number"),
    ],
)
def test_no_data_in_any_band_masks_a_pixel(path, dtype, fill, text):
    pixels = np.array([[[fill, fill], [fill, 1], [1, 2]]], dtype)
    tifffile.imwrite(path, pixels, photometric="minisblack", planarconfig="contig", extratags=nodata(text))
    assert io.read_valid(path).tolist() == [[False, False, True]]


def test_one_black_band_is_a_colour(path):
    tifffile.imwrite(path, np.uint8([[[0, 0, 0], [0, 9, 9]]]), photometric="rgb", extratags=nodata("0"))
    assert io.read_valid(path).tolist() == [[False, True]]


@pytest.mark.parametrize(
    "options", [{"colormap": np.zeros((3, 256), np.uint16)}, {"bitspersample": 4}, {"photometric": "miniswhite"}]
)
def test_no_data_means_the_stored_value(path, options):
    tifffile.imwrite(path, np.uint8([[3, 15, 0]]), extratags=nodata("15"), **options)
    assert io.read_valid(path).tolist() == [[True, False, True]]


@pytest.mark.parametrize("is_internal", [True, False])
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_gdals_mask_band(path, is_internal):
    rasterio = pytest.importorskip("rasterio")
    keeps, grid = BANDS[..., 1] > 99, {"crs": "EPSG:4326", "transform": rasterio.Affine(1, 0, 5, 0, -1, 50)}
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal),
        rasterio.open(path, "w", "GTiff", 20, 16, 1, dtype="uint8", **grid) as file,
    ):
        file.write(BANDS[..., 0], 1)
        file.write_mask(keeps)
        file.build_overviews([2])
    assert np.array_equal(io.read_valid(path), keeps) and np.array_equal(io.read_image(path)[0], BANDS[..., 0])


@pytest.mark.parametrize("kinds", [["unassalpha"], ["assocalpha"], ["unassalpha", "unspecified"]])
def test_an_alpha_band_that_holds_data_is_data(path, kinds):
    bands = BANDS[..., : 3 + len(kinds)].copy()
    for tags in [], LOCATED:
        tifffile.imwrite(path, bands, photometric="rgb", extrasamples=kinds, extratags=tags)
        assert np.array_equal(io.read_image(path).permute(1, 2, 0), bands) and io.read_valid(path).all()
        bands[:12] = 0  # a scene that fills little of its tile


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_premultiplied_colours_are_restored(path, dtype):
    white = 1 if dtype == np.float32 else np.iinfo(dtype).max
    alpha, color = np.array([[0, 0.4, 0.8, 1]])[..., None], np.array([0.8, 0.2, 1])
    stored = (np.dstack([alpha * color, alpha]) * white + 0.5 * (white > 1)).astype(dtype)
    tifffile.imwrite(path, stored, photometric="rgb", extrasamples=["assocalpha"])
    np.testing.assert_allclose(io.read_image(path)[:, 0, 1:].T.numpy() / white, [color] * 3, atol=0.005)
    assert io.read_valid(path).tolist() == [[False, True, True, True]]


@pytest.mark.parametrize("below", [{}, {"subifds": 1}])
def test_a_preview_is_never_the_picture(path, below):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(BANDS[::4, ::4, :3], subfiletype=1, metadata=None, **below)
        tiff.write(BANDS[..., :3], metadata=None)
    assert np.array_equal(io.read_image(path).permute(1, 2, 0), BANDS[..., :3])


def test_a_cameras_raw_data_is_refused(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(BANDS[::4, ::4, :3], subfiletype=1, subifds=1, metadata=None)
        tiff.write(BANDS[..., 0], photometric="cfa", metadata=None)
    with pytest.raises(ValueError, match="camera's raw data"):
        io.read_image(path)


@pytest.mark.parametrize(
    "description",
    ['{"shape": [7, 7, 7]}', "ImageJ=1\nspacing=wide\nunit=um", '<?xml version="1.0"?><OME><Image></OME>', "ÿ{"],
)
def test_a_wrong_description_does_not_hide_the_picture(path, description):
    tifffile.imwrite(path, BANDS[..., 0], description=description.encode("latin-1"), metadata=None)
    assert np.array_equal(io.read_image(path)[0], BANDS[..., 0])


@pytest.mark.parametrize(
    "options",
    [{"sparse_ok": True, "nodata": float(np.finfo("f4").min)}, {"compress": "LERC"}, {"compress": "LERC_ZSTD"}],
)
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_gaps_that_gdal_does_not_store_as_values(path, options):
    rasterio = pytest.importorskip("rasterio")
    band = np.ones((40, 50), np.float32)
    band[:16, 16:32] = band[35:, 45:] = options.get("nodata", np.nan)
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16, "transform": rasterio.Affine(1, 0, 5, 0, -1, 50)}
    with rasterio.open(path, "w", "GTiff", 50, 40, 1, dtype="float32", **tiles, **options) as file:
        file.write(band, 1)
    assert np.array_equal(io.read_valid(path), band == 1)
