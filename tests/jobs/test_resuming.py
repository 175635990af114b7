import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from gpuseg import io, segment
from gpuseg.io.images.encode import encode_png
from gpuseg.io.results import listing, marks
from gpuseg.jobs import RunStopped, SegmentJob
from gpuseg.jobs.segment import _results
from tests.jobs.folders import (
    ENVIRONMENT,
    failures,
    files,
    have_right_labels,
    run,
    save,
    save_many,
    versions,
    wait_until,
)


def worked_on(inputs=("in",), **options):
    outcomes = SegmentJob(inputs, "out", segment.felzenszwalb, {}, **options)
    return [outcome.path.name for outcome in outcomes if not outcome.skipped]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_finished_run_is_neither_decoded_nor_written_again(overwrite, monkeypatch):
    save_many(4)
    run(["in"], overlay=True)
    before = versions()
    monkeypatch.setattr(_results, "decode", None)
    assert worked_on(overlay=True, overwrite=overwrite) == []
    assert versions() == before


def test_an_untouched_image_is_not_even_opened(monkeypatch):
    save_many(2)
    run(["in"])
    monkeypatch.setattr(marks, "CLOCK_TICK", -1)
    monkeypatch.setattr(marks, "hashlib", None)
    assert worked_on() == []


@pytest.mark.parametrize("name", ["a.png.png", "a.png.overlay.jpg"])
@pytest.mark.parametrize("left", [None, 0, -20])
def test_a_missing_or_cut_result_is_made_and_nothing_else(name, left):
    save("in/a.png"), save("in/b.png")
    run(["in"], overlay=True)
    content, path = Path("out", name).read_bytes(), Path("out", name)
    path.unlink() if left is None else path.write_bytes(content[:left])
    others = {other: version for other, version in versions().items() if other != name}
    assert worked_on(overlay=True) == ["a.png"]
    assert path.read_bytes() == content and others.items() < versions().items()


@pytest.mark.parametrize("seconds", [-1000, 0, 1000])
def test_a_changed_image_of_the_same_size_is_redone_whatever_its_time(seconds, monkeypatch):
    monkeypatch.setattr(marks, "CLOCK_TICK", -1)
    size = len(save("in/a.bmp", (12, 16)))
    save("in/b.bmp")
    run(["in"], overlay=True)
    time = Path("in/a.bmp").stat().st_mtime_ns + seconds * 10**9
    assert len(save("in/a.bmp", (16, 12))) == size
    os.utime("in/a.bmp", ns=(time, time))
    assert worked_on(overlay=True) == ["a.bmp"]
    assert have_right_labels(["a.bmp"]) and io.read_image("out/a.bmp.overlay.jpg").shape == (3, 16, 12)


def test_a_copied_dataset_is_not_redone():
    save_many(3)
    run(["in"])
    shutil.copytree("in", "copy", copy_function=shutil.copyfile)
    assert worked_on(["copy"]) == []


def test_an_image_that_changes_while_it_is_read_is_not_vouched_for(monkeypatch):
    def read_then_change(path, *arguments, real=_results.decode):
        frame = real(path, *arguments)
        save(path, (9, 9))
        return frame

    save("in/a.png")
    monkeypatch.setattr(_results, "decode", read_then_change)
    assert run(["in"]) == ["cannot read in/a.png: it changed while it was being read"]


def test_a_result_of_other_settings_is_not_taken_as_finished():
    save("in/a.png")
    run(["in"], "other", {"k": 1, "min_size": 1}), run(["in"])
    shutil.copy("other/a.png.png", "out")
    assert worked_on() == ["a.png"] and have_right_labels(["a.png"])


def test_images_without_labels_come_first():
    save("in/a.png"), save("in/b/c.png")
    run(["in"])
    save("in/b/z.png")
    order = SegmentJob(["in"], "out", segment.felzenszwalb, {})._output.sources()
    assert [Path(source.path).name for source in order] == ["z.png", "a.png", "c.png"]


def test_only_our_own_part_files_are_swept():
    save("in/a.png")
    ours = {"a.png.png.0123456789ab.part", "gone/" + "x" * 48 + ".0123456789ab.part", "run.json.0123456789ab.part"}
    theirs = {"a.png.png.part", "film.mkv.part", "gone/backup.0123456789ab.part"}
    Path("out/gone").mkdir(parents=True)
    for name in ours | theirs:
        Path("out", name).write_text("half")
    run(["in"])
    assert files("out") == theirs | {"run.json", "a.png.png"}


def test_part_files_are_swept_from_the_results_of_a_hidden_input():
    save(".cache/set/a.png"), save("in/b.png"), save("out/.cache/set/half.png")
    Path("out/.cache/set/half.png").rename("out/.cache/set/a.png.png.0123456789ab.part")
    run([".cache/set", "in"])
    assert files("out") == {"run.json", ".cache/set/a.png.png", "in/b.png.png"}


