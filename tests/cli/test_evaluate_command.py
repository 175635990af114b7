import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from gpuseg import io, metrics, segment
from gpuseg.cli import app
from gpuseg.cli.evaluate import HEADINGS
from tests.samples import label_maps, scenes

ONE, TWO = torch.tensor([[[0, 0, 0, 0]], [[1, 1, 1, 2]]])  # ONE covers 0.625 of TWO


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def evaluate(*arguments, status=0):
    result = command("evaluate", *(arguments or ("labels", "truth")), "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, len(result.stderr.splitlines())) == (status, len(report["errors"]))
    return report


def write(labels, *paths):
    for path in paths:
        io.write_labels(path, labels)


def pairs(report):
    return [(Path(image["labels"]).as_posix(), Path(image["truth"]).as_posix()) for image in report["images"]]


@pytest.mark.parametrize("output", ["labels", "photos"])
def test_scores_what_segment_wrote(output):
    image, truth = scenes(1, 3, 24, 32)[0], label_maps(1, 24, 32)[0].roll(3, 1)
    io.write_picture("photos/a/cat.png", image)
    write(truth, "truth/a/cat.png")
    assert command("segment", "photos", "-o", output, "--overlay").exit_code == 0
    report, labels = evaluate(output, "truth", "--tolerance", 1), segment.felzenszwalb(image)
    (row,) = report["images"]
    assert (row["name"], row["regions"], row["annotations"]) == ("a/cat.png.png", labels.max() + 1, 1)
    for name in HEADINGS:
        expected = getattr(metrics, name)(labels, truth, **({"tolerance": 1} if "boundary" in name else {}))
        assert [row[name], report["overall"][name]] == pytest.approx([expected.item()] * 2)


@pytest.mark.parametrize("level", range(5))
def test_totals_are_those_of_the_bsds_benchmark(level, data):
    loadmat = pytest.importorskip("scipy.io").loadmat
    folder = data / "bsds500" / "official-scores"
    for path in folder.glob("segs/*.mat"):
        write(torch.from_numpy(loadmat(path)["segs"][0, level].astype(np.int64)), f"labels/{path.stem}.jpg.png")
    covering, rand, variation, *_ = evaluate("labels", folder / "groundTruth")["overall"].values()
    official = (
        np.loadtxt(folder / "eval_cover_th.txt")[level, 1],
        *np.loadtxt(folder / "eval_RI_VOI_thr.txt")[level, 1:],
    )
    assert (covering, rand) == pytest.approx(official[:2], abs=1e-6)  # the files give six significant digits
    assert variation == pytest.approx(official[2], abs=5e-6)


def test_the_table_pools_covering_over_pixels_and_accuracy_over_images():
    write(ONE, "labels/a.png")
    write(TWO, "truth/a.png")
    write(TWO.repeat(3, 1), "labels/b.png", "truth/b.tif")
    head, first, _, total = (line.split() for line in command("evaluate", "labels", "truth").stdout.splitlines())
    assert [dict(zip(head, row, strict=False))["ASA"] for row in (first, total)] == ["0.75000", "0.87500"]
    assert (first[0], first[-1], total[0]) == ("0.62500", "a.png", f"{(0.625 + 3) / 4:.5f}")
    assert total[head.index("Recall")] == "0.75000"


def test_names_pair_up():
    expected = [
        ("labels/a/cat.JPG.png", "truth/a/cat.png"),
        ("labels/cat.tif", "truth/cat.jpg.PNG"),
        ("labels/dog.bmp.png", "truth/dog.bmp.png"),
        ("labels/dog.jpg.png", "truth/dog.jpg.tif"),
        ("labels/v1.2.jpg.png", "truth/v1.2.png"),
        ("labels/v1.3.png", "truth/v1.3.png"),
    ]
    write(ONE, *[path for pair in expected for path in pair], "labels/._cat.png", "truth/.cache/x.png")
    Path("labels/a/loop").symlink_to("..")
    assert pairs(evaluate()) == expected


@pytest.mark.parametrize(
    ("labels", "truth", "arguments"),
    [
        ("cat.png", "truth/cat.png", (".", "truth")),
        ("out/cat.png", "cat.png", ("out", ".")),
        ("x.png", "y.png", ("x.png", "y.png")),
    ],
)
def test_nested_folders_and_single_files(labels, truth, arguments):
    write(ONE, labels)
    write(TWO, truth)
    assert pairs(evaluate(*arguments)) == [(labels, truth)]


def test_in_one_folder_a_file_is_its_own_truth_only_if_there_is_no_other():
    write(ONE, "cat.png", "dog.png", "owl.png")
    io.write_labels("owl.jpg.png", TWO, software='gpuseg segment "owl.jpg"')
    pytest.importorskip("scipy.io").savemat("cat.mat", {"groundTruth": [{"Segmentation": TWO.numpy()}]})
    assert pairs(evaluate(".", ".")) == [("cat.png", "cat.mat"), ("dog.png", "dog.png"), ("owl.jpg.png", "owl.png")]


def test_volumes_and_an_ignored_value():
    write(ONE.expand(1, 2, 3, 4), "labels/scan.tif")
    write(TWO.expand(2, 3, 4), "truth/scan.tif")
    assert evaluate()["overall"]["covering"] == 0.625
    assert set(evaluate("labels", "truth", "--ignore", 2)["overall"].values()) == {0, 1}


def test_every_bad_file_is_named_and_the_rest_are_scored():
    write(ONE, *(f"labels/{name}.png" for name in ("good", "alone", "twice", "two.jpg", "two.bmp", "turned", "blank")))
    write(TWO, *(f"truth/{name}" for name in ("good.png", "missed.png", "twice.png", "twice.tif", "two.png")))
    write(TWO.T, "truth/turned.png")
    write(ONE - 1, "truth/blank.png")
    Path("labels/broken.png").write_text("text")
    Path("truth/broken.png").symlink_to("nowhere")
    report = evaluate(status=1)
    assert (len(report["images"]), report["overall"]["covering"]) == (1, 0.625)
    expected = [
        ("alone.png has no truth",),
        ("missed.png has no labels",),
        ("cannot tell", "twice.png", "twice.tif"),
        ("cannot tell", "two.jpg.png", "two.bmp.png"),
        ("blank.png", "every pixel is masked"),
        ("broken.png", "header is damaged"),
        ("broken.png", "No such file"),
        ("turned.png", "4 x 1 and 1 x 4"),
    ]
    for error, words in zip(report["errors"], expected, strict=True):
        assert all(word in error for word in words), error


def test_with_nothing_scored_there_are_no_totals():
    write(ONE, "labels/a.png", "truth/b.png")
    assert evaluate(status=1)["overall"] == {}
    assert command("evaluate", "labels", "truth").stdout == ""


def test_file_names_stay_text():
    name = "[red]a\x1b[2J\n\udcff.png"
    write(ONE, f"labels/{name}", f"truth/{name}", f"labels/alone{name}")
    result = command("evaluate", "labels", "truth")
    for output in (result.stdout, result.stderr):
        assert r"[red]a\x1b[2J\n\udcff.png" in output and "\x1b" not in output
    assert evaluate(status=1)["images"][0]["name"] == name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("absent", "truth"), "absent does not exist"),
        (("labels", ""), "truth is empty"),
        (("empty", "truth"), "no .png, .tif, .tiff, .nii or .nii.gz files in empty"),
        (("labels", "truth/a.mat"), "two folders or two files"),
        (("labels", "truth", "--device", "tpu"), "--device must be"),
        (("labels", "truth", "--tolerance", "nan"), "--tolerance must be"),
        (("labels", "truth", "--ignore", 2**63), "--ignore must be"),
        (("labels", "truth"), "pip install 'gpuseg[mat]'"),
    ],
)
def test_refusals(arguments, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.io", None)
    write(ONE, "labels/a.png")
    Path("empty").mkdir()
    Path("truth").mkdir()
    Path("truth/a.mat").touch()
    result = command("evaluate", *arguments)
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr


def test_help_loads_no_torch():
    script = (
        "import sys; from gpuseg.cli import app\n"
        "app(['evaluate', '--help'], standalone_mode=False); print('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert "--json" in done.stdout and done.stdout.endswith("False\n")
