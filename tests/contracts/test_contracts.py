"""The conventions of docs/conventions.md, checked for every public function."""

import inspect
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import pytest
import torch

import gpuseg
from tests.contracts.harness import RequireDevice, tensors_of

FILES = sorted(Path(__file__).parent.glob("cases/*.py"))
CASES = [case for file in FILES for case in import_module(f"tests.contracts.cases.{file.stem}").CASES]
NOT_TENSOR_FUNCTIONS = {"compat", "io", "jobs", "viz.dendrogram"}  # these deal in arrays, files or figures

every_case = pytest.mark.parametrize("case", CASES, ids=str)
every_batched_case = pytest.mark.parametrize("case", [case for case in CASES if case.batched], ids=str)


BASELINES = {}


def baseline(case, device):
    """Return the result under default settings, which many tests compare with."""
    if (key := (id(case), device)) not in BASELINES:
        BASELINES[key] = case.run(case.on(device))
    return BASELINES[key]


def test_every_public_function_has_a_case():
    covered = {case.covers or case.function for case in CASES}
    missing = [
        f"{package}.{name}"
        for package in set(gpuseg.__all__) - NOT_TENSOR_FUNCTIONS
        for name in getattr(getattr(gpuseg, package), "__all__", [])
        if inspect.isfunction(function := getattr(getattr(gpuseg, package), name))
        and function not in covered
        and f"{package}.{name}" not in NOT_TENSOR_FUNCTIONS
    ]
    assert not missing


@every_case
def test_a_record_moves_between_devices_and_loads_with_weights_only(case, device, tmp_path):
    result = case.function(**case.on(device), **case.options)
    if not hasattr(result, "_fields"):
        return
    moved = tensors_of(result.to("meta"))
    assert [(t.is_meta, t.dtype, t.shape) for t in moved] == [(True, t.dtype, t.shape) for t in tensors_of(result)]
    torch.save(result, tmp_path / "record.pt")
    loaded = torch.load(tmp_path / "record.pt", weights_only=True)
    assert type(loaded) is type(result)
    case.assert_same(tensors_of(loaded), tensors_of(result), exactly=True)


@every_batched_case
def test_batched_equals_single(case, device):
    tensors = case.on(device)
    together = baseline(case, device)
    for item in range(len(together[0])):
        alone = case.run({name: tensor[item] for name, tensor in tensors.items()})
        case.assert_same(case.unpad([result[item] for result in together], alone), alone)


@pytest.mark.parametrize("case", [case for case in CASES if case.takes_lists], ids=str)
def test_list_of_mixed_sizes_equals_single(case, device):
    crops = [(..., slice(None, -3), slice(None)), (..., slice(None), slice(None)), (..., slice(9), slice(11))]
    items = [{name: tensor[item][crop] for name, tensor in case.on(device).items()} for item, crop in enumerate(crops)]
    with RequireDevice():
        results = case.function(**{name: [item[name] for item in items] for name in case.tensors}, **case.options)
    assert isinstance(results, list)
    for item, result in zip(items, results, strict=True):
        case.assert_same(tensors_of(result), case.run(item))


@every_batched_case
def test_empty_batch(case, device):
    full = baseline(case, device)
    empty = case.run({name: tensor[:0] for name, tensor in case.on(device).items()})
    assert [(len(t), t.ndim, t.dtype, t.device) for t in empty] == [(0, t.ndim, t.dtype, device) for t in full]


@every_case
def test_chunked_equals_whole(case, device):
    with gpuseg.options(chunk_bytes=2**40):
        whole = case.run(case.on(device))
    for chunk_bytes in (1, 600_000):
        with gpuseg.options(chunk_bytes=chunk_bytes):
            case.assert_same(case.run(case.on(device)), whole)


@contextmanager
def changed(get, put, value):
    before = get()
    put(value)
    try:
        yield
    finally:
        put(before)


SETTINGS = {
    "nothing": lambda device: torch.enable_grad(),
    "bfloat16-autocast": lambda device: torch.autocast(device.type, torch.bfloat16),
    "float16-autocast": lambda device: torch.autocast(device.type, torch.float16),
    "inference-mode": lambda device: torch.inference_mode(),
    "default-float64": lambda device: changed(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    "default-device": lambda device: torch.device("meta"),  # as `torch.set_default_device` does
    "deterministic": lambda device: changed(
        torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, True
    ),
    "tf32": lambda device: changed(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"),
    "one-thread": lambda device: changed(torch.get_num_threads, torch.set_num_threads, 1),
    "torch-backend": lambda device: gpuseg.options(backend="torch"),
}
MAY_CHANGE_ROUNDING = {"tf32", "one-thread", "torch-backend"}


@every_case
@pytest.mark.parametrize("setting", SETTINGS)
def test_settings_change_nothing(case, setting, device):
    expected = baseline(case, device)
    with SETTINGS[setting](device):
        actual = case.run(case.on(device))
    case.assert_same(actual, expected, exactly=setting not in MAY_CHANGE_ROUNDING)


@every_case
def test_inputs_and_global_state_are_untouched(case, device):
    def state():
        flags = torch.get_num_threads(), torch.get_float32_matmul_precision(), torch.is_grad_enabled()
        return torch.get_rng_state().tolist(), flags, torch.backends.cudnn.allow_tf32

    tensors, before = case.on(device), state()
    for result in case.run(tensors):
        result.zero_()  # a result that shared memory with an input would show now
    assert state() == before
    case.assert_same(list(tensors.values()), list(case.tensors.values()), exactly=True)


@every_case
def test_no_tensor_is_made_without_a_device(case, device):
    tensors = case.on(device)
    with RequireDevice():
        results = case.run(tensors)
    assert {result.device for result in results} == {device}


def test_the_device_check_can_fail():
    with RequireDevice(), pytest.raises(AssertionError, match="arange"):
        torch.arange(3)


@every_case
def test_strided_inputs_that_require_grad(case, device):
    def awkward(tensor):
        tensor = tensor.mT.contiguous().mT if tensor.ndim > 1 else tensor.repeat_interleave(2)[::2]
        return tensor.requires_grad_(tensor.is_floating_point())

    tensors = case.on(device)
    case.assert_same(case.run({name: awkward(tensor) for name, tensor in tensors.items()}), baseline(case, device))


@every_case
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_equals_cpu(case):
    case.assert_same(case.run(case.on("cuda")), case.run(case.on("cpu")))
