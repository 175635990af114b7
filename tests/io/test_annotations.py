import sys

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from gpuseg import io
from tests.support import data as datasets

MAP = np.array([[0, 0, 7], [3, 7, 7]], dtype=np.uint8)


def save_mat(path, **variables):
    pytest.importorskip("scipy.io").savemat(path, variables)
    return path


def read(path):
    return [one.tolist() for one in io.read_annotations(path)]


def test_the_bsds_files_hold_one_map_per_person(data):
    loadmat = pytest.importorskip("scipy.io").loadmat
    path = datasets.BSDS_TRUTH / "3096.mat"
    assert read(path) == [person["Segmentation"][0, 0].tolist() for person in loadmat(path)["groundTruth"][0]]


@pytest.mark.parametrize("dtype", [np.uint16, np.float64])
def test_cells_and_struct_arrays_read_alike(dtype, tmp_path):
    maps = [MAP.astype(dtype), MAP.astype(dtype) + 1]
    cells = np.array([[{"Segmentation": one}] for one in maps], dtype=object)
    structs = np.array([(one,) for one in maps], dtype=[("Segmentation", object)])
    for people in (cells, cells.T, structs):
        assert read(save_mat(tmp_path / "a.MAT", groundTruth=people)) == [one.tolist() for one in maps]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"segs": MAP}, "no groundTruth"),
        ({"groundTruth": MAP}, "no groundTruth"),
        ({"groundTruth": [{"Boundaries": MAP}]}, "no groundTruth"),
        ({"groundTruth": [{"Segmentation": MAP}, {"Segmentation": MAP.T}]}, "one size"),
        ({"groundTruth": [{"Segmentation": MAP / 2}]}, "the value 3.5"),
        ({"groundTruth": [{"Segmentation": "text"}]}, "whole numbers"),
    ],
)
def test_other_mat_files_are_refused(variables, cause, tmp_path):
    with pytest.raises(ValueError, match=rf"a\.mat.*{cause}"):
        io.read_annotations(save_mat(tmp_path / "a.mat", **variables))


def test_damaged_and_hdf5_mat_files_are_named(tmp_path):
    path = save_mat(tmp_path / "a.mat", groundTruth=[{"Segmentation": MAP}])
    for content, cause in [(path.read_bytes()[:-20], ""), (b"", "empty"), (b"MATLAB 7.3 MAT-file", "-v7")]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=rf"a\.mat.*{cause}"):
            io.read_annotations(path)


def test_without_scipy_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.io", None)
    with pytest.raises(ImportError, match=r"gpuseg\[mat\]"):
        io.read_annotations("a.mat")


@pytest.mark.parametrize(
    ("mode", "name"),
    [(mode, "a.png") for mode in ("L", "P", "LA", "RGB", "RGBA")] + [(mode, "a.tif") for mode in ("I", "F", "RGB")],
)
def test_numbers_survive_the_mode_they_are_saved_in(mode, name, tmp_path):
    Image.fromarray(MAP).convert(mode).save(tmp_path / name)
    assert read(tmp_path / name) == [MAP.tolist()]


def test_each_colour_is_a_region_and_transparency_is_none(tmp_path):
    pixels = np.array([[[1, 2, 3, 255], [3, 2, 1, 255], [9, 9, 0, 0]]], dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert read(tmp_path / "a.png") == [[[0x010203, 0x030201, -1]]]


def test_pictures_that_are_not_label_maps_are_refused(tmp_path):
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(30, 30, 3), dtype=np.uint8))
    photo.save(tmp_path / "photo.png")
    photo.save(tmp_path / "lossy.png", "JPEG")
    tifffile.imwrite(tmp_path / "scores.tif", MAP / 2)
    tifffile.imwrite(tmp_path / "pages.tif", np.zeros((2, 5, 6), np.float32))
    for name, cause in {
        "photo.png": "photograph",
        "lossy.png": "JPEG",
        "scores.tif": "3.5",
        "pages.tif": "pages",
    }.items():
        with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
            io.read_annotations(tmp_path / name)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I;16"])
def test_a_mask_is_what_is_not_black(mode, tmp_path):
    Image.fromarray(MAP > 0).convert("L").convert(mode).save(tmp_path / "a.png")
    assert io.read_mask(tmp_path / "a.png").tolist() == (MAP > 0).tolist()


def test_a_mask_of_zeros_and_ones_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(MAP.clip(max=1)).save(tmp_path / "a.png", exif=exif)
    assert io.read_mask(tmp_path / "a.png").tolist() == np.rot90(MAP > 0, -1).tolist()


def test_the_mask_of_a_cut_out_is_its_alpha(tmp_path):
    Image.fromarray(np.dstack([7 - MAP, MAP])).save(tmp_path / "a.png")
    assert io.read_mask(tmp_path / "a.png").tolist() == (MAP > 0).tolist()


def test_a_picture_of_several_values_is_no_mask(tmp_path):
    Image.fromarray(MAP).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match=r"a\.png as a mask.*several values"):
        io.read_mask(tmp_path / "a.png")
