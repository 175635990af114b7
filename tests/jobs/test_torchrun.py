import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gpuseg import segment
from gpuseg.jobs import SegmentJob
from gpuseg.jobs.segment import _ranks
from tests.jobs.folders import ENVIRONMENT, failures, files, have_right_labels, run, save, save_many, versions
from tests.jobs.shards import is_right_copy, save_shard

# torchrun's store would listen on every interface. One that is already open on its port is used instead.
TORCHRUN_ON_LOOPBACK = """
import socket, sys
import torch.distributed.run
listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
store = torch.distributed.TCPStore(
    "127.0.0.1", port, is_master=True, wait_for_workers=False, multi_tenant=True, master_listen_fd=listener.detach()
)
place = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
torch.distributed.run.main([*place, "--nproc-per-node=2", *sys.argv[1:]])
"""

TRAINING_SCRIPT = """
import errno, json, os, pathlib, time
import torch.distributed as dist
from gpuseg import segment
from gpuseg.jobs import RunStopped, SegmentJob
from gpuseg.jobs.segment import _ranks, _results

dist.init_process_group("gloo")
rank, seen = dist.get_rank(), {"segmented": 0}
_ranks.SECONDS_BETWEEN_BEATS, _ranks.SECONDS_OF_SILENCE = 0.1, 1.5

def felzenszwalb(images):
    if images[0].shape != (3, 8, 8):
        time.sleep(3 * (rank == 1 and not seen["segmented"]))  # far longer than a rank may be silent
        seen["segmented"] += len(images)
    return segment.felzenszwalb(images)

def slow_read(path, *arguments, real=_results.decode):
    time.sleep(0.05)  # so that both ranks get a share
    return real(path, *arguments)

def full_disk(*arguments, **options):
    raise OSError(errno.ENOSPC, "No space left on device")

def attempt(name, method=segment.felzenszwalb, parameters={}, **options):
    dist.barrier()
    try:
        seen[name] = len(list(SegmentJob(["in"], name, method, parameters, distributed=True, **options)))
    except (ValueError, RunStopped) as error:
        seen[name] = str(error)

if rank == 0:
    seen["alone"] = len(list(SegmentJob(["in"], "alone", segment.felzenszwalb, {})))
_results.decode = slow_read
attempt("out", felzenszwalb)
attempt("refused", device=["cpu", "cuda:999"][rank])
attempt("unequal", parameters={"k": 1 + rank})
if rank == 1:
    _results.write_file = full_disk
attempt("full")
pathlib.Path(f"{rank}.json").write_text(json.dumps(seen))
dist.barrier()
dist.destroy_process_group()
"""


def torchrun(*arguments):
    command = [sys.executable, "-c", TORCHRUN_ON_LOOPBACK, *arguments]
    environment = ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)


@pytest.mark.slow
def test_two_ranks_resume_the_run_of_one_process():
    names = save_many(60, side=60)
    run([f"in/{name}" for name in names[:10]])
    before = versions()
    Path("in/bad.png").write_text("not an image")
    shards = [save_shard(f"in/{number}.tar", 5, first=5 * number) for number in range(4)]
    result = torchrun("-m", "gpuseg", "segment", "in", *shards, "-o", "out")
    (summary,) = result.stdout.splitlines()
    assert "70 of 81 images into out on 2 ranks" in summary and "10 already done; 1 failed" in summary
    assert result.returncode == 1 and result.stderr.count("error: cannot read in/bad.png") == 1
    assert have_right_labels(names) and before.items() < versions().items() and len(files("out")) == 66
    assert all(map(is_right_copy, shards))
    assert list(failures()) == ["in/bad.png"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface as Linux does")
def test_jobs_inside_a_training_script():
    names = save_many(40)
    Path("train.py").write_text(TRAINING_SCRIPT)
    result = torchrun("train.py")
    assert result.returncode == 0, result.stderr
    first, second = (json.loads(Path(f"{rank}.json").read_text()) for rank in range(2))
    assert (first["alone"], first["out"], second["out"]) == (40, 40, 0) and have_right_labels(names)
    assert 0 < first["segmented"] == 40 - second["segmented"] < 40
    for job, words in {"refused": "(on rank 1)", "unequal": "different settings", "full": "disk is full"}.items():
        assert words in first[job] and first[job] == second[job]
    assert not Path("refused").exists() and not Path("unequal").exists()


def test_a_distributed_job_also_runs_in_a_plain_process():
    save("in/a.png")
    job = SegmentJob(["in"], "out", segment.felzenszwalb, {}, distributed=True)
    assert [outcome.skipped for _ in range(2) for outcome in job] == [False, True] and have_right_labels(["a.png"])


@pytest.mark.parametrize(("chosen", "expected"), [("1", [4]), ("3", [])])
def test_ranks_divide_the_cores_unless_told_otherwise(chosen, expected, monkeypatch):
    calls = []
    monkeypatch.setattr(os, "environ", {"LOCAL_WORLD_SIZE": "4", "OMP_NUM_THREADS": chosen})
    monkeypatch.setattr(_ranks, "usable_cores", lambda: 18)
    monkeypatch.setattr(torch, "set_num_threads", calls.append)
    _ranks.share_threads()
    assert calls == expected
