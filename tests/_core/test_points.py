import pytest
import torch

from gpuseg._core.points import check_points
from gpuseg._core.precision import matmul
from gpuseg._core.seeds import choose, uniform_draws
from gpuseg.ops.reduce.sums import sum_by_group
from tests.samples import seeded


def test_points_that_are_not_valid_are_zeroed():
    points = check_points(torch.tensor([[1.0], [torch.nan]]), torch.tensor([2, -1]), torch.tensor([True, False]))
    assert (points.values.tolist(), points.weights.tolist()) == ([[[1], [0]]], [[2, 0]])
    assert points.as_given(points.values).shape == (2, 1)


@pytest.mark.parametrize(
    ("given", "used"),
    [(torch.half, torch.float), (torch.uint8, torch.float), (torch.double, torch.double), (torch.int32, torch.double)],
)
def test_working_dtype(given, used):
    assert check_points(torch.ones(2, 2, dtype=given)).values.dtype == used


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.ones(3),), r"points\[:, None\]"),
        ((torch.full((3, 1), torch.nan),), "valid="),
        ((torch.ones(3, 1), torch.ones(2)), r"weights must be \(3,\)"),
        ((torch.ones(3, 1), -torch.ones(3)), "weights must be from 0"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        check_points(*arguments)


def test_choices_follow_the_weights(device):
    weights = torch.tensor([[0, 1, 0, 3, 0], [0, 0, 0, 0, 0.0]], device=device)
    draws = torch.tensor([0, 0.24, 0.26, 1 - 2**-53], dtype=torch.float64, device=device)
    assert choose(weights, draws).tolist() == [[1, 1, 3, 3], [0, 0, 0, 0]]
    assert uniform_draws(1, 4, device=device).cpu().equal(torch.rand(4, generator=seeded(1), dtype=torch.float64))


def test_products_keep_their_precision_when_a_lower_one_is_allowed(device):
    a = torch.rand(200, 200, generator=seeded(0)).to(device)
    torch.set_float32_matmul_precision("medium")
    try:
        product = matmul(a, a)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert product.equal((a.double() @ a.double()).float())


def test_sums_by_group(device):
    values, group = torch.tensor([[1.0, 2, 4], [8, 16, 32]]), torch.tensor([[1, 0, 1], [2, 2, 0]])
    assert sum_by_group(values.to(device), group.to(device), 3).tolist() == [[2, 5, 0], [32, 0, 24]]
