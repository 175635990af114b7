import pytest
import torch
from torch.testing import assert_close

import gpuseg
from gpuseg.features import distances
from tests.samples import seeded
from tests.support.counters import Counter

every_metric = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


def by_differences(a, b):
    return (a.double()[:, None] - b.double()).norm(dim=2)


def test_cosine_by_hand(device):
    points = torch.tensor([[2.0, 0], [0, 3], [-1, 0], [0, 0], [1e-30, 0]], device=device)
    expected = [[0, 1, 2, 1, 0], [1, 0, 1, 1, 1], [2, 1, 0, 1, 2], [1, 1, 1, 0, 1], [0, 1, 2, 1, 0]]
    assert distances(points, points.clone(), "cosine").tolist() == expected


@every_metric
@pytest.mark.parametrize("features", [1, 3, 5, 70])
def test_equals_scipy(metric, features, device):
    cdist = pytest.importorskip("scipy.spatial.distance").cdist
    a, b = (torch.randn(rows, features, dtype=torch.float64, generator=seeded(rows)) for rows in (500, 420))
    expected = torch.from_numpy(cdist(a, b, metric))
    assert_close(distances(a.to(device), b.to(device), metric).cpu(), expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("features", [2, 40])
@pytest.mark.parametrize(("dtype", "gap", "rtol"), [(torch.float32, 1e-3, 2e-7), (torch.float64, 1e-9, 1e-12)])
def test_near_duplicates_far_from_the_origin(features, dtype, gap, rtol, device):
    generator = seeded(0)
    centers = 1e4 + 3e3 * torch.randn(20, 1, features, dtype=dtype, generator=generator)
    points = (centers + gap * torch.randn(20, 5, features, dtype=dtype, generator=generator)).flatten(0, 1).to(device)
    assert_close(distances(points, points[::2]).double(), by_differences(points, points[::2]), rtol=rtol, atol=0)


def test_a_tiny_angle_is_not_lost(device):
    a, b = torch.tensor([[[1.0, 0]], [[1, 1e-10]]], device=device)
    assert distances(a, b, "cosine").item() == pytest.approx(5e-21, rel=1e-6, abs=0)


@every_metric
@pytest.mark.parametrize("chunk_bytes", [None, 200_000])
@pytest.mark.parametrize("features", [3, 33])
def test_self_distances_are_symmetric_and_zero_for_duplicates(metric, chunk_bytes, features, device):
    points = (torch.randn(2, 200, features, dtype=torch.float64, generator=seeded(0)) + 100).repeat(1, 2, 1).to(device)
    with gpuseg.options(chunk_bytes=chunk_bytes):
        matrix = distances(points, points, metric)
    assert matrix.equal(matrix.mT)
    assert (matrix == 0).equal(torch.eye(200, dtype=torch.bool, device=device).repeat(2, 2, 2))
    assert_close(matrix, distances(points, points.clone(), metric), rtol=1e-11, atol=0)


def test_shapes_and_dtypes(device):
    batch, shared = torch.rand(2, 5, 3, device=device) * 255, torch.rand(4, 3, device=device)
    assert distances(batch, shared)[1].equal(distances(batch[1], shared))
    assert distances(shared, batch).equal(distances(batch, shared).mT)
    assert distances(batch.half(), shared).equal(distances(batch.half().float(), shared))
    assert distances(batch.byte(), shared).equal(distances(batch.floor(), shared))
    assert distances(batch, shared.double()).dtype == torch.float64
    assert distances(batch[:, :0], shared).shape == (2, 0, 4)


def test_working_memory_is_a_chunk_even_if_all_points_are_duplicates(device):
    points = torch.rand(2, 64, generator=seeded(0)).repeat(300, 1).to(device)
    with gpuseg.options(chunk_bytes=2**21), Counter() as counter:
        result = distances(points, points.clone())
    assert counter.counts.peak_bytes < result.nbytes + points.nbytes + 2**21


@pytest.mark.parametrize(
    ("a", "b", "metric", "message"),
    [
        (torch.ones(3, 2), torch.ones(3, 4), "euclidean", "must agree"),
        (torch.ones(2, 3, 2), torch.ones(3, 3, 2), "euclidean", "must agree"),
        (torch.ones(3, 2), torch.full((3, 2), torch.nan), "cosine", "b must be finite.*leave them out$"),
        (torch.ones(3, 2), torch.ones(3, 2), "l1", "metric must be one of"),
        (torch.ones(3_000_000, 1), torch.ones(3_000_000, 1), "euclidean", "GiB.*several parts"),
    ],
)
def test_refusals(a, b, metric, message):
    with pytest.raises(ValueError, match=message):
        distances(a, b, metric)
