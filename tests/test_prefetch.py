import gc
import multiprocessing
import subprocess
import sys
import threading
from collections import OrderedDict, UserDict, namedtuple
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from types import MappingProxyType

import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import tv_tensors

import gpuseg
from gpuseg import segment
from gpuseg._core.options import current_options
from gpuseg.transforms import AddSegments, Prefetch
from tests.samples import scenes

PATIENCE = 60  # seconds after which a wait counts as a deadlock
Pair = namedtuple("Pair", "first second")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@dataclass(frozen=True)
class Record:
    image: torch.Tensor
    name: str


def same(batch):
    return batch


def threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("gpuseg-prefetch")]


@pytest.fixture(autouse=True)
def no_thread_is_left():
    gc.disable()  # stopping must not depend on a collection
    yield
    gc.enable()
    assert not threads()


def test_every_epoch_gives_the_loaders_batches_segmented(device):
    images = scenes(5, 3, 24, 30)
    loader = DataLoader([{"image": image, "name": str(item)} for item, image in enumerate(images)], batch_size=2)
    batches = Prefetch(loader, AddSegments(k=50), device)
    assert len(batches) == 3
    for _ in range(2):
        seen = list(batches)
        assert [batch["name"] for batch in seen] == [["0", "1"], ["2", "3"], ["4"]]
        assert all(type(batch["segments"]) is tv_tensors.Mask and batch["image"].device == device for batch in seen)
        assert torch.cat([batch["segments"] for batch in seen]).cpu().equal(segment.felzenszwalb(images, k=50))


@pytest.mark.parametrize("batches", [[], [None], [None, 0, (), None]])
def test_a_loader_may_be_empty_or_have_no_length(batches):
    prefetch = Prefetch(iter(batches), same, "cpu")
    with pytest.raises(TypeError, match="has no len"):
        len(prefetch)
    assert list(prefetch) == batches


def test_two_loops_at_once_do_not_mix():
    batches = Prefetch(range(3), same, "cpu")
    assert list(zip(batches, batches, strict=True)) == [(0, 0), (1, 1), (2, 2)]


def test_the_next_batch_and_no_other_is_prepared_while_the_caller_holds_this_one():
    loaded, started, taken = [], *([threading.Event() for _ in range(5)] for _ in range(2))

    def transform(item):
        started[item].set()
        assert item == 0 or taken[item - 1].wait(PATIENCE)
        return item

    for item in Prefetch((loaded.append(item) or item for item in range(5)), transform, "cpu"):
        assert item == 4 or started[item + 1].wait(PATIENCE)
        taken[item].set()
        assert len(loaded) == min(item + 2, 5)


def test_random_draws_are_those_of_a_plain_loop():
    def draws(loop):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            return list(loop((torch.rand(1).item() for _ in range(20)), lambda first: (first, torch.rand(1).item())))

    assert draws(lambda loader, step: Prefetch(loader, step, "cpu")) == draws(lambda loader, step: map(step, loader))


def nested_batch():
    one = torch.ones(1, 2, 2)
    boxes = tv_tensors.BoundingBoxes([[0, 0, 1, 1]], format="XYWH", canvas_size=(2, 3))
    return OrderedDict(
        typed=[tv_tensors.Image(one), tv_tensors.Mask(one), boxes],
        pair=Pair(one.expand(3, 2, 2), (one.to_sparse(), "text")),
        others=(Record(one, "a"), UserDict(x=one), MappingProxyType({"x": one})),
        plain=(b"bytes", None, one.shape, range(3)),
    )


def assert_moved(moved, batch, device):
    assert type(moved) is OrderedDict and type(moved["pair"]) is Pair and moved["plain"] is batch["plain"]
    assert list(map(type, moved["typed"])) == list(map(type, batch["typed"]))
    assert (moved["typed"][2].format.name, moved["typed"][2].canvas_size) == ("XYWH", (2, 3))
    assert list(map(type, moved["others"])) == [Record, UserDict, dict]
    assert moved["pair"].second[1] == "text" and moved["others"][0].name == "a"
    for sample, kind in [(moved, device), (batch, "cpu")]:
        record, *mappings = sample["others"]
        tensors = [*sample["typed"], sample["pair"].first, sample["pair"].second[0], record.image]
        assert {tensor.device.type for tensor in tensors + [each["x"] for each in mappings]} == {kind}


