import copy
import os
import sys
from datetime import timedelta

import pytest
import torch
from torch import distributed as dist
from torch.nn.functional import normalize
from torch.testing import assert_close

from gpuseg.cluster import Codebook, kmeans
from tests.cluster.blobs import blobs, nearest_by_brute_force, scattered_among_nan
from tests.samples import same_partition

METRICS = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


def column(*values):
    return torch.tensor(values, dtype=torch.float32)[:, None]


def trained(book, batches):
    for batch in batches:
        book.update(batch)
    return book


@pytest.mark.parametrize(("decay", "center", "count"), [(1, 3, 4), (0.5, 3.8, 2.5), (0, 7, 1)])
def test_running_means_by_hand(decay, center, count, device):
    book = Codebook.from_centers(column(0, 100).to(device), decay=decay)
    book.update(column(1, 3).to(device), weights=torch.tensor([2.0, 1], device=device))
    assert book.update(column(7).to(device)).tolist() == [0]
    assert_close(book.centers.cpu(), column(center, 100))
    assert book.counts.tolist() == [count, 0]


def test_a_cosine_centre_is_the_mean_direction_of_all_its_points():
    points = blobs(300, clusters=1, spread=1)
    book = trained(Codebook(1, 3, metric="cosine"), [*points.split(70), torch.zeros(4, 3)])
    assert_close(book.centers, normalize(normalize(points).sum(0, keepdim=True)))


@METRICS
def test_streaming_comes_close_to_kmeans(metric, device):
    points = blobs(4000, 20, 8).to(device)
    book = trained(Codebook(8, 20, metric=metric, device=device), points.view(10, 2, 200, 20))
    fit = kmeans(points, 8, metric=metric, n_init=3)
    assert same_partition(book(points), fit.labels)
    assert_close(book.centers[book(points)], fit.centers[fit.labels], rtol=0, atol=1e-3)


def test_far_from_the_origin():
    points = blobs(1000, spread=9) + 1e5
    book = trained(Codebook(5, 3), points.split(100))
    assert same_partition(book(points), torch.arange(1000) % 5)
    assert book(points).equal(nearest_by_brute_force(points, book.centers))


def test_invalid_points_and_empty_batches_change_nothing():
    points = blobs(200)
    padded, valid = scattered_among_nan(points)
    book, expected = Codebook(5, 3, decay=0.9), trained(Codebook(5, 3, decay=0.9), [points, points])
    for _ in range(2):
        book.update(points[:0])
        book.update(points, valid=torch.zeros(200, dtype=torch.bool))
        assert (book.update(padded, valid=valid)[~valid] == -1).all()
    assert_close(book.state_dict(), expected.state_dict())


def test_centres_wait_for_enough_distinct_points():
    book = trained(Codebook(4, 1), [column(5, 5, 9)] * 3)
    assert book.placed.sum() == 2 and set(book.centers.flatten().tolist()) == {5, 9}
    book.update(column(5, 20, 30))
    assert book.placed.all() and sorted(book.centers.flatten().tolist()) == [5, 9, 20, 30]


@pytest.mark.parametrize(("patience", "updates", "expected"), [(3, 3, 999), (3, 4, 10), (None, 30, 999)])
def test_a_dead_centre_moves_to_badly_served_points(patience, updates, expected):
    book = trained(Codebook.from_centers(column(0, 999), patience=patience), [column(*[0] * 99, 10)] * updates)
    assert book.centers[1].item() == expected


def test_small_batches_do_not_kill_a_large_codebook():
    centers = torch.arange(50.0)[:, None]
    assert trained(Codebook.from_centers(centers, patience=2), (centers + 0.25).split(1)).centers.equal(centers + 0.25)


@METRICS
def test_a_restored_codebook_goes_on_as_the_original_does(metric, tmp_path):
    batches = blobs(600).split(6)
    book = trained(Codebook(9, 3, metric=metric, patience=1), batches[:10])
    torch.save(book.state_dict(), tmp_path / "book.pt")
    restored = Codebook(9, 3, patience=1)
    restored.load_state_dict(torch.load(tmp_path / "book.pt", weights_only=True))
    assert restored.metric == metric
    expected = trained(copy.deepcopy(book), batches[10:30]).state_dict()
    assert_close(trained(restored, batches[10:30]).state_dict(), expected, rtol=0, atol=0)


