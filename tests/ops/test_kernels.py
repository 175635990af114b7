"""Every kernel against its PyTorch twin: on the GPU if there is one, or else in Triton's interpreter."""

import inspect
import json
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_map

import gpuseg
from gpuseg import ops, segment
from gpuseg.ops import backend
from tests.contracts.harness import RequireDevice, tensors_of

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("ignore:divide by zero", "ignore:invalid value")  # in idle lanes

TWINS = [import_module(f"gpuseg.ops.{path.stem}") for path in Path(ops.__file__).parent.glob("*_kernels.py")]
WORKLOADS = [
    import_module(f"tests.ops.workloads.{path.stem}") for path in sorted(Path(__file__).parent.glob("workloads/*.py"))
]
POINTERS = {torch.bool: "*i1", torch.int32: "*i32", torch.int64: "*i64", torch.float32: "*fp32"}


def run_workloads(device):
    """Calls that between them reach every kernel. Each file of `workloads/` lists those of one stage."""
    calls = [call for stage in WORKLOADS for call in stage.calls(torch.device(device))]
    with RequireDevice():
        return [call() for call in calls]


def checked_against_torch(twin, operation, calls):
    def call(*arguments):
        with gpuseg.options(backend="torch"):
            expected = operation(*tree_map(lambda x: x.clone() if torch.is_tensor(x) else x, arguments))
        actual = twin(*arguments)
        for a, b in zip(tensors_of(actual), tensors_of(expected), strict=True):
            assert a.dtype == b.dtype, operation
            assert a.equal(b), operation
        calls.add(operation)
        return actual

    return call


def recording(run, launches):
    def call(program, *arguments, grid, warmup, enable_fp_fusion, **constants):
        given = dict(zip(program.arg_names, arguments, strict=False))
        fixed = constants | {name: None for name, value in given.items() if value is None}
        types = {name: POINTERS[value.dtype] if torch.is_tensor(value) else "i64" for name, value in given.items()}
        signature = {name: "constexpr" if name in fixed else types[name] for name in program.arg_names}
        options = {"enable_fp_fusion": enable_fp_fusion}
        launches.add(json.dumps([program.fn.__module__, program.fn.__name__, signature, fixed, options]))
        return run(program, *arguments, grid=grid, warmup=warmup, **options, **constants)

    return call


def operations():
    """Yield each operation that is marked `has_kernel`, with its twin's module."""
    for twins in TWINS:
        module = import_module(twins.__name__.removesuffix("_kernels"))
        for function in vars(module).values():
            if (
                hasattr(function, "__wrapped__")
                and inspect.isfunction(function)
                and function.__module__ == module.__name__
            ):
                yield function, twins


@pytest.fixture(scope="module")
def kernel_run(device):
    """Run the workloads on kernels, comparing every call with PyTorch. Unwritten memory is poisoned."""
    calls, launches = set(), set()
    with pytest.MonkeyPatch.context() as patch, gpuseg.options(backend="triton"):
        for operation, twins in operations():
            twin = getattr(twins, operation.__name__)
            patch.setattr(twins, operation.__name__, checked_against_torch(twin, operation, calls))
        program_type = type(import_module("gpuseg.ops.launch").lanes)
        patch.setattr(program_type, "run", recording(program_type.run, launches))
        torch.use_deterministic_algorithms(True)  # which fills `empty` tensors with NaN or the largest integer
        try:
            results = run_workloads(device)
        finally:
            torch.use_deterministic_algorithms(False)
    return results, calls, [json.loads(launch) for launch in sorted(launches)]


def test_results_equal_those_of_pytorch_on_the_cpu(kernel_run):
    with gpuseg.options(backend="torch"):
        expected = run_workloads("cpu")
    for a, b in zip(tensors_of(kernel_run[0]), tensors_of(expected), strict=True):
        assert a.cpu().equal(b)


def test_every_operation_and_kernel_was_compared(kernel_run):
    _, calls, launches = kernel_run
    assert calls == {operation for operation, _ in operations()}
    written = {
        (twins.__name__, name)
        for twins in TWINS
        for name in re.findall(r"@kernel\ndef (\w+)", inspect.getsource(twins))
    }
    assert {(module, name) for module, name, *_ in launches} == written


def test_twins_have_one_signature():
    for operation, twins in operations():
        assert inspect.signature(getattr(twins, operation.__name__)) == inspect.signature(operation)


@pytest.mark.parametrize("architecture", [80, 90])
def test_kernels_compile_to_ieee_arithmetic(architecture, kernel_run):
    launches = kernel_run[2]
    compiler = subprocess.run(
        [sys.executable, "-m", "tests.ops.compile_kernels", str(architecture)],
        input=json.dumps(launches),
        env={name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert compiler.returncode == 0, compiler.stderr
    compiled = json.loads(compiler.stdout)
    assert len(compiled) == len(launches)
    for kernel in compiled:
        assert kernel["cubin_bytes"] > 0
        inexact = re.findall(
            r"\b(?:fma|mad)\.\S*f32|\S*\.(?:approx|full|ftz)\b\S*|\b(?:mul|add|sub)\.f32", kernel["ptx"]
        )
        assert not inexact, kernel["name"]


def test_auto_uses_kernels_on_cuda_alone():
    assert backend.uses_kernels(torch.device("cuda"))
    assert not backend.uses_kernels(torch.device("cpu"))
    with gpuseg.options(backend="torch"):
        assert not backend.uses_kernels(torch.device("cuda"))


def test_without_triton_auto_falls_back_and_triton_is_refused(monkeypatch):
    monkeypatch.setattr(backend, "_has_triton", lambda: False)
    assert not backend.uses_kernels(torch.device("cuda"))
    with gpuseg.options(backend="triton"), pytest.raises(ValueError, match="needs the triton package"):
        segment.felzenszwalb(torch.zeros(8, 8))


def test_kernels_are_refused_on_the_cpu_outside_the_interpreter(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with gpuseg.options(backend="triton"), pytest.raises(ValueError, match="needs CUDA tensors"):
        segment.felzenszwalb(torch.zeros(8, 8))
