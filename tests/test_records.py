"""Result records, moved and saved. tests/contracts does both to the result of every public function."""

import subprocess
import sys
import zipfile

import pytest
import torch

import gpuseg
from gpuseg._core.records import PACKAGES, restore


def test_every_exported_named_tuple_is_a_record():
    modules = [getattr(gpuseg, package) for package in (*PACKAGES, "metrics")]
    exported = [getattr(module, name) for module in modules for name in module.__all__]
    records = [cls for cls in exported if hasattr(cls, "_fields")]
    assert gpuseg.cluster.KMeans in records
    assert [cls for cls in records if not hasattr(cls, "to")] == []


def test_a_nested_record_loads_after_the_first_use_of_any_package_with_records(tmp_path):
    path = tmp_path / "tree.pt"
    torch.save(gpuseg.segment.hierarchy(torch.tensor([[0.0, 0, 1]]), n_leaves=2), path)
    saved = zipfile.ZipFile(path).read("tree/data.pkl")
    assert b"gpuseg._core.records\nrestore" in saved  # files that users hold depend on this name
    assert saved.count(b"gpuseg") == 1
    script = "import sys, torch, gpuseg; gpuseg.features; print(torch.load(sys.argv[1]).cut(2).tolist())"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == "[[0, 0, 1]]"


@pytest.mark.parametrize("name", [("cluster", "kmeans"), ("nowhere", "KMeans")])
def test_only_records_are_restored(name):
    with pytest.raises(ValueError, match="not a result record"):
        restore(*name, ())


def test_to_refuses_a_dtype():
    with pytest.raises(TypeError):
        gpuseg.cluster.kmeans(torch.eye(3), 2).to(torch.float16)
