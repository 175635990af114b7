"""What would go wrong on a GPU alone, checked on any device."""

import ast
import math
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

import gpuseg
from gpuseg import graph, regions, segment
from gpuseg.ops import constants
from gpuseg.ops.elementary import log_factorial
from gpuseg.ops.reduce import extremes
from tests.contracts.hazards import RefuseCudaHazards, SwapLoops
from tests.contracts.test_contracts import every_case
from tests.samples import scenes, seeded
from tests.support.counters import kernel_path

SOURCES = {path: ast.parse(path.read_text(encoding="utf-8")) for path in Path(gpuseg.__file__).parent.rglob("*.py")}


def nodes_of(kind):
    return [(path.name, node) for path, tree in SOURCES.items() for node in ast.walk(tree) if isinstance(node, kind)]


@every_case
def test_nothing_needs_nvrtc_or_writes_to_an_overlapping_view(case, device):
    tensors = case.on(device)
    with RefuseCudaHazards():
        case.run(tensors)


def test_branches_that_no_case_reaches_need_no_nvrtc():
    calls = [(file, call.func) for file, call in nodes_of(ast.Call) if isinstance(call.func, ast.Attribute)]
    jitted = [(file, func) for file, func in calls if func.attr.removesuffix("_") in RefuseCudaHazards.JITTED]
    assert [(file, func.attr) for file, func in jitted if ast.unparse(func.value) not in ("math", "np")] == []


def test_the_hazard_check_can_fail():
    values, first = torch.zeros(6), torch.tensor([0])
    with RefuseCudaHazards():
        values.unfold(0, 3, 3)[first] = 1
        with pytest.raises(AssertionError, match="overlaps itself"):
            values.unfold(0, 3, 1)[first] = 1
        with pytest.raises(AssertionError, match="prod needs NVRTC"):
            values.prod()


def test_log_factorial_is_that_of_lgamma():
    n = torch.cat([torch.arange(-4, 100), 10 ** torch.arange(2, 7)]).double()
    torch.testing.assert_close(log_factorial(n), (n + 1).lgamma(), rtol=0, atol=1e-8)


@pytest.mark.parametrize("k", [30, [30, 90]], ids=["one-k", "k-each"])
def test_with_kernels_felzenszwalb_has_no_compare_and_swap_loop(k, device):
    pytest.importorskip("triton")
    with kernel_path(device), SwapLoops() as loops:
        segment.felzenszwalb(scenes(2, 3, 23, 29).to(device), k, min_size=6)
    assert loops.values == 0


def mostly_masked(function, *arguments):
    mask = torch.zeros(4, 48, 48, dtype=torch.bool)
    mask[:, :20, :20] = True
    return lambda: function(torch.rand(4, 3, 48, 48, generator=seeded(0)), *arguments, mask=mask)


PAIRS = torch.arange(4000).view(-1, 2).T
FEW_REGIONS = (torch.arange(3600) - 3000).clamp(min=-1).view(60, 60) // 10


@pytest.mark.parametrize(
    ("call", "pixels"),
    [
        (lambda: segment.felzenszwalb(torch.rand(16, 3, 24, 24, generator=seeded(0)), 20, 0, 4), 16 * 24 * 24),
        (mostly_masked(segment.felzenszwalb, 20, 0, 4), 4 * 48 * 48),
        (lambda: graph.connected_components(PAIRS, 9000), 9000),
        (lambda: segment.slic(scenes(8, 3, 33, 35), 30), 8 * 33 * 35),
        (lambda: regions.pool(torch.rand(1, 60, 60, generator=seeded(0)), FEW_REGIONS, "max"), 60 * 60),
    ],
    ids=["felzenszwalb", "masked", "components", "slic", "pool"],
)
def test_without_kernels_no_address_takes_many_compare_and_swap_loops(call, pixels, monkeypatch):
    expected = call()
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    with gpuseg.options(chunk_bytes=2**30), SwapLoops() as loops:
        actual = call()
    assert actual.equal(expected)
    assert 0 < loops.busiest < pixels / 25


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(("scatter_", "reduce"), [(extremes.scatter_min_, "amin"), (extremes.scatter_max_, "amax")])
@pytest.mark.parametrize(("entries", "count"), [(0, 0), (5, 0), (1, 9), (50, 90)])
def test_setting_idle_values_aside_changes_no_extreme(entries, count, scatter_, reduce, dtype, monkeypatch):
    table, values = torch.randint(-99, 99, (entries + count,), generator=seeded(0), dtype=dtype).split([entries, count])
    index = torch.randint(max(entries, 1), (count,), generator=seeded(1), dtype=dtype)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    assert scatter_(table.clone(), index, values).equal(table.scatter_reduce(0, index, values, reduce))


def test_tensors_are_cached_by_kept_alone():
    cached = [
        (file, function.name)
        for file, function in nodes_of(ast.FunctionDef)
        for decorator in map(ast.unparse, function.decorator_list)
        if decorator.split("(")[0].split(".")[-1] in ("cache", "lru_cache")
        and "Tensor" in ast.unparse(function.returns)
    ]
    assert cached == [("constants.py", "complete")]


def test_a_kept_tensor_is_complete_before_another_stream_gets_it(monkeypatch):
    events = []
    first, second = (Mock(synchronize=lambda name=name: events.append(f"wait for {name}")) for name in "ab")
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: events.append(stream))

    @constants.kept(1)
    def make(device):
        events.append("fill")
        return "not a tensor", [torch.full((2,), math.pi, device=device)]

    results = []
    for stream in (first, second):
        monkeypatch.setattr(constants, "_stream", lambda device, stream=stream: stream)
        results.append(make(torch.device("cpu")))
    assert events == ["fill", "wait for a", first, second]
    assert results[0] is results[1]
