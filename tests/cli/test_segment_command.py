import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import gpuseg
from gpuseg.cli import app, methods, report
from gpuseg.cli.segment import segment
from gpuseg.jobs import labelling_function


@pytest.fixture(autouse=True)
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)).save("in/a.png")


def command(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False)


@pytest.mark.parametrize("method", methods.METHODS)
def test_defaults_are_the_functions_and_each_has_an_option(method):
    parameters = inspect.signature(labelling_function(method)).parameters
    defaults = methods.METHODS[method]
    assert defaults == {name: parameters[name].default for name in defaults}
    assert parameters.keys() - defaults.keys() <= {"images", "mask", "spacing", "features", "value_range"}
    assert defaults.keys() <= inspect.signature(segment).parameters.keys()


def test_options_reach_the_function_and_the_record():
    parameters = {"k": 2.5, "sigma": 0, "min_size": 3, "connectivity": 4, "metric": "cosine"}
    options = [f"{methods.flag(name)}={value}" for name, value in parameters.items()]
    result = command("segment", "in", "-o", "out", "--overlay", "--device", "cpu", *options)
    assert (result.exit_code, result.stderr) == (0, "")
    assert "1 of 1 images" in result.stdout and "images/s" in result.stdout
    expected = gpuseg.segment.felzenszwalb(gpuseg.io.read_image("in/a.png"), **parameters)
    assert expected.max() > 5 and gpuseg.io.read_labels("out/a.png.png").equal(expected)
    assert gpuseg.io.read_image("out/a.png.overlay.jpg").shape == (3, 24, 32)
    record = {"format_version": 1, "method": "felzenszwalb", "parameters": parameters}
    assert json.loads(Path("out/run.json").read_text()) == record


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in -o out --k -1", "--k must"),
        ("in -o out --k nan", "--k must"),
        ("in -o out --sigma inf", "--sigma must"),
        ("in -o out --min-size -2", "--min-size must"),
        ("in -o out --connectivity 6", "--connectivity of images must"),
        ("in -o out --metric manhattan", "--metric must"),
        ("in -o out --method magic", "--method must be one of felzenszwalb"),
        ("in -o out --device gpu", "--device must"),
        ("in -o out --device cuda:999", "cuda:999 is not available"),
        ("in absent -o out", "absent does not exist"),
        ("empty -o out", "no images in empty"),
        ("in -o in/a.png", "is a file"),
        ("in -o in/a.png/out", "cannot write to in/a.png/out"),
        ("in --output=", "output is empty"),
    ],
)
def test_a_user_error_is_one_line_before_any_work(arguments, message):
    Path("empty").mkdir()
    result = command("segment", *arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert sorted(map(str, Path().rglob("*"))) == ["empty", "in", "in/a.png"]


def test_an_option_of_another_method_is_refused(monkeypatch):
    monkeypatch.setitem(methods.METHODS, "other", {"sigma": 1})
    result = command("segment", "in", "-o", "out", "--method", "other", "--sigma", "2", "--k", "300")
    assert (result.exit_code, result.stderr) == (
        2,
        "error: --method other does not take --k; its options are --sigma\n",
    )


def test_other_settings_need_overwrite():
    assert command("segment", "in", "-o", "out").exit_code == 0
    assert command("segment", "in", "-o", "out", "--k", "300").exit_code == 0
    assert command("segment", "in", "-o", "out", "--k", "9").exit_code == 2
    assert command("segment", "in", "-o", "out", "--k", "9", "--overwrite").exit_code == 0


@pytest.mark.parametrize("name", ["[bold] été :smile: [red].jpg", "a very long name " * 10 + ".png"])
def test_an_unreadable_image_is_named_as_it_is_and_the_others_are_written(name):
    Path("in", name).write_text("not an image")
    result = command("segment", "in", "-o", "out [b]")
    assert result.exit_code == 1
    assert f"cannot read in/{name}: " in result.stderr
    assert "into out [b] " in result.stdout and "1 failed" in result.stdout
    assert Path("out [b]/a.png.png").exists()


def test_control_characters_and_stray_bytes_are_escaped(capsys):
    report.say("a\x1b[2J\n\udce9.jpg")
    assert capsys.readouterr().err == "a\\x1b[2J\\n\\udce9.jpg\n"


def test_progress_and_further_frames_are_reported(monkeypatch):
    Image.new("L", (5, 5)).save("in/b.tif", save_all=True, append_images=[Image.new("L", (5, 5))])
    monkeypatch.setattr(report, "SECONDS_BETWEEN_LINES", 0)
    result = command("segment", "in", "-o", "out")
    assert result.exit_code == 0
    assert "1/2: " in result.stderr and "in/b.tif has several frames" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("--help", "segment"), ("segment --help", "--min-size"), ("--version", f"gpuseg {gpuseg.__version__}")],
)
def test_help_and_version_load_no_torch(arguments, expected):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gpuseg", *arguments.split()],
        env=os.environ | {"PYTHONPATH": str(Path(gpuseg.__file__).parents[1])},
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert expected in result.stdout
    assert "typer" in imported and "torch" not in imported


