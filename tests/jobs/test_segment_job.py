import json
import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from gpuseg import io, segment
from gpuseg.io.results import marks
from gpuseg.jobs import SegmentJob
from tests.jobs.folders import files, job_watched_by, limit_batches, run, save

SAMPLE = Path(__file__).parent / "format_1"
EVERY_PIXEL_ALONE = {"k": 0.001, "sigma": 0, "min_size": 1}


def test_folders_are_searched_and_labels_equal_the_functions(device):
    images = {"a.JPG": (12, 16), "a.png": (30, 9), "b/c/d.TiFf": (1, 1), "b/e.webp": (16, 12)}
    for name, size in images.items():
        save(f"in/{name}", size)
    for name in (".hidden.png", "b/._e.webp", ".cache/f.png"):
        save(f"in/{name}")
    Path("in/notes.txt").write_text("not an image")
    assert run(["in"], overlay=True, device=str(device)) == []
    assert files("out") == {"run.json"} | {name + end for name in images for end in (".png", ".overlay.jpg")}
    for name in images:
        assert io.read_labels(f"out/{name}.png").equal(segment.felzenszwalb(io.read_image(f"in/{name}")))


@pytest.mark.parametrize(
    ("inputs", "names"),
    [
        (["in/a/x.png"], ["x.png"]),
        (["in/a", "in/b"], ["a/x.png", "b/x.png"]),
        (["in/a/x.png", "in", "in/a/../b/"], ["a/x.png", "b/x.png"]),
        (["in/a/.."], ["a/x.png", "b/x.png"]),
    ],
)
def test_names_are_relative_to_the_folder_that_holds_all_inputs(inputs, names):
    save("in/a/x.png"), save("in/b/x.png")
    assert len(SegmentJob(inputs, "out", segment.felzenszwalb, {"k": 300})) == len(names)
    assert run(inputs) == []
    assert files("out") == {"run.json"} | {f"{name}.png" for name in names}


def test_links_are_followed_but_not_round_a_loop():
    save("in/a.png"), save("elsewhere/b.png")
    Path("in/linked").symlink_to("../elsewhere")
    Path("in/loop").symlink_to(".")
    Path("in/broken.png").symlink_to("absent.png")
    assert run(["in"]) == ["cannot read in/broken.png: No such file or directory"]
    assert files("out") == {"run.json", "failures.jsonl", "a.png.png", "linked/b.png.png"}


def test_a_folder_that_cannot_be_opened_is_a_failure(monkeypatch):
    def scandir(path, real=os.scandir):
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied")
        return real(path)

    save("in/a.png"), save("in/locked/b.png")
    monkeypatch.setattr(os, "scandir", scandir)
    assert run(["in"]) == ["cannot read in/locked: Permission denied"]


def test_bad_images_fail_alone():
    save("in/a.png"), save("in/z.png")
    Path("in/cut.jpg").write_bytes(save("in/cut.jpg")[:-50])
    tifffile.imwrite("in/waves.tif", np.zeros((8, 8), np.complex64))
    cut, waves = run(["in"])
    assert "in/cut.jpg" in cut and "truncated" in cut
    assert "in/waves.tif" in waves and "complex64" in waves
    assert files("out") == {"run.json", "failures.jsonl", "a.png.png", "z.png.png"}


def test_transparent_pixels_are_masked():
    save("in/opaque.png")
    pixels = np.full((6, 6, 4), 255, np.uint8)
    pixels[:, 2, 3] = 0
    Image.fromarray(pixels).save("in/split.png")
    assert run(["in"], overlay=True) == []
    assert io.read_labels("out/split.png.png").tolist() == [[0, 0, -1, 1, 1, 1]] * 6


def test_calls_are_bounded_in_pixels(monkeypatch):
    calls = []
    for number in range(60):
        save(f"in/{number:02}.png", (30, 30) if number == 3 else (10, 10))
    limit_batches(monkeypatch, 250)
    assert len(list(job_watched_by(lambda images: calls.append([one[0].numel() for one in images])))) == 60
    assert sum(map(len, calls)) == 60 and {tuple(call) for call in calls} == {(100, 100), (100,), (900,)}


@pytest.mark.parametrize("output", ["in", "in/out", "in/sub", ".", "link"])
def test_a_second_run_does_not_read_the_first_ones_results(output):
    inputs = {name: save(name) for name in ("in/cat.jpg", "in/sub/dog.png")}
    Path("link").symlink_to("in")
    assert run(["in"], output, overlay=True) == []
    first = files(".")
    assert {"cat.jpg.png", "sub/dog.png.png"} <= files(output)
    assert run(["in"], output, overlay=True) == []
    assert run(list(Path("in").iterdir()), output, overlay=True) == []  # as the shell gives in/*
    assert run(["in"], output, {"k": 5}, overlay=True, overwrite=True) == []
    assert files(".") == first
    assert all(Path(name).read_bytes() == content for name, content in inputs.items())


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("output", ["in", "link"])
@pytest.mark.parametrize("name", ["in/cat.jpg.png", "in/cat.jpg.overlay.jpg"])
def test_an_input_is_never_overwritten(name, output, overwrite):
    save("in/cat.jpg")
    content = save(name)
    Path("link").symlink_to("in")
    (error,) = run(["in"], output, overlay=True, overwrite=overwrite)
    assert "in/cat.jpg:" in error and "would replace the input" in error
    assert Path(name).read_bytes() == content
    assert Path(f"{name}.png").exists()


def test_an_input_is_not_removed_as_a_stale_tiff():
    save("in/cat.jpg")
    content = save("in/cat.jpg.tif")
    assert run(["in"], "in", overwrite=True) == []
    assert Path("in/cat.jpg.tif").read_bytes() == content