@pytest.mark.parametrize("target", ["meta", pytest.param("cuda", marks=needs_cuda)])
def test_nested_tensors_move_and_keep_their_types(target):
    batch = nested_batch()
    (moved,) = Prefetch([batch], same, target)
    assert_moved(moved, batch, target)


@pytest.mark.parametrize(
    "mode",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu", torch.float16),
        lambda: torch.device("meta"),
        lambda: gpuseg.options(backend="torch", chunk_bytes=5),
    ],
)
def test_the_transform_runs_in_the_callers_modes(mode):
    def modes(_=None):
        product = torch.ones(1, 1) @ torch.ones(1, 1)
        return torch.is_grad_enabled(), product.is_inference(), product.dtype, product.device, current_options()

    batches, outside = Prefetch(range(2), modes, "cpu"), modes()
    with mode():
        assert list(batches) == [modes()] * 2 != [outside] * 2
    assert list(batches) == [outside] * 2


@pytest.mark.parametrize("position", [0, 1, 3])
@pytest.mark.parametrize("culprit", ["loader", "transform"])
def test_an_error_comes_after_the_batches_before_it(culprit, position):
    error, seen = OSError("damaged"), []

    def failing(item):
        if item == position:
            raise error
        return item

    loader, transform = (map(failing, range(4)), same) if culprit == "loader" else (range(4), failing)
    with pytest.raises(OSError) as caught:
        seen.extend(Prefetch(loader, transform, "cpu"))
    assert caught.value is error and seen == list(range(position))
    assert not threads()


def test_stop_iteration_in_a_transform_does_not_pass_as_the_end():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Prefetch(range(2), lambda _: next(iter(())), "cpu"))


