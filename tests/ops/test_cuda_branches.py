"""The PyTorch code that only CUDA tensors reach, run on CPU tensors that claim to be on CUDA."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import gpuseg
from gpuseg import regions
from gpuseg._core.options import current_options
from gpuseg.ops import backend
from tests.contracts.harness import RequireDevice
from tests.contracts.test_contracts import CASES, baseline

CPU = torch.device("cpu")
BRANCHING = ("cluster.kmeans", "cluster.assign", "features.stack", "features.pca", "regions.pool", "video.Mixture")


@pytest.mark.parametrize("case", [case for case in CASES if str(case).startswith(BRANCHING)], ids=str)
def test_cuda_branches_give_the_results_of_the_cpu(case, monkeypatch):
    expected = baseline(case, CPU)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    with RequireDevice(), gpuseg.options(chunk_bytes=2**30):
        actual = case.run(case.on(CPU))
    case.assert_same(actual, expected)


def test_a_backward_pass_keeps_the_back_end_in_another_thread(monkeypatch):
    """Autograd has a thread of its own for each CUDA device."""
    table = torch.ones(2, requires_grad=True)
    with gpuseg.options(backend="torch"):
        total = regions.paint(table, torch.tensor([[0, 1, 1]])).sum()
    seen = []
    monkeypatch.setattr(backend, "uses_kernels", lambda device: seen.append(current_options().backend))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(total.backward).result()
    assert seen == ["torch"]
    assert table.grad.tolist() == [1, 2]
