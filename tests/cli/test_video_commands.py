import csv
import errno
import inspect
import json
import signal
import sys
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from gpuseg import io, video
from gpuseg.cli import app
from gpuseg.cli.foreground import OPTIONS
from gpuseg.jobs import ForegroundJob, ShotsJob, _foreground_output
from gpuseg.jobs._foreground import MODELS
from tests.video_files import passing_square, scenery, write_video

av = pytest.importorskip("av")

FRAMES = passing_square(20, 47, 63)[0]
MILLISECONDS = [index * 40 + index**2 for index in range(20)]
LOSSLESS = {"codec": "ffv1", "pixels": "bgr0"}


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(Path("a.mkv"), FRAMES, milliseconds=MILLISECONDS, **LOSSLESS)
    write_video(Path("short.mkv"), FRAMES[:2], **LOSSLESS)  # for tests that only need results to exist


def command(*arguments, status=0):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def foreground(*options, source="a.mkv", output="out", status=0):
    return command("foreground", source, "-o", output, *options, status=status)


def read(path):
    frames, times = zip(*io.read_video(path), strict=True)
    return torch.cat(frames), torch.cat(times).tolist()


def masks(folder="out"):
    return torch.stack([io.read_mask(path) for path in sorted(Path(folder, "masks").iterdir())])


def record(folder="out"):
    return json.loads(Path(folder, "foreground.json").read_text())


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_whole(count, complete):
    assert len(masks()) == len(read("out/overlay.mp4")[0]) == count
    assert len(Path("out/times.csv").read_text().splitlines()) == count + 1
    assert (record()["frames"], record()["complete"]) == (count, complete)
    assert not list(Path("out").rglob("*.part"))


@pytest.mark.parametrize("method", MODELS)
def test_masks_are_the_models(method):
    assert foreground("--method", method).stdout.startswith("Wrote 20 masks into out")
    expected = getattr(video, MODELS[method])()(FRAMES)
    assert expected.any() and masks().equal(expected)
    assert_whole(20, True)


def test_the_stored_format():
    foreground("--learning-rate", "0.01", "--no-reject-shadows", output="o:ut")
    stored = record("o:ut")
    assert masks("o:ut").equal(video.MixtureBackground(**stored["parameters"])(FRAMES))
    assert stored.pop("parameters").items() >= {"learning_rate": 0.01, "reject_shadows": False}.items()
    assert stored == {
        **{"format_version": 1, "software": "gpuseg foreground", "video": "a.mkv", "method": "mixture"},
        **{"width": 63, "height": 47, "start": 0, "frames": 20, "complete": True},
    }
    rows = list(csv.DictReader(Path("o:ut/times.csv").read_text().splitlines()))
    assert rows[15] == {"frame": "15", "seconds": "0.825000", "mask": "masks/000015.png"}
    mask = io.read_image("o:ut/masks/000015.png")
    assert (mask.shape, mask.dtype, mask.unique().tolist()) == ((1, 47, 63), torch.uint8, [0, 255])


def test_the_overlay_keeps_times_and_colours_in_a_common_format():
    foreground()
    pictures, times = read("out/overlay.mp4")
    assert times == pytest.approx([each / 1000 for each in MILLISECONDS])
    assert (pictures[0, :, :47, :63].float() - FRAMES[0]).abs().mean() < 3
    assert pictures[15, :, 22, 16].tolist() == pytest.approx([254, 127, 127], abs=12)
    with av.open("out/overlay.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.name, stream.pix_fmt, stream.width, stream.height) == ("h264", "yuv420p", 64, 48)


def test_the_overlay_goes_on_when_times_go_back_or_leap():
    from gpuseg.io._video_writer import writing_video

    with writing_video(Path("b.mp4"), 47, 63, 1, "") as writer:
        for time in (0.5, 0.6, 0.6, 0.0, 0.3, 86_400, 86_401):
            writer.write(FRAMES[0], time)
    with io.read_video("b.mp4") as written:
        assert (next(written).times + written.start).tolist() == pytest.approx([0.5, 0.6, 0.7, 0.8, 1.1, 1.4, 2.4])


def test_deep_grey_video():
    write_video(Path("b.mkv"), FRAMES, "ffv1", "gray16le")
    foreground(source="b.mkv")
    assert_whole(20, True)
    assert masks()[15, 22, 16] and not masks()[5].any()


@pytest.mark.parametrize("method", MODELS)
def test_the_options_exist_in_the_model(method):
    assert OPTIONS.keys() == MODELS.keys()
    assert set(OPTIONS[method]) <= inspect.signature(getattr(video, MODELS[method])).parameters.keys()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "knn"], "--method must be one of mixture, running_average"),
        (["--learning-rate", "2"], "--learning-rate must"),
        (["--frame-rate", "0"], "--frame-rate must"),
        (["--device", "tpu"], "--device must"),
        (["--method", "running_average", "--n-components", "3"], "does not take --n-components"),
        (["-o", "a.mkv"], "is a file"),
    ],
)
def test_bad_options_are_refused_before_any_work(options, message):
    assert message in foreground(*options, status=2).stderr
    assert not Path("out").exists()


def test_a_missing_video_leaves_earlier_results():
    foreground(source="short.mkv")
    before = contents()
    assert "cannot read b.mp4: No such file" in foreground("--overwrite", source="b.mp4", status=2).stderr
    assert "cannot read b.mp4: No such file" in command("shots", "b.mp4", status=2).stderr
    assert contents() == before


def test_a_truncated_video_leaves_whole_results():
    with av.open("a.mkv") as container:
        positions = [packet.pos for packet in container.demux()]
    Path("a.mkv").write_bytes(Path("a.mkv").read_bytes()[: positions[18] + 20])
    assert "cannot read a.mkv at frame 18: the file is truncated" in foreground(status=1).stderr
    assert_whole(18, False)