def test_a_writer_whose_part_file_is_swept_writes_it_again(monkeypatch):
    def sweep_first(part, path, real=Path.replace):
        monkeypatch.setattr(Path, "replace", real)
        SegmentJob(["in"], "out", segment.felzenszwalb, {})
        assert not part.exists()
        return real(part, path)

    save("in/a.png")
    job = SegmentJob(["in"], "out", segment.felzenszwalb, {})
    monkeypatch.setattr(Path, "replace", sweep_first)
    assert [outcome.error for outcome in job] == [None] and have_right_labels(["a.png"])


@pytest.mark.parametrize("k", [5, 300])
def test_a_kill_while_clearing_leaves_a_true_record(k, monkeypatch):
    def unlink(path, missing_ok=False, real=Path.unlink):
        if len(files("out")) < 5:
            raise KeyboardInterrupt
        real(path, missing_ok)

    names = save_many(6)
    run(["in"], "out", {"k": 5})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", unlink)
        run(["in"], overwrite=True)
    with pytest.raises(ValueError, match="k was 5"):
        run(["in"])
    assert run(["in"], "out", {"k": k}, overwrite=True) == []
    for name in names:
        assert io.read_labels(f"out/{name}.png").equal(segment.felzenszwalb(io.read_image(f"in/{name}"), k))


def test_two_runs_at_once_both_finish():
    names = save_many(30)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda overlay: run(["in"], overlay=overlay), [True, True, False])) == [[], [], []]
    assert have_right_labels(names) and len(files("out")) == 61


def test_a_folder_is_not_cleared_under_a_running_job():
    save_many(2)
    running = iter(SegmentJob(["in"], "out", segment.felzenszwalb, {}))
    next(running)
    with pytest.raises(ValueError, match="another run is writing there"):
        run(["in"], "out", {"k": 5}, overwrite=True)
    assert [outcome.error for outcome in running] == [None]


def test_a_job_stops_if_its_folder_was_taken_before_it_began():
    save("in/a.png")
    late = SegmentJob(["in"], "out", segment.felzenszwalb, {})
    run(["in"], "out", {"k": 5}, overwrite=True)
    with pytest.raises(RunStopped, match="another run has taken out"):
        list(late)


@pytest.mark.parametrize("headers", [0, 2000])
def test_own_results_are_not_read_however_late_they_are_recognised(headers, monkeypatch):
    monkeypatch.setattr(listing, "HEADERS_BEFORE_WORK", headers)
    save("in/masks/000000.png")
    for name in ("masks/000001.png", "renamed.png"):
        Path("in", name).write_bytes(encode_png(np.zeros((4, 4), np.uint8), "gpuseg foreground"))
    assert run(["in"], "in/out", overlay=True) == run(["in"], "in/out", overlay=True) == []
    assert files("in/out") == {"run.json", "masks/000000.png.png", "masks/000000.png.overlay.jpg"}


def test_the_list_of_failures_stays_true():
    odd = 'in/a/[é] "two\nlines"\u2028\udce9.png'
    save("in/a/good.png"), save("in/b/good.png")
    for name in (odd, "in/a/mended.png", "in/a/removed.png", "in/b/bad.png"):
        Path(name).write_text("not an image")
    os.mkfifo("in/a/pipe.png")
    assert sorted(run(["in"])) == sorted(failures().values()) and len(failures()) == 5
    assert "[é]" in Path("out/failures.jsonl").read_text(encoding="utf-8")

    save("in/a/mended.png"), Path("in/a/removed.png").unlink(), Path("in/a/pipe.png").unlink()
    run(["in/a", "in/b/good.png"])
    assert failures().keys() == {odd, "in/b/bad.png"}
    Path(odd).unlink(), save("in/b/bad.png")
    assert run(["in"]) == [] and not Path("out/failures.jsonl").exists()


def test_another_programs_list_of_failures_is_left_alone():
    save("in/a.png"), Path("out").mkdir(), Path("out/failures.jsonl").write_text('{"test": 3}\n')
    with pytest.raises(ValueError, match="is in the way"):
        run(["in"], overwrite=True)
    assert files("out") == {"failures.jsonl"}


@pytest.mark.slow
def test_a_killed_command_resumes():
    names = save_many(150, side=120)
    command = [sys.executable, "-m", "gpuseg", "segment", "in", "-o", "out", "--overlay", "--device", "cpu"]
    with subprocess.Popen(command, env=ENVIRONMENT) as process:
        wait_until(lambda: len(files("out")) > 20)
        process.kill()
    before = versions()
    assert len(before) < 301 and have_right_labels([name for name in names if f"{name}.png" in before])
    assert run(["in"], overlay=True) == []
    assert before.items() <= versions().items() and len(files("out")) == 301 and have_right_labels(names)
