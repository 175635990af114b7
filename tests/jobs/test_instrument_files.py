"""From satellites', microscopes' and scanners' files to labels that lie in the same place."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from gpuseg import io, metrics, segment, transforms
from gpuseg.cli.methods import METHODS
from gpuseg.jobs import EvaluateJob, overall
from tests.jobs.folders import command, failures, files, save, versions
from tests.jobs.shards import pack, unpack
from tests.medical_files import ball, dicom, save_dicom, save_series

nibabel = pytest.importorskip("nibabel")

VOLUME, BALL = ball()
SLICE, DISC = VOLUME[4], BALL[4]


@pytest.fixture(autouse=True)
def inputs():
    Path("in").mkdir()


def succeeds(arguments=""):
    result = command(f"in -o out {arguments}")
    assert result.exit_code == 0, result.stderr
    return result.stdout


def labels_of(volume, **options):
    return segment.felzenszwalb(torch.from_numpy(volume)[None, None], **options)


def assert_resumes(arguments=""):
    before = versions()
    assert "Segmented 0 of" in succeeds(arguments) and versions() == before


@pytest.mark.parametrize("endianness", ["little", "big"])
@pytest.mark.parametrize("shear", [0, 3])
def test_a_geotiffs_labels_open_in_the_same_place(endianness, shear):
    rasterio = pytest.importorskip("rasterio")
    grid = {"crs": rasterio.CRS.from_epsg(32633), "transform": rasterio.Affine(30, shear, 5e5, shear, -30, 4e6)}
    band = np.where(np.tri(24, 28, -12, bool), -32768, SLICE).astype(np.int16)
    with rasterio.open(
        "in/a.tif", "w", "GTiff", 28, 24, 1, dtype="int16", nodata=-32768, endianness=endianness, **grid
    ) as file:
        file.write(band, 1)
    succeeds("--method kmeans --n-clusters 2 --overlay")
    with rasterio.open("out/a.tif.tif") as file:
        assert (file.crs, file.transform, file.nodata) == (*grid.values(), -1)
        assert np.array_equal(file.read(1), np.where(band < 0, -1, DISC))
        assert np.array_equal(file.read(1), io.read_labels("out/a.tif.tif"))
    assert_resumes("--method kmeans --n-clusters 2 --overlay")


def test_dpi_is_no_calibration():
    tifffile.imwrite("in/a.tif", SLICE, resolution=(300, 300))
    tifffile.imwrite("in/b.tif", SLICE, imagej=True, resolution=(300, 300), metadata={"unit": "inch"})
    succeeds()
    assert files("out") == {"run.json", "a.tif.png", "b.tif.png"}


@pytest.mark.parametrize("is_stack", [True, False])
def test_an_imagej_file_keeps_its_axes_and_voxel_size(is_stack):
    fields = {"unit": "um"} | ({"axes": "ZYX", "spacing": 0.15} if is_stack else {})
    tifffile.imwrite("in/a.tif", VOLUME if is_stack else SLICE, imagej=True, resolution=(20, 25), metadata=fields)
    succeeds("--overlay")
    with tifffile.TiffFile("out/a.tif.tif") as tiff:
        assert (tiff.series[0].axes, tiff.pages.first.resolution) == (fields.get("axes", "YX"), (20, 25))
        assert all(tiff.imagej_metadata[name] == fields[name] for name in fields.keys() - {"axes"})
    expected = labels_of(VOLUME, spacing=(0.15, 0.04, 0.05)) if is_stack else segment.felzenszwalb(torch.tensor(SLICE))
    assert io.read_labels("out/a.tif.tif").equal(expected) and expected.max() > 0
    assert_resumes("--overlay")
    Path("out/a.tif.tif").write_bytes(Path("out/a.tif.tif").read_bytes()[:-20])
    assert "Segmented 1 of" in succeeds()


def test_an_ome_stack_is_segmented_at_its_own_spacing_in_mixed_units():
    sizes = {"PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1, "PhysicalSizeZ": 300, "PhysicalSizeZUnit": "nm"}
    tifffile.imwrite("in/a.ome.tif", VOLUME, metadata={"axes": "ZYX", **sizes})
    succeeds()
    with tifffile.TiffFile("out/a.ome.tif.tif") as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        assert tiff.series[0].axes == "ZYX" and sizes.items() <= pixels.items()
    assert io.read_labels("out/a.ome.tif.tif").equal(labels_of(VOLUME, spacing=(3, 1, 1)))
    succeeds("--sigma 0.8")  # the same setting for a picture, and now 0.8 µm
    assert io.read_labels("out/a.ome.tif.tif").equal(labels_of(VOLUME, spacing=(3, 1, 1), sigma=8))
    succeeds("--spacing 1,1,1 --overwrite")
    assert io.read_labels("out/a.ome.tif.tif").equal(labels_of(VOLUME))


@pytest.mark.parametrize(
    "method", [name for name in METHODS if name not in ("hierarchy", "normalized_cut", "quickshift")]
)
def test_the_unit_of_a_files_spacing_changes_nothing(method):
    for name, unit in ("a", 2**-6), ("b", 16):
        nibabel.Nifti1Image(VOLUME.T, np.diag([unit, unit, 3 * unit, 1])).to_filename(f"in/{name}.nii")
    succeeds(f"--method {method}")
    labels = io.read_labels("out/a.nii.nii.gz")
    assert labels.equal(io.read_labels("out/b.nii.nii.gz"))
    least = 0.94 if method == "watershed" else 0.97  # its blur of 3 shrinks a ball of radius 8; one region scores 0.89
    assert metrics.achievable_accuracy(labels + 1, torch.from_numpy(BALL)[None].long()) > least


def test_an_overlay_shows_three_middle_slices_in_proportion():
    nibabel.Nifti1Image(VOLUME.T.astype(np.uint16), np.diag([1, 1, 3, 1])).to_filename("in/a.nii")
    succeeds("--overlay")
    first = Path("out/a.nii.overlay.jpg").read_bytes()
    picture = io.read_image("out/a.nii.overlay.jpg")
    assert picture.shape == (3, 8 * 30, 8 * (28 + 28 + 24) + 2 * 4)
    assert (
        all(picture[2, 8 * y, 8 * x] > 200 for y, x in [(10, 17), (14, 28 + 17), (14, 57 + 10)])
        and picture[:, 1, 1].max() < 40
    )
    Path("out/a.nii.overlay.jpg").unlink()
    succeeds("--overlay")
    assert Path("out/a.nii.overlay.jpg").read_bytes() == first


@pytest.mark.parametrize("kind", ["Nifti1Image", "Nifti2Image"])
def test_nifti_labels_lie_on_the_sources_grid(kind):
    affine = np.array([[0, -1.0, 0, 7], [0.5, 0, 0, 8], [0, 0, 3, 9], [0, 0, 0, 1]])
    source = getattr(nibabel, kind)(VOLUME.T, affine)
    source.header.set_slope_inter(2, -7)
    source.set_qform(affine, "scanner")
    source.to_filename("in/a.nii.gz")
    succeeds()
    labels = nibabel.load("out/a.nii.gz.nii.gz")
    assert np.allclose(labels.affine, affine) and np.allclose(labels.get_qform(), affine, atol=1e-6)
    assert np.array_equal(labels.get_fdata().T, labels_of(VOLUME, spacing=(3, 1, 0.5))[0])
    assert_resumes()
    sample = transforms.WithSegments("in", "out")[0]
    assert sample["image"].shape == (1, 1, *VOLUME.shape) and sample["segments"].shape == (1, *VOLUME.shape)
    assert command("in -o in").exit_code == 0 and "Segmented 0 of 1 " in command("in -o in").stdout


@pytest.mark.parametrize("name", ["{}.dcm", "IM{}", "1.2.840.{}", "MR.{}.img"])
def test_a_dicom_series_is_one_volume_on_the_patients_grid(name):
    paths = save_series("in", VOLUME, name)
    result = f"out/{name.format(0)}.nii.gz"
    assert "1 of 1 images" in succeeds()
    assert io.read_labels(result).equal(labels_of(VOLUME, spacing=(3, 0.5, 0.8)))
    assert np.allclose(nibabel.load(result).affine @ [2, 4, 1, 1], [-10 - 1.6, -23, 30 - 2, 1])
    assert_resumes()
    assert transforms.WithSegments("in", "out")[0]["image"].shape == (1, 1, *VOLUME.shape)
    paths[3].write_bytes(paths[3].read_bytes()[:-2] + b"\1\1")
    assert "Segmented 1 of 1" in succeeds()
    paths[3].write_bytes(paths[3].read_bytes()[:-99])
    assert command("in -o out").exit_code == 1


def test_a_study_folder_falls_into_series_echoes_and_single_pictures():
    save_series("in", VOLUME, "a{}.dcm"), save_series("in", -VOLUME, "b{}.dcm", first=10)
    save_series("in", VOLUME[:4], "c{}.dcm", SeriesInstanceUID="1.2.4")
    save_dicom("in/scout", dicom(SLICE))
    report = dicom(SLICE, SOPClassUID="1.2.840.10008.5.1.4.1.1.88.11")
    del report.Rows, report.PixelData
    save_dicom("in/report.dcm", report), Path("in/README").write_text("A study")
    assert "2 other file(s) skipped" in succeeds()
    assert files("out") == {"run.json", "a0.dcm.nii.gz", "b10.dcm.nii.gz", "c0.dcm.nii.gz", "scout.png"}
    assert "4 results of other settings deleted" in succeeds("--k 5 --overwrite")


def test_a_series_with_a_gap_gets_a_note_and_no_grid():
    next(path for path in save_series("in", VOLUME)[2:] if path.name != "0.dcm").unlink()
    assert "slices from 3 to 6 mm apart" in command("in -o out").stderr
    assert io.read_labels("out/0.dcm.tif").shape == (1, 9, 24, 28)


def test_options_cover_files_that_do_not_say():
    bands = np.stack([SLICE * 0, SLICE, SLICE[::-1]]).astype(np.float32)
    bands[1, 0], bands[1, 1], bands[2, 2] = -1, np.nan, np.nan
    np.save("in/a.npy", bands)
    succeeds("--method kmeans --n-clusters 2 --channels 1 --nodata -1")
    assert np.array_equal(io.read_labels("out/a.npy.png"), np.where(np.arange(24)[:, None] < 2, -1, DISC))
    assert {"channels": [1], "nodata": -1}.items() <= json.loads(Path("out/run.json").read_text()).items()
    assert transforms.WithSegments("in", "out")[0]["image"].shape == (1, 24, 28)
    assert "nodata was -1.0" in command("in -o out --method kmeans --n-clusters 2 --channels 1").stderr
    assert "so there is no channel 3" in command("in -o other --channels 3").stderr


def test_a_given_value_range_holds():
    np.save("in/a.npy", SLICE)
    assert "a median of 1 regions" in succeeds("--value-range 0,65535 --overlay")
    assert io.read_image("out/a.npy.overlay.jpg").max() < 9
    assert "a median of 1 regions" not in succeeds("--overwrite")


def test_one_mask_serves_pictures_volumes_and_shards():
    Image.fromarray(DISC).save("in/mask.png"), save("in/a.png", DISC.shape)
    nibabel.Nifti1Image(VOLUME.T, np.eye(4)).to_filename("in/b.nii")
    pack("in/0.tar", {"0.png": Path("in/a.png").read_bytes()})
    assert "3 of 3" in succeeds("in/0.tar --mask in/mask.png")
    found = [io.read_labels("out/a.png.png"), io.read_labels("out/b.nii.nii.gz")[0, 7]]
    for labels in [*found, io.decode_labels(unpack("out/0.tar")["0.segments.npz"])]:
        assert np.array_equal(labels >= 0, DISC)
    assert_resumes("in/0.tar --mask in/mask.png")
    Image.fromarray(~DISC).save("in/mask.png")
    assert "3 of 3" in succeeds("in/0.tar --mask in/mask.png")


def test_a_folder_of_masks_mirrors_the_images():
    for name in ("x/a.jpg", "b.png", "c.png"):
        save(f"in/{name}", DISC.shape)
    nibabel.Nifti1Image(VOLUME.T, np.eye(4)).to_filename("in/d.nii.gz")
    Path("masks/x").mkdir(parents=True)
    Image.fromarray(DISC).save("masks/x/a.png"), Image.fromarray(DISC.T).save("masks/b.png")
    nibabel.Nifti1Image(BALL.T * 1.0, np.eye(4)).to_filename("masks/d.nii.gz")
    assert command("in -o out --mask masks").exit_code == 1
    assert "its mask masks/b.png has (28, 24)" in failures()["in/b.png"] and "has no mask" in failures()["in/c.png"]
    assert np.array_equal(io.read_labels("out/x/a.jpg.png") >= 0, DISC)
    assert np.array_equal(io.read_labels("out/d.nii.gz.nii.gz")[0] >= 0, BALL)


def test_a_nifti_mask_or_truth_is_turned_to_the_images_axes():
    affine, turn = np.diag([1, 1, 3, 1.0]), [[1, 1], [0, -1], [2, -1]]
    nibabel.Nifti1Image(VOLUME.T, affine).to_filename("in/a.nii")
    nibabel.Nifti1Image(BALL.T.astype(np.uint8), affine).as_reoriented(turn).to_filename("mask.nii")
    succeeds("--mask mask.nii")
    assert np.array_equal(io.read_labels("out/a.nii.nii.gz")[0] >= 0, BALL)
    succeeds("--method kmeans --n-clusters 2 --overwrite")
    (scored,) = EvaluateJob("out/a.nii.nii.gz", "mask.nii")
    assert overall([scored])["covering"] == 1
    nibabel.Nifti1Image(BALL.T.astype(np.uint8), affine * 2).to_filename("mask.nii")
    assert "lies on another grid" in command("in -o other --mask mask.nii").stderr


def test_masks_as_programs_save_them():
    save("in/a.png", DISC.shape)
    palette = Image.fromarray(DISC.astype(np.uint8), "P")
    palette.putpalette([68, 1, 84, 253, 231, 37])
    painted = np.dstack([DISC * np.uint8(255)] * 3 + [np.uint8(255) * (np.arange(DISC.size) > 0).reshape(DISC.shape)])
    for mask in palette, Image.fromarray(painted), Image.fromarray(np.dstack([DISC & False, DISC]) * np.uint8(255)):
        mask.save("mask.png")
        assert "Segmented 1 " in succeeds("--mask mask.png") and np.array_equal(
            io.read_labels("out/a.png.png") >= 0, DISC
        )


def test_nodata_means_the_stored_value_and_a_sidecar_counts_as_content():
    tifffile.imwrite("in/a.tif", np.where(DISC, 7, 4095).astype(np.uint16), bitspersample=12)
    succeeds("--nodata 4095")
    assert np.array_equal(io.read_labels("out/a.tif.png") >= 0, DISC)
    tifffile.imwrite("in/a.tif.msk", np.tri(24, 28, 7, np.uint8))
    succeeds("--nodata 4095")
    assert np.array_equal(io.read_labels("out/a.tif.png") >= 0, DISC & np.tri(24, 28, 7, bool))


def test_one_slice_does_not_replace_its_series_and_echoes_do_not_mix():
    first = save_series("in", VOLUME, "a{}.dcm", EchoNumbers=1)
    save_series("in", VOLUME, "b{}.dcm", first=10, EchoNumbers=2)
    next(path for path in first[2:] if path.name != "a0.dcm").unlink()
    succeeds()
    assert "its whole series" in command("in/b10.dcm -o out").stderr
    assert files("out") == {"run.json", "failures.jsonl", "a0.dcm.tif", "b10.dcm.nii.gz"}


def test_results_of_the_first_release_stand_unless_they_would_now_differ():
    shutil.copytree(Path(__file__).parent / "revision_1", ".", dirs_exist_ok=True)
    before, summary = versions(), succeeds("--overlay")
    assert "4 redone, as an earlier release read them differently" in summary and "5 already done" in summary
    kept = {name.partition(".")[0] for name, version in versions().items() if before.get(name) == version}
    assert kept == {"run", "photo", "drawing", "scan", "floats", "clear"}
    assert io.read_labels("out/deep.png.png").max() > 0 and io.read_labels("out/stack.tif.tif").ndim == 4
    assert {"stack.tif.png", "scene.tif.png"}.isdisjoint(files("out"))
    assert_resumes("--overlay")


def test_a_result_that_was_renamed_is_the_users():
    save("in/a.png"), succeeds()
    Path("out/a.png.png").rename("out/mine.png")
    succeeds("--k 5 --overwrite")
    assert "mine.png" in files("out")


def test_real_files(data):
    rasterio = pytest.importorskip("rasterio")
    inputs = [data / "geo", data / "medical", data / "microscopy" / "img2d.tif"]
    assert command(f"{' '.join(map(str, inputs))} -o out").exit_code == 0
    for path in (data / "geo").iterdir():
        with rasterio.open(path) as source, rasterio.open(f"out/geo/{path.name}.tif") as labels:
            assert (labels.crs, labels.transform) == (source.crs, source.transform) and labels.read().max() > 1
            assert np.array_equal(labels.dataset_mask() > 0, source.dataset_mask() > 0)
    assert io.read_image(data / "geo" / "landsat7_rgb_nir.tif").shape[0] == 4
    assert 100 < io.read_labels("out/microscopy/img2d.tif.png").max() < 150
    assert io.read_labels("out/medical/CT_small.dcm.png").max() > 3
    assert io.read_labels("out/medical/anatomical.nii.nii.gz").shape == (1, 25, 41, 33)