def test_a_stored_sample_loads():
    stored = {
        "centers": torch.tensor([[1.0, 0], [0, 1]]),
        "counts": torch.tensor([3.0, 8], dtype=torch.float64),
        "idle": torch.tensor([0.0, 2], dtype=torch.float64),
        "placed": torch.tensor([True, True]),
        "steps": torch.tensor(7),
        "cosine": torch.tensor(True),
    }
    book = Codebook(2, 2)
    book.load_state_dict(stored)
    assert_close(dict(book.state_dict()), stored)
    assert book.update(torch.tensor([[6.0, 0]]), weights=torch.tensor([2.0])).tolist() == [0]
    assert (book.counts.tolist(), book.idle.tolist(), book.steps) == ([5, 8], [0, 2.5], 8)


def test_casting_a_model_keeps_the_codebooks_precision():
    book = trained(Codebook(5, 3), [blobs()])
    before = copy.deepcopy(book.state_dict())
    torch.nn.Sequential(book).half().bfloat16().float()
    assert_close(book.state_dict(), before, rtol=0, atol=0)
    assert book.double().centers.dtype == torch.float64


def test_errors():
    for call, message in [
        (lambda: Codebook(2, 3)(blobs()), "no centres yet"),
        (lambda: Codebook(2, 4).update(blobs()), r"points must be \(N, 4\)"),
        (lambda: Codebook(2, 3, decay=1.5), "decay must be at most 1"),
        (lambda: Codebook(2, 3, metric="l1"), "metric must be one of"),
        (lambda: Codebook.from_centers(torch.zeros(2, 2, 3)), r"centers must be \(K, D\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


POINTS = blobs(600, 8, 6, spread=9)
CLUSTER = torch.arange(600) % 6
NOTHING = POINTS[:0]
STREAMS = {  # each update's points on rank 0 and on rank 1
    "different clusters": [(POINTS[CLUSTER < 2], POINTS[CLUSTER >= 2])] * 2,
    "one rank empty": [(NOTHING, NOTHING), (NOTHING, POINTS[:300]), (POINTS[300:], NOTHING)],
    "too few at first": [(POINTS[:1], POINTS[1:3]), (POINTS[3:300], POINTS[300:])],
}


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    store = (folder / "store").as_uri()
    dist.init_process_group("gloo", store, timeout=timedelta(seconds=60), world_size=2, rank=rank)
    books = {
        f"{name}, {metric}": trained(Codebook(6, 8, metric=metric, seed=rank), [pair[rank] for pair in stream])
        for name, stream in STREAMS.items()
        for metric in ("euclidean", "cosine")
    }
    books["given"] = trained(Codebook.from_centers(POINTS[:6]), [POINTS.split([100, 500])[rank]])
    stray = torch.cat([POINTS[:5], torch.full((1, 8), 1e3)])
    books["repaired"] = trained(Codebook.from_centers(stray, patience=1), [(NOTHING, POINTS)[rank]] * 12)
    if rank == 0:
        trained(Codebook(6, 8, distributed=False), [POINTS])  # would time out if it waited for rank 1
    torch.save({name: book.state_dict() for name, book in books.items()}, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.mark.slow
@pytest.mark.skipif(not dist.is_available() or sys.platform == "win32", reason="needs gloo on loopback")
def test_two_ranks_keep_the_same_centres(tmp_path):
    torch.multiprocessing.spawn(run_rank, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first["given"], trained(Codebook.from_centers(POINTS[:6]), [POINTS]).state_dict())
    for name, state in first.items():
        book = Codebook(6, 8)
        book.load_state_dict(state)
        assert same_partition(book(POINTS), CLUSTER), name


def test_float64_points_far_from_the_origin_keep_their_precision_through_a_state_dict():
    points = 1e9 + torch.tensor([[0], [1], [10], [11]], dtype=torch.float64)
    book, loaded = Codebook(2, 1), Codebook(2, 1)
    book.update(points)
    loaded.load_state_dict(book.state_dict())
    assert sorted((loaded.centers[:, 0] - 1e9).tolist()) == [0.5, 10.5]