def test_an_input_reached_through_a_link_is_never_overwritten():
    save("in/cat.jpg")
    content = save("out/cat.jpg.png")
    Path("in/other.png").symlink_to("../out/cat.jpg.png")
    assert len(run(["in"], overwrite=True)) == 1
    assert Path("out/cat.jpg.png").read_bytes() == content


def test_another_programs_file_is_replaced_only_on_request():
    save("in/cat.jpg")
    content = save("out/cat.jpg.png")
    assert "in the way" in run(["in"])[0]
    assert Path("out/cat.jpg.png").read_bytes() == content
    assert run(["in"], overwrite=True) == []
    assert io.read_labels("out/cat.jpg.png").shape == (12, 16)


def test_too_many_regions_make_a_tiff_and_no_stale_file_stays():
    for size, name in [((4, 4), "a.png.png"), ((260, 260), "a.png.tif"), ((4, 4), "a.png.png")]:
        save("in/a.png", size)
        assert run(["in"], "out", EVERY_PIXEL_ALONE) == []
        assert files("out") == {"run.json", name}
        assert io.read_labels(f"out/{name}").equal(torch.arange(size[0] * size[1]).view(size))


def test_other_settings_are_refused_or_replace_every_result():
    save("in/a.png"), save("in/deep/b.png"), save("out/mine.jpg.png")
    run(["in"], overlay=True)
    run(["in/a.png"], "out/separate", {"k": 7})
    before = {name: Path("out", name).read_bytes() for name in files("out")}
    with pytest.raises(ValueError, match="k was 300, now 5"):
        run(["in/a.png"], "out", {"k": 5})
    assert {name: Path("out", name).read_bytes() for name in files("out")} == before

    run(["in/a.png"], "out", {"k": 5}, overwrite=True)
    assert files("out") == {
        "run.json",
        "a.png.png",
        "mine.jpg.png",
        "separate/run.json",
        "separate/a.png.png",
    }
    assert json.loads(Path("out/run.json").read_text())["parameters"]["k"] == 5


def test_the_record_of_a_subfolder_stays_true():
    save("in/deep/b.png")
    run(["in/deep"], "out/deep", {"k": 7})
    with pytest.raises(ValueError, match="k was 7, now 300"):
        run(["in"])
    assert not Path("out/run.json").exists()
    run(["in"], overwrite=True)
    assert Path("out/deep/run.json").read_text() == Path("out/run.json").read_text()


@pytest.mark.parametrize("record", [None, "{", "[]", '{"format_version": 2, "method": "felzenszwalb"}'])
def test_results_of_unknown_settings_are_refused(record):
    save("in/a.png")
    run(["in"])
    Path("out/run.json").unlink() if record is None else Path("out/run.json").write_text(record)
    with pytest.raises(ValueError, match="--overwrite"):
        run(["in"])


def test_the_stored_sample_of_format_1_opens():
    record = json.loads((SAMPLE / "run.json").read_text())
    assert (record["format_version"], record["method"]) == (1, "felzenszwalb")
    assert marks.source_of(SAMPLE / "halves.png.png") == SAMPLE / "../in/halves.png"
    assert io.read_labels(SAMPLE / "halves.png.png").tolist() == [[0, 0, -1, 1, 1]] * 4
    assert io.read_image(SAMPLE / "halves.png.overlay.jpg").shape == (3, 4, 5)
    assert io.read_labels(SAMPLE / "volume.tif").tolist() == [[[[0, -1, 70000]], [[1, 2, 3]]]]


def test_the_stored_sample_is_recognised_as_an_output_folder():
    save("in/halves.png")
    Path("out").mkdir()
    for path in SAMPLE.iterdir():
        Path("out", path.name).write_bytes(path.read_bytes())
    parameters = json.loads((SAMPLE / "run.json").read_text())["parameters"]
    assert run(["in"], "out", parameters, overlay=True) == []
    assert Path("out/run.json").read_text() == (SAMPLE / "run.json").read_text()


def test_files_written_with_the_library_are_no_results():
    io.write_picture("in/frame.0001.png", torch.zeros(3, 6, 6, dtype=torch.uint8))
    io.write_labels("out/truth.v2.png", torch.zeros(6, 6, dtype=torch.int64))
    for output in ("in", "out"):
        assert run(["in"], output) == run(["in"], output, {"k": 5}, overwrite=True) == []
    assert files("in") == {"run.json", "frame.0001.png", "frame.0001.png.png"}
    assert files("out") == {"run.json", "truth.v2.png", "frame.0001.png.png"}


def test_the_labels_of_another_image_of_the_same_name_are_kept():
    save("été/1.jpg", (8, 8)), save("val/1.jpg", (9, 9))
    run(["été"])
    (error,) = run(["val"])
    assert "belongs to another image" in error and "été/1.jpg" in error
    assert io.read_labels("out/1.jpg.png").shape == (8, 8)
    Path("été").rename("moved")
    assert run(["moved"]) == run(["val"], overwrite=True) == []
    assert io.read_labels("out/1.jpg.png").shape == (9, 9)


def test_new_labels_leave_no_old_overlay():
    save("in/a.png")
    assert run(["in"], overlay=True) == run(["in"]) == []
    assert files("out") == {"run.json", "a.png.png", "a.png.overlay.jpg"}
    save("in/a.png", (9, 9))
    assert run(["in"]) == []
    assert files("out") == {"run.json", "a.png.png"}


def test_the_default_connectivity_spelled_out_is_the_same_setting():
    save("in/a.png")
    assert run(["in"]) == run(["in"], "out", {"connectivity": 8}) == []
