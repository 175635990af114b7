"""Every kernel against its PyTorch twin: on the GPU if there is one, or else in Triton's interpreter.

Results must have the same bits, and come of IEEE arithmetic alone, unless a file of `workloads/` declares:
- `TOLERANCES = {operation: rule}`, for the results of that operation;
- `RESULT_TOLERANCE = rule`, for the results of the file's own `calls`;
- `FUSED = {operation}`, to let that operation's kernels fuse a product with a sum. TF32 is never allowed.
A rule is `{"rtol": ..., "atol": ...}`, which leaves integers exact, or a function that asserts, which is given
the actual and the expected result, followed by the operation's arguments.
"""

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

TWINS = [
    import_module(f"gpuseg.ops.{path.parent.name}.{path.stem}")
    for path in Path(ops.__file__).parent.glob("*/*_kernels.py")
]
WORKLOADS = [
    import_module(f"tests.ops.workloads.{path.stem}") for path in sorted(Path(__file__).parent.glob("workloads/*.py"))
]
TOLERANCES = {operation: rule for stage in WORKLOADS for operation, rule in getattr(stage, "TOLERANCES", {}).items()}
FUSED = {operation for stage in WORKLOADS for operation in getattr(stage, "FUSED", ())}
POINTERS = {
    **{torch.bool: "*i1", torch.uint8: "*u8", torch.uint16: "*u16"},
    **{torch.int8: "*i8", torch.int16: "*i16", torch.int32: "*i32", torch.int64: "*i64"},
    **{torch.float16: "*fp16", torch.bfloat16: "*bf16", torch.float32: "*fp32", torch.float64: "*fp64"},
}
NUMBERS = {(int, "int64"): "i64", (float, "fp32"): "fp32", (float, "fp64"): "fp64"}
OPTIONS = ("enable_fp_fusion", "num_warps", "num_stages")


def run_workloads(device):
    """Calls that between them reach every kernel. Each file of `workloads/` lists those of one stage."""
    stages = [stage.calls(torch.device(device)) for stage in WORKLOADS]
    with RequireDevice():
        return [[call() for call in calls] for calls in stages]


def assert_agree(name, rule, actual, expected, arguments=()):
    if callable(rule):
        rule(actual, expected, *arguments)
        return
    for a, b in zip(tensors_of(actual), tensors_of(expected), strict=True):
        assert a.dtype == b.dtype, name
        if rule and a.is_floating_point():
            torch.testing.assert_close(a, b, **rule, msg=lambda text: f"{name}: {text}")
        else:
            assert a.equal(b), name


def checked_against_torch(twin, operation, calls, running):
    def call(*arguments):
        with gpuseg.options(backend="torch"):
            expected = operation(*tree_map(lambda x: x.clone() if torch.is_tensor(x) else x, arguments))
        running.append(operation)
        actual = twin(*arguments)
        running.pop()
        assert_agree(operation.__name__, TOLERANCES.get(operation), actual, expected, arguments)
        calls.add(operation)
        return actual

    return call


def type_of(value, annotation):
    """A real launch types a bare number by its value: 32 bits if it fits, and a constant if it is 1."""
    if torch.is_tensor(value):
        return POINTERS[value.dtype]
    assert (type(value), str(annotation)) in NUMBERS, f"{value!r} is passed as {annotation}"
    return NUMBERS[type(value), str(annotation)]


def recording(run, launches, running):
    def call(program, *arguments, grid, warmup, **keywords):
        given = dict(zip(program.arg_names, arguments, strict=False))
        options = {name: value for name, value in keywords.items() if name in OPTIONS}
        fixed = {name: value for name, value in keywords.items() if name not in OPTIONS}
        fixed |= {name: None for name, value in given.items() if value is None}
        signature = {
            name: "constexpr" if name in fixed else type_of(given[name], program.fn.__annotations__[name])
            for name in program.arg_names
        }
        may_fuse = not FUSED.isdisjoint(running)
        launches.add(json.dumps([program.fn.__module__, program.fn.__name__, signature, fixed, options, may_fuse]))
        return run(program, *arguments, grid=grid, warmup=warmup, **keywords)

    return call


def operations():
    """Yield each operation that is marked `has_kernel`, with its twin's module."""
    for twins in TWINS:
        module = import_module(twins.__name__.removesuffix("_kernels"))
        for function in vars(module).values():
            if (
                hasattr(function, "__wrapped__")
                and inspect.isfunction(function)
                and function.__code__.co_filename == backend.__file__
                and function.__module__ == module.__name__
            ):
                yield function, twins


@pytest.fixture(scope="module")
def kernel_run(device):
    """Run the workloads on kernels, comparing every call with PyTorch. Unwritten memory is poisoned."""
    calls, launches, running = set(), set(), []
    with pytest.MonkeyPatch.context() as patch, gpuseg.options(backend="triton"):
        for operation, twins in operations():
            twin = getattr(twins, operation.__name__)
            patch.setattr(twins, operation.__name__, checked_against_torch(twin, operation, calls, running))
        program_type = type(import_module("gpuseg.ops.launch").lanes)
        patch.setattr(program_type, "run", recording(program_type.run, launches, running))
        torch.use_deterministic_algorithms(True)  # which fills `empty` tensors with NaN or the largest integer
        try:
            results = run_workloads(device)
        finally:
            torch.use_deterministic_algorithms(False)
    return results, calls, [json.loads(launch) for launch in sorted(launches)]


@pytest.mark.ties
def test_results_equal_those_of_pytorch_on_the_cpu(kernel_run):
    with gpuseg.options(backend="torch"):
        expected = run_workloads("cpu")
    actual = tree_map(lambda x: x.cpu() if torch.is_tensor(x) else x, kernel_run[0])
    for stage, *results in zip(WORKLOADS, actual, expected, strict=True):
        assert_agree(stage.__name__, getattr(stage, "RESULT_TOLERANCE", None), *results)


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
    for kernel, (*_, may_fuse) in zip(compiled, launches, strict=True):
        assert kernel["cubin_bytes"] > 0
        assert kernel["shared_bytes"] <= 48 * 1024, kernel["name"]  # what every card has
        assert not re.findall(r"\S*\.(?:approx|full|ftz|tf32)\b\S*", kernel["ptx"]), kernel["name"]
        fused = re.findall(r"\b(?:fma|mad)\.\S*f32|\b(?:mul|add|sub)\.f32", kernel["ptx"])
        assert may_fuse or not fused, kernel["name"]


def test_auto_uses_kernels_on_cuda_alone(monkeypatch):
    monkeypatch.setattr(backend, "_passes_trial", lambda device: True)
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
