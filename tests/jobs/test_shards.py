import errno
import gzip
import os
import shutil
import subprocess
import tarfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch

from gpuseg import io, segment
from gpuseg.jobs import RunStopped, SegmentJob
from gpuseg.jobs.segment import _pipeline, _results, _worker
from tests.jobs.folders import command, failures, files, job_watched_by, run, save, versions
from tests.jobs.shards import is_right_copy, pack, picture, save_shard, unpack


@pytest.fixture(autouse=True)
def several_tasks_to_a_shard(monkeypatch):
    monkeypatch.setattr(_pipeline, "TASK_IMAGES", 3)


def npy(array):
    file = BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize("kind", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_copy_holds_every_member_and_the_labels(kind, device):
    shards = [save_shard(f"in/{number}.tar", 20, first=20 * number, format=kind) for number in range(2)]
    job = SegmentJob(shards, "out", segment.felzenszwalb, {}, device=str(device))
    assert [str(outcome.path) for outcome in job] == [f"in/{n // 20}.tar/a.b/{n}.png" for n in range(40)]
    assert len(job) == 40 and files("out") == {"run.json", "0.tar", "1.tar"} and all(map(is_right_copy, shards))
    with tarfile.open("out/0.tar") as copy:
        assert (copy.getmember("a.b/3.txt").uname, copy.getmember("a.b/3.segments.npz").mtime) == ("someone", 1234)


def test_worker_processes_write_the_same_bytes():
    save_shard("in/0.tar", 20)
    assert run(["in"], "one", workers=0) == run(["in"], "two", workers=2) == []
    assert Path("one/0.tar").read_bytes() == Path("two/0.tar").read_bytes()


def test_webdataset_and_tar_read_a_copy():
    webdataset = pytest.importorskip("webdataset")
    long = "é" * 90
    pack("in/0.tar", {"1.cls": b"3", "1.png": picture(1), f"{long}.png": picture(2)}, pax_headers={"comment": "mine"})
    assert run(["in"]) == []
    first, second = webdataset.WebDataset("out/0.tar", shardshuffle=False).decode()
    assert (first["__key__"], first["cls"], second["__key__"]) == ("1", 3, long)
    assert second["segments.npz"]["labels"].tolist() == segment.felzenszwalb(io.decode_image(picture(2))).tolist()
    assert "2 already done" in command("in -o out").stdout
    if shutil.which("tar"):
        listed = subprocess.run(["tar", "tf", "out/0.tar"], capture_output=True, check=True)
        assert (len(listed.stdout.splitlines()), listed.stderr) == (5, b"")


@pytest.mark.parametrize(
    ("fields", "results"),
    [
        (["input.jpg"], ["segments.npz"]),
        (["depth.png", "JPG"], ["depth.png.segments.npz", "segments.npz"]),
        (["jpg", "png"], ["segments.npz", "png.segments.npz"]),
        (["left.png", "right.png"], ["left.png.segments.npz", "right.png.segments.npz"]),
        (["npy", "png"], ["segments.npz"]),
        (["npy"], ["segments.npz"]),
    ],
)
def test_each_image_of_a_sample_has_a_field_of_its_own(fields, results):
    members = {f"7.{field}": npy(np.zeros((9, 9))) if field == "npy" else picture(0) for field in fields}
    pack("in/0.tar", {"._7.jpg": b"a resource fork", **members})
    assert run(["in"]) == []
    assert [name for name in unpack("out/0.tar") if name.endswith("npz")] == [f"7.{field}" for field in results]


def test_a_damaged_member_is_listed_on_every_run_until_it_is_mended():
    members = {"0.png": picture(0), "1.png": picture(1)[:-30], "2.png": picture(2), "3.png": b""}
    pack("in/0.tar", members)
    for _ in range(2):
        result, before = command("in -o out"), versions()
        assert result.exit_code == 1 and list(failures()) == ["in/0.tar/1.png", "in/0.tar/3.png"]
        assert failures()["in/0.tar/3.png"] == "cannot read in/0.tar/3.png: the file is empty"
        assert list(unpack("out/0.tar")) == ["0.png", "0.segments.npz", "1.png", "2.png", "2.segments.npz", "3.png"]
    assert "2 already done; 2 failed" in command("in -o out").stdout and versions() == before

    pack("in/0.tar", {"0.png": picture(0), "1.png": picture(1)})
    assert run(["in"]) == [] and is_right_copy("in/0.tar") and files("out") == {"run.json", "0.tar"}


def test_only_the_members_that_failed_are_segmented_again():
    def watch(images):
        seen.extend(images)
        if refusing and any(image.shape[1] == 21 for image in images):
            raise MemoryError

    seen, refusing = [], True
    save_shard("in/0.tar", 12)
    assert sum(bool(outcome.error) for outcome in job_watched_by(watch)) == 4
    seen, refusing = [], False
    assert not any(outcome.error for outcome in job_watched_by(watch))
    assert len(seen) == 4 and is_right_copy("in/0.tar") and files("out") == {"run.json", "0.tar"}


def test_repeated_keys_and_names_each_get_their_own_labels():
    with tarfile.open(pack("in/0.tar", {"1.jpg": picture(0), "2.jpg": picture(1), "1.png": picture(2)}), "a") as shard:
        shard.addfile(shard.getmember("2.jpg"), BytesIO(picture(1)))
    assert run(["in"]) == [] and "4 already done" in command("in -o out").stdout
    results = [name for name in unpack("out/0.tar") if name.endswith("npz")]
    assert results == ["1.segments.npz", "2.segments.npz", "1.png.segments.npz", "2.jpg.segments.npz"]


def test_a_members_name_is_listed_as_it_is():
    pack("in/0.tar", {"../up.jpg": b"", "/root.jpg": b""})
    assert len(run(["in"])) == len(run(["in"])) == Path("out/failures.jsonl").read_text().count("/in/0.tar/") == 2


def test_damaged_labels_in_a_copy_are_a_failure():
    save_shard("in/0.tar", 1), run(["in"])
    Path("out/0.tar").write_bytes(Path("out/0.tar").read_bytes().replace(b"labels.npy", bytes(10)))
    (error,) = run(["in"], overlay=True)
    assert "are damaged; delete that copy" in error


def test_a_link_is_a_failure_and_is_kept():
    with tarfile.open(pack("in/0.tar", {"0.png": picture(0)}), "a") as shard:
        link = tarfile.TarInfo("1.png")
        link.type, link.linkname = tarfile.LNKTYPE, "0.png"
        shard.addfile(link)
    (error,) = run(["in"])
    with tarfile.open("out/0.tar") as copy:
        assert "in/0.tar/1.png: it is a link" in error and copy.getmember("1.png").islnk()


def test_a_shard_cut_anywhere_never_passes_as_whole():
    with tarfile.open(save_shard("whole.tar", 2)) as shard:
        shard.getmembers()
        end, content = shard.offset, Path("whole.tar").read_bytes()
    damaged = {f"{length}.tar": content[:length] for length in range(0, end + 1024, 256)}
    damaged["header.tar"] = content[:1024] + b"x" + content[1025:]
    damaged["hole.tar"] = content[:1024] + bytes(1024) + content[2048:]
    damaged["reserved.tar"] = content[:1800] + bytes(5 * 10240 - 1800)
    damaged["joined.tar"] = content + content
    Path("in").mkdir()
    for name, bytes_left in damaged.items():
        Path("in", name).write_bytes(bytes_left)
    errors = run(["in"])
    assert len(errors) == len(damaged) and all("truncated" in error or "is empty" in error for error in errors)
    assert files("out") == {"run.json", "failures.jsonl"}


@pytest.mark.parametrize(
    ("members", "message"),
    [({"0.txt": b"a"}, "none of its 1 members"), ({"0.png": picture(0), "0.segments.npz": b""}, "a result's name")],
)
def test_a_shard_that_cannot_take_labels_is_a_failure(members, message):
    pack("in/0.tar", members)
    (error,) = run(["in"])
    assert message in error and list(failures()) == ["in/0.tar"]


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tgz"])
def test_a_compressed_shard_is_refused_by_name(name):
    Path(name).write_bytes(gzip.compress(Path(save_shard("plain.tar", 1)).read_bytes()))
    (error,) = run([name])
    assert "decompress it" in error


def test_a_run_resumes_by_shard(monkeypatch):
    shards = [save_shard(f"in/{number}.tar", 4) for number in range(4)]
    run(shards)
    Path("out/1.tar").write_bytes(Path("out/1.tar").read_bytes()[:5120])
    save_shard("in/2.tar", 5, first=9)
    Path("out/3.tar").rename("out/3.tar.0123456789ab.part")
    before = versions()["0.tar"]
    outcomes = [
        (outcome.path.parts[1], outcome.skipped) for outcome in SegmentJob(["in"], "out", segment.felzenszwalb, {})
    ]
    assert sorted(set(outcomes)) == [("0.tar", True), ("1.tar", False), ("2.tar", False), ("3.tar", False)]
    assert versions()["0.tar"] == before and all(map(is_right_copy, shards)) and len(files("out")) == 5
    monkeypatch.setattr(_results, "decode", None)
    assert "17 already done" in command("in -o out").stdout


def test_overlays_are_added_from_the_stored_labels():
    save_shard("in/0.tar", 5)
    list(job_watched_by(len)), list(job_watched_by(len, output="at once", overlay=True))
    assert not any(outcome.error for outcome in job_watched_by(pytest.fail, overlay=True))
    copy = unpack("out/0.tar")
    assert list(copy.items()) == list(unpack("at once/0.tar").items()) and len(copy) == 25
    assert io.decode_image(copy["a.b/0.overlay.jpg"]).shape == (3, 20, 24)
    assert all(outcome.skipped for outcome in job_watched_by(pytest.fail, overlay=True))


def test_volumes_keep_their_shape():
    volume = np.random.default_rng(0).integers(256, size=(6, 9, 10), dtype=np.uint8)
    pack("in/0.tar", {"0.npy": npy(volume), "1.npy": npy(volume[1:, 2:])})
    assert run(["in"], parameters={"k": 20}, volumes=True) == []
    expected = segment.felzenszwalb(torch.from_numpy(volume)[None, None, 1:, 2:], 20)
    assert io.decode_labels(unpack("out/0.tar")["1.segments.npz"]).equal(expected)


def test_archives_beside_images_are_read_only_when_named():
    save("in/a.png"), save_shard("in/0.tar", 2)
    assert run(["in"]) == [] and files("out") == {"run.json", "a.png.png"}
    assert run(["in", "in/0.tar"]) == [] and is_right_copy("in/0.tar")


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_shard_is_never_replaced_by_its_copy(overwrite):
    content = Path(save_shard("in/0.tar", 2)).read_bytes()
    (error,) = run(["in"], "in", overwrite=overwrite)
    assert "would replace the input" in error and Path("in/0.tar").read_bytes() == content


def test_copies_are_no_inputs_and_go_with_their_settings():
    save_shard("in/0.tar", 2), save_shard("in/1.tar", 2), save_shard("in/out/mine.tar", 1)
    assert run(["in/0.tar", "in/1.tar"], "in/out") == []
    assert len(list(SegmentJob(["in"], "again", segment.felzenszwalb, {}))) == 5
    with pytest.raises(ValueError, match="k was 300"):
        run(["in/0.tar"], "in/out", {"k": 5})
    run(["in/0.tar"], "in/out", {"k": 5}, overwrite=True)
    assert files("in/out") == {"run.json", "0.tar", "mine.tar"}


def test_an_unfinished_copy_survives_another_runs_sweep_but_not_its_own_runs_end():
    save_shard("in/0.tar", 60)
    for finishes in (False, True):
        progress = SegmentJob(["in"], "out", segment.felzenszwalb, {}).progress()
        assert next(step for step in progress if step[1]) == (None, 3)
        SegmentJob(["in"], "out", segment.felzenszwalb, {})
        assert any(name.endswith(".part") for name in files("out"))
        numbers = [so_far for _, so_far in progress] if finishes else progress.close()
        assert files("out") == {"run.json", "0.tar"} if finishes else files("out") == {"run.json"}
    assert numbers == sorted(numbers) and numbers[-1] == 60 and is_right_copy("in/0.tar")


def test_a_shard_that_changes_during_the_run_is_not_vouched_for():
    save_shard("in/0.tar", 9)
    (outcome,) = job_watched_by(lambda images: os.utime("in/0.tar", (5, 5)))
    assert "changed while it was being read" in outcome.error and files("out") == {"run.json", "failures.jsonl"}


def test_a_full_disk_stops_the_run_and_leaves_no_copy(monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    save_shard("in/0.tar", 9)
    monkeypatch.setattr(_worker, "write_splice", fail)
    with pytest.raises(RunStopped, match="disk is full"):
        run(["in"])
    assert files("out") == {"run.json"}


def test_the_stored_sample_of_format_1_opens_and_resumes():
    shutil.copytree(Path(__file__).parent / "shard_format_1", ".", dirs_exist_ok=True)
    assert io.decode_labels(unpack("out/0.tar")["halves.segments.npz"]).tolist() == [[0, 0, -1, 1, 1]] * 4
    assert "1 already done" in command("in -o out").stdout