def test_every_kind_of_real_file_is_segmented(data):
    folders = [data / "formats" / name for name in ("pillow", "pngsuite", "progressive")]
    result = command("segment", *map(str, folders), "-o", "out", "--overlay")
    assert result.exit_code == 0, result.stderr
    assert len(list(Path("out").rglob("*.png"))) == sum(len(list(folder.glob("*.*"))) for folder in folders)


@pytest.mark.parametrize(
    ("method", "options", "parameters"),
    [
        ("kmeans", "--n-clusters 3 --connected", {"n_clusters": 3, "connected": True}),
        ("gaussian_mixture", "--n-components 2 --covariance diag", {"n_components": 2, "covariance": "diag"}),
        ("mean_shift", "--min-size 2 --no-connected", {"min_size": 2, "connected": False}),
        ("agglomerative", "--n-segments 7 --linkage average", {"n_segments": 7, "linkage": "average"}),
        ("quickshift", "--kernel-size 2 --max-dist 30", {"kernel_size": 2, "max_dist": 30}),
        ("watershed", "--sigma 1 --min-depth 0.1", {"sigma": 1, "min_depth": 0.1}),
        ("slic", "--n-segments 9 --compactness 30", {"n_segments": 9, "compactness": 30}),
        ("superpixels", "--n-segments 9 --compactness 30", {"n_segments": 9, "compactness": 30}),
        ("normalized_cut", "--n-segments 3 --n-superpixels 50", {"n_segments": 3, "n_superpixels": 50}),
    ],
)
def test_every_method_writes_its_functions_labels(method, options, parameters):
    result = command("segment", "in", "-o", "out", "--device", "cpu", "--method", method, *options.split())
    assert (result.exit_code, result.stderr) == (0, "")
    expected = labelling_function(method)(gpuseg.io.read_image("in/a.png"), **parameters)
    assert expected.max() > 0 and gpuseg.io.read_labels("out/a.png.png").equal(expected)


@pytest.mark.parametrize(
    ("options", "cut"), [("", {"level": 0.4}), ("--level 0.1", {"level": 0.1}), ("--n-segments 5", {"n_segments": 5})]
)
def test_a_hierarchy_is_cut_by_level_or_by_count(options, cut):
    assert (
        command("segment", "in", "-o", "out", "--device", "cpu", "--method", "hierarchy", *options.split()).exit_code
        == 0
    )
    expected = gpuseg.segment.hierarchy(gpuseg.io.read_image("in/a.png")).cut(**cut)
    assert gpuseg.io.read_labels("out/a.png.png").equal(expected)


@pytest.mark.parametrize(("method", "default"), [("hierarchy", "--level=0.4"), ("agglomerative", "--n-segments=32")])
def test_a_default_spelled_out_is_the_same_setting(method, default):
    for options in ([], [default], []):
        assert command("segment", "in", "-o", "out", "--method", method, *options).exit_code == 0


def test_objects_leave_a_ground_that_the_overlay_shows():
    y, x = np.indices((60, 80))
    discs = (np.hypot(y - 30, x - 20) < 10) | (np.hypot(y - 30, x - 55) < 10)
    Image.fromarray(np.uint8(np.where(discs, 40, 200))).save("in/a.png")
    assert (
        "a median of 2 regions"
        in command("segment", "in", "-o", "out", "--method=objects", "--dark", "--overlay").stdout
    )
    labels, overlay = gpuseg.io.read_labels("out/a.png.png"), gpuseg.io.read_image("out/a.png.overlay.jpg")
    assert labels[30, [0, 20, 55]].tolist() == [-1, 0, 1] and overlay[:, 0, 0].tolist() == [200] * 3
    assert ((overlay[0] > 200) & (overlay[2] < 100)).sum() > 80  # the outlines
