import numpy as np
import pytest
import torch

from gpuseg import metrics, regions
from tests.samples import label_maps


def stripes(*borders):
    return torch.bucketize(torch.arange(30), torch.tensor(borders, dtype=torch.long)).expand(4, -1)


def both(labels, *truths, **options):
    return [
        metric(labels, *truths, **options).item() for metric in (metrics.boundary_recall, metrics.boundary_precision)
    ]


@pytest.mark.parametrize(("shift", "expected"), [(-3, 0), (-2, 1), (0, 1), (2, 1), (3, 0)])
def test_the_default_tolerance_is_two_pixels_either_way(shift, expected):
    assert both(stripes(10 + shift), stripes(10)) == [expected, expected]


def test_recall_pools_annotations_and_precision_accepts_any():
    assert both(stripes(5, 15, 25), stripes(5), stripes(5, 10, 15, 20)) == pytest.approx([3 / 5, 2 / 3])


def test_without_boundaries_nothing_is_missed_and_nothing_is_wrong():
    assert both(stripes(), stripes(9)) == [0, 1]
    assert both(stripes(9), stripes()) == [1, 0]


@pytest.mark.parametrize("shape", [(40, 150), (10, 14, 17)])
@pytest.mark.parametrize("tolerance", [0, 1, 2**0.5, 3**0.5, 2.5, 11.25, 11.4, 256])
def test_agrees_with_a_distance_transform(shape, tolerance, device):
    ndimage = pytest.importorskip("scipy.ndimage")
    labels, truth = (label_maps(1, *shape, seed=seed).abs() for seed in (0, 1))
    truth = truth.roll((2, shape[-1] // 8), (-2, -1))
    drawn, true = (regions.boundaries(one, thin=True)[0].numpy() for one in (labels, truth))
    expected = [np.mean(ndimage.distance_transform_edt(~b)[a] <= tolerance) for a, b in [(true, drawn), (drawn, true)]]
    assert both(labels.to(device), truth.to(device), tolerance=tolerance) == pytest.approx(expected)


@pytest.mark.parametrize("tolerance", [-1, 257, float("nan")])
def test_a_tolerance_out_of_range_is_refused(tolerance):
    with pytest.raises(ValueError, match="tolerance must be"):
        metrics.boundary_recall(stripes(3), stripes(3), tolerance=tolerance)