def at_fourth_mask(monkeypatch, event):
    write_png = _foreground_output.write_png

    def write(path, *arguments):
        if path.name == "000003.png":
            event()
        write_png(path, *arguments)

    monkeypatch.setattr(_foreground_output, "write_png", write)


def test_ctrl_c_leaves_whole_results(monkeypatch):
    at_fourth_mask(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        assert "Stopped after writing 16 masks" in foreground(status=130).stdout
    finally:
        signal.signal(signal.SIGINT, previous)
    assert_whole(16, False)


def test_a_failed_write_leaves_whole_results(monkeypatch):
    def fail():
        raise OSError(errno.ENOSPC, "No space left on device")

    at_fourth_mask(monkeypatch, fail)
    assert "cannot write to out: No space left" in foreground(status=1).stderr
    assert_whole(3, False)


def test_leaving_a_job_early_leaves_whole_results():
    job = ForegroundJob("a.mkv", "out")
    for _ in job:
        break
    assert_whole(16, False)
    with pytest.raises(ValueError, match="has run already"):
        job.run()


def test_runs_never_mix():
    foreground(source="short.mkv")
    write_video(Path("b.mkv"), FRAMES[:1], **LOSSLESS)
    Path("out/notes.txt").write_text("mine")
    before = contents()
    assert "--overwrite" in foreground(source="b.mkv", status=2).stderr
    assert contents() == before
    Path("out/overlay.mp4.0123456789ab.part").touch()
    foreground("--overwrite", "--no-overlay", source="b.mkv")
    assert sorted(path.name for path in Path("out").iterdir()) == ["foreground.json", "masks", "notes.txt", "times.csv"]
    assert len(masks()) == 1


@pytest.mark.parametrize("name", ["masks/000001.png", "masks/a.png", "overlay.mp4", "times.csv", "foreground.json"])
def test_the_users_files_are_never_replaced(name):
    foreground(source="short.mkv")
    io.write_picture("mine.png", FRAMES[0])
    Path("a.mkv" if name == "overlay.mp4" else "mine.png").replace(Path("out", name))
    before = contents()
    assert f"{name} is in the way" in foreground("--overwrite", source="short.mkv", status=2).stderr
    assert contents() == before


@pytest.mark.parametrize("source", ["out/overlay.mp4", "out/masks"])
def test_the_input_is_never_replaced(source):
    foreground(source="short.mkv")
    before = contents()
    assert "choose another output folder" in foreground("--overwrite", source=source, status=2).stderr
    assert contents() == before


@pytest.mark.parametrize("output", ["in", "in/out"])
def test_results_among_the_frames_are_not_frames(output):
    for index in range(3):
        io.write_picture(f"in/{index}.png", FRAMES[index])
    for _ in range(2):
        foreground("--overwrite", "--frame-rate", "2", source="in", output=output)
        assert read(f"{output}/overlay.mp4")[1] == [0, 0.5, 1]


def test_without_pyav(monkeypatch):
    io.write_picture("in/0.png", FRAMES[0])
    monkeypatch.setitem(sys.modules, "av", None)
    assert "needs PyAV" in command("shots", "a.mkv", status=2).stderr
    assert "--no-overlay" in foreground(source="in", status=2).stderr
    foreground("--no-overlay", source="in")


def write_three_shots():
    frames = torch.cat([scenery(20, seed=1), 255 - scenery(20, seed=2), scenery(20, seed=3)])
    milliseconds = [1000 + 40 * index + 3_660_000 * (index >= 30) for index in range(60)]
    return write_video(Path("b.mkv"), frames, milliseconds=milliseconds, **LOSSLESS)


def test_shots_prints_frames_and_their_own_times():
    write_three_shots()
    assert [line.split() for line in command("shots", "b.mkv").stdout.splitlines()] == [
        ["frame", "seconds", "time"],
        ["20", "0.800", "0:00:00.800"],
        ["40", "3661.600", "1:01:01.600"],
    ]
    assert json.loads(command("shots", "b.mkv", "--json").stdout) == {
        **{"video": "b.mkv", "frames": 60, "complete": True, "start": 1},
        "cuts": [{"frame": 20, "time": 0.8}, {"frame": 40, "time": 3661.6}],
    }
    assert list(ShotsJob("b.mkv")) == [(20, 0.8), (40, 3661.6)]


def test_shots_reports_the_cuts_before_damage():
    path = write_three_shots()
    with av.open(path) as container:
        positions = [packet.pos for packet in container.demux()]
    path.write_bytes(path.read_bytes()[: positions[46]])
    result = command("shots", "b.mkv", "--json", status=1)
    printed = json.loads(result.stdout)
    assert ([cut["frame"] for cut in printed["cuts"]], printed["complete"]) == ([20, 40], False)
    assert "cannot read b.mkv at frame 46" in result.stderr


def test_fades_are_an_option():
    brightness = (torch.arange(-40, 40).abs().sub(3) / 15).clamp(0, 1).view(-1, 1, 1, 1)
    frames = (torch.cat([scenery(40, seed=1), scenery(40, seed=2)]) * brightness).byte()
    write_video(Path("b.mkv"), frames, **LOSSLESS)
    assert json.loads(command("shots", "b.mkv", "--json").stdout)["cuts"] == []
    (cut,) = json.loads(command("shots", "b.mkv", "--json", "--fades").stdout)["cuts"]
    assert 30 < cut["frame"] < 50 and cut["time"] == pytest.approx(cut["frame"] / 25)
