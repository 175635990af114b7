import pytest
import torch

from gpuseg import metrics
from tests.samples import label_maps, scenes


@pytest.mark.parametrize("size", [(14, 19), (5, 8, 9)])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_is_the_r2_of_region_means(size, offset, device):
    r2_score = pytest.importorskip("sklearn.metrics").r2_score
    labels, images = label_maps(1, *size, seed=3) * 10**15, scenes(1, 4, *size).float() + offset
    labels = labels.clamp(min=-1)
    regions, pixels = labels[labels != -1], images.movedim(1, -1)[labels != -1].double()
    means = torch.stack([pixels[regions == region].mean(0) for region in regions])
    expected = r2_score(pixels, means, multioutput="variance_weighted")
    assert metrics.explained_variation(labels.to(device), images.to(device)).item() == pytest.approx(expected)


def test_from_one_region_to_one_per_pixel():
    image, each = scenes(1, 3, 6, 7)[0], torch.arange(42).view(6, 7)
    assert metrics.explained_variation(each * 0, image).item() == pytest.approx(0, abs=1e-12)
    assert metrics.explained_variation(each, image) == 1
    assert metrics.explained_variation(each % 5, torch.full((3, 6, 7), 0.1)) == 1
    assert metrics.explained_variation(each * 0 - 1, image).isnan()


def test_pixels_that_are_left_out_may_hold_nan():
    image = torch.tensor([[0, 1, 2, 3, torch.nan]])
    labels = torch.tensor([[0, 0, 1, 1, 1]])
    with pytest.raises(ValueError, match="NaN"):
        metrics.explained_variation(labels, image)
    assert metrics.explained_variation(labels, image, mask=image.isfinite()).item() == pytest.approx(0.8)
    assert metrics.explained_variation(labels.where(image.isfinite(), -1), image).item() == pytest.approx(0.8)