@pytest.mark.parametrize("transform", [same, lambda item: 1 // (1 - item)], ids=["nothing", "an error"])
def test_a_break_stops_the_thread_whatever_the_next_batch_holds(transform):
    for _ in Prefetch(count(), transform, "cpu"):
        assert threads()
        break
    assert not threads()


@pytest.mark.parametrize("culprit", ["loop", "transform"])
def test_an_error_stops_the_loaders_workers(culprit):
    before = set(multiprocessing.active_children())
    transform = same if culprit == "loop" else lambda batch: 1 // (1 - int(batch))
    with pytest.raises(ZeroDivisionError) as caught:
        for _ in Prefetch(DataLoader(range(9), num_workers=1), transform, "cpu"):
            assert set(multiprocessing.active_children()) - before
            1 // (culprit != "loop")
    assert caught.tb and not threads() and set(multiprocessing.active_children()) <= before


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_the_iterator_may_be_collected_on_its_own_thread():
    dropped = threading.Event()
    cycle = [iter(Prefetch(count(), lambda item: item and dropped.wait(PATIENCE) and gc.collect(), "cpu"))]
    cycle.append(cycle)
    next(cycle[0])
    (thread,) = threads()
    del cycle
    dropped.set()
    thread.join(PATIENCE)
    assert not thread.is_alive()


def test_python_exits_in_the_middle_of_an_epoch():
    script = (
        "import itertools, torch\nfrom gpuseg.transforms import AddSegments, Prefetch\n"
        "batches = iter(Prefetch(itertools.repeat(torch.rand(2, 3, 64, 64)), AddSegments(), 'cpu'))\nnext(batches)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], capture_output=True)
    assert done.returncode == 0 and b"Traceback" not in done.stderr, done.stderr


def test_bad_arguments_are_refused_at_once(monkeypatch):
    with pytest.raises(TypeError, match="loader must be an iterable"):
        Prefetch(AddSegments(), [], "cpu")
    with pytest.raises(TypeError, match="transform must be callable"):
        Prefetch([], None, "cpu")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="finds no CUDA device"):
        Prefetch([], same, "cuda")


class Streams:
    """Stands in for CUDA with "meta" tensors, and logs what orders one stream after another."""

    def __init__(self, patch):
        self.log, self.local = [], threading.local()
        log, to, empty_like = self.log, torch.Tensor.to, torch.empty_like

        class Stream:
            def __init__(self, device=None, priority=0, name="side"):
                self.device, self.name = torch.device("meta"), name

            def wait_stream(self, other):
                log.append(f"{self.name} waits for {other.name}")

        def copy(tensor, device, non_blocking):
            if tensor.is_cpu and tensor.layout == torch.strided:
                assert non_blocking and tensor.data_ptr() in pinned and self.local.device == device
                log.append(f"{self.current().name} uploads {tensor.numel()}")
            with torch._C.DisableTorchFunctionSubclass():
                moved = to(tensor, device)
            return tv_tensors.wrap(moved, like=tensor) if isinstance(tensor, tv_tensors.TVTensor) else moved

        def allocate(tensor, device, pin_memory):
            result = empty_like(tensor, device=device)
            pinned[result.data_ptr()] = result
            assert pin_memory
            return result

        pinned, self.Stream, self.default = {}, Stream, Stream(name="default")
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "Stream", Stream)
        patch.setattr(torch.cuda, "current_stream", self.current)
        patch.setattr(torch.cuda, "set_stream", lambda stream: setattr(self.local, "stream", stream))
        patch.setattr(torch.cuda, "set_device", lambda device: setattr(self.local, "device", device))
        patch.setattr(torch, "empty_like", allocate)
        patch.setattr(torch.Tensor, "to", copy)
        patch.setattr(torch.Tensor, "is_pinned", lambda tensor: tensor.data_ptr() in pinned)
        patch.setattr(torch.Tensor, "record_stream", lambda x, stream: log.append(f"{stream.name} keeps {x.numel()}"))

    def current(self, device=None):
        return getattr(self.local, "stream", self.default)


def test_the_streams_meet_before_and_after_each_batch(monkeypatch):
    streams = Streams(monkeypatch)

    def transform(batch):
        streams.log.append(f"{streams.current().name} transforms")
        return {"result": [batch.new_empty(10 * len(batch))], "on the host": torch.ones(7)}

    batches = iter(Prefetch([torch.ones(1), torch.ones(2, device="meta")], transform, "cuda"))
    next(batches)
    assert streams.current() is streams.default
    torch.cuda.set_stream(streams.Stream(name="other"))
    next(batches)
    assert streams.log == [
        *["side waits for default", "side uploads 1", "side transforms", "default waits for side", "default keeps 10"],
        *["side waits for default", "side keeps 2", "side transforms", "other waits for side", "other keeps 20"],
    ]


def test_pinning_keeps_types_and_happens_once(monkeypatch):
    batch = nested_batch()
    Streams(monkeypatch)
    (moved,) = Prefetch([batch], same, "cuda")
    assert_moved(moved, batch, "meta")
    pinned = torch.empty_like(torch.ones(3), device="cpu", pin_memory=True)
    monkeypatch.delattr(torch, "empty_like")
    assert next(iter(Prefetch([pinned], same, "cuda"))).is_meta


@needs_cuda
@pytest.mark.parametrize("source", ["cpu", "cuda"])
@pytest.mark.parametrize("late", ["loader", "transform", "loop"])
def test_a_late_stream_neither_reads_early_nor_loses_its_memory(late, source):
    def added(who, tensor):
        if who == late:
            torch.cuda._sleep(20_000_000)
        return tensor + 1

    def transform(batch):
        assert torch.cuda.current_stream() != torch.cuda.default_stream()
        return [added("transform", batch.pop())]

    loader = ([added("loader", torch.full((2**20,), 10 * item, device=source))] for item in range(8))
    results = [added("loop", batch.pop()) for batch in Prefetch(loader, transform, "cuda")]
    assert [result.unique().tolist() for result in results] == [[10 * item + 3] for item in range(8)]
