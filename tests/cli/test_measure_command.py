import csv
import math
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from typer.testing import CliRunner

from gpuseg import io
from gpuseg.cli import app
from tests.medical_files import dicom, save_dicom


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def command(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False)


def table(*options, status=0):
    result = command("measure", "in", "labels", "-o", "a.csv", *options)
    assert result.exit_code == status, result.stderr
    with Path("a.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def numbers(row, names):
    return [float(row[name]) for name in names.split()]


def label(name, labels):
    io.write_labels(f"labels/{name}", torch.as_tensor(labels).long())


def test_a_table_worked_by_hand():
    tifffile.imwrite("in/a.tif", np.int16([[-9, 1000, 3000], [-9, 7, -9]]), extratags=[(42113, "s", 0, "-9")])
    label("a.tif.png", [[4, 70, 70], [4, -1, 70]])
    empty, full = table()
    assert (full["image"], full["label"], full["area"]) == ("a.tif", "70", "3")
    assert numbers(full, "centroid_x centroid_y box_x0 box_y0 box_x1 box_y1") == pytest.approx(
        [5 / 3, 1 / 3, 1, 0, 3, 2]
    )
    assert [full[f"band0_{name}"] for name in ("mean", "std", "min", "max")] == ["2000", "1000", "1000", "3000"]
    assert (empty["area"], empty["band0_mean"]) == ("2", "") and "unit" not in full
    assert table("--nodata", "3000")[1]["band0_min"] == "-9"


def test_the_commands_own_labels_give_scikit_images_measurements():
    measure = pytest.importorskip("skimage.measure")
    image = pytest.importorskip("skimage.data").coffee()[::4, ::4]
    Image.fromarray(image).save("in/a.png")
    assert command("segment", "in", "-o", "labels", "--overlay").exit_code == 0
    regions = measure.regionprops(io.read_labels("labels/a.png.png").numpy() + 1, image)
    for row, region in zip(table(), regions, strict=True):
        expected = [region.area, *region.centroid, *region.bbox, region.perimeter_crofton]
        names = "area centroid_y centroid_x box_y0 box_x0 box_y1 box_x1 perimeter"
        assert numbers(row, names) == pytest.approx(expected, rel=1e-5)
        expected = [region.intensity_mean[2], region.intensity_std[1], region.intensity_min[0], region.intensity_max[2]]
        assert numbers(row, "band2_mean band1_std band0_min band2_max") == pytest.approx(expected, rel=1e-6)


def test_a_ball_has_its_true_size_in_any_voxels():
    nibabel = pytest.importorskip("nibabel")
    z, y, x = np.indices((24, 48, 60))
    ball = (2 * z - 24) ** 2 + (y - 23) ** 2 + (0.8 * x - 24) ** 2 < 20**2
    affine = np.array([[-0.8, 0, 0, 5], [0, 1, 0, 6], [0, 0, 2, 7], [0, 0, 0, 1]])
    scan = nibabel.Nifti1Image(ball.T * np.int16(300), affine)
    scan.header.set_xyzt_units("mm")
    scan.to_filename("in/a.nii")
    tifffile.imwrite(
        "in/b.tif",
        ball.astype("u1"),
        imagej=True,
        resolution=(1.25, 1),
        metadata={"axes": "ZYX", "spacing": 2, "unit": "um"},
    )
    save_dicom("in/c.dcm", dicom(ball[12].astype("i2"), PixelSpacing=[1, 0.8]))
    label("a.tif", ball - 1), label("b.tif.tif", ball - 1), label("c.png", ball[12] - 1)
    first, second, third = table()
    for row in first, second:
        assert numbers(row, "physical_area physical_perimeter") == pytest.approx(
            [4 / 3 * math.pi * 8000, 4 * math.pi * 400], rel=0.02
        )
    assert numbers(first, "physical_x physical_y physical_z band0_mean") == pytest.approx([5 - 24, 29, 31, 300])
    assert numbers(third, "physical_area physical_perimeter") == pytest.approx([400 * math.pi, 40 * math.pi], rel=0.02)
    assert [row["unit"] for row in (first, second, third)] == ["mm", "um", "mm"] and third["centroid_z"] == ""


@pytest.mark.parametrize(
    ("code", "side", "unit", "area"), [(32633, 30, "m", 900), (2263, 30, "ft", 900), (4326, 0.001, "m", 55.8 * 111.41)]
)
def test_a_geotiffs_regions_have_map_coordinates_and_true_areas(code, side, unit, area):
    rasterio = pytest.importorskip("rasterio")
    grid = {"crs": f"EPSG:{code}", "transform": rasterio.Affine(side, 0, 15, 0, -side, 60)}
    with rasterio.open("in/a.tif", "w", "GTiff", 4, 2, 1, dtype="uint8", **grid) as file:
        file.write(np.ones((2, 4), np.uint8), 1)
        x, y = file.xy(1, 3)
    label("a.png", [[-1] * 4, [-1, -1, -1, 0]])
    (row,) = table()
    assert numbers(row, "physical_x physical_y") == pytest.approx([x, y], abs=1e-6)
    assert row["unit"] == unit and float(row["physical_area"]) == pytest.approx(area, rel=1e-3)


def test_names_stay_text_and_stay_paths():
    names = ["=1+1.png", "-2.png", "@a.png", " b.png", 'c;=d,"é".png', "0001.png"]
    for name in names:
        Image.new("L", (2, 2)).save(f"in/{name}"), label(f"{name}.png", [[0, 0], [0, 0]])
    cells = [row["image"] for row in table()]
    assert sorted(str(Path(cell)) for cell in cells) == sorted(names) and all(cell[0] in ".c0" for cell in cells)
    assert all(line.startswith('"') for line in Path("a.csv").read_text(encoding="utf-8").splitlines()[1:])


def test_images_fail_alone():
    for name in ("good", "changed"):
        Image.new("RGB", (3, 2)).save(f"in/{name}.png")
    command("segment", "in", "-o", "labels")
    for name in ("changed", "lonely", "small"):
        Image.new("RGB", (3, 2), "red").save(f"in/{name}.png")
    label("small.png", [[0]])
    assert [row["image"] for row in table(status=1)] == ["good.png"]
    errors = command("measure", "in", "labels", "-o", "a.csv").stderr
    assert all(words in errors for words in ("from another image", "lonely.png has no labels", "has (1, 1)"))


def test_only_our_own_table_is_replaced_unasked():
    Image.new("L", (1, 1)).save("in/a.png"), label("a.png", [[0]])
    Path("a.csv").write_text("my,data\n")
    assert table(status=2) == [] and Path("a.csv").read_text() == "my,data\n"
    assert table("--overwrite") == table() != []


@pytest.mark.parametrize("labels", ["in", "in/labels"])
def test_labels_may_lie_among_the_images(labels):
    Image.new("L", (2, 2)).save("in/a.png")
    command("segment", "in", "-o", labels, "--overlay")
    assert "1 regions of 1 of 1 images" in command("measure", "in", labels, "-o", "a.csv").stdout


def test_another_programs_labels_beside_their_photograph_are_no_image():
    Image.new("L", (2, 2)).save("in/a.jpg"), Image.new("L", (2, 2)).save("in/a.png")
    assert "1 regions of 1 of 1 images" in command("measure", "in", "in", "-o", "a.csv").stdout
