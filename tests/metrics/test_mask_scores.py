import pytest
import torch

from gpuseg import metrics
from tests.samples import masks, seeded

PREDICTED, TRUTH = torch.tensor([[[1, 1, 1, 0, 0, 1]], [[1, 0, 0, 1, 0, -1]]])  # a hit, two false alarms, a miss


def test_worked_by_hand():
    assert metrics.mask_iou(PREDICTED, TRUTH) == 1 / 4
    assert metrics.f_measure(PREDICTED, TRUTH).item() == pytest.approx(2 / 5)
    assert metrics.f_measure(PREDICTED, TRUTH, beta=2).item() == pytest.approx(5 / 11)
    assert metrics.mask_iou(PREDICTED, TRUTH, PREDICTED) == (1 / 4 + 1) / 2


@pytest.mark.parametrize("shape", [(9, 11), (1, 4, 9, 11)])
def test_agrees_with_scikit_learn(shape, device):
    sklearn = pytest.importorskip("sklearn.metrics")
    (predicted, truth), kept = torch.rand(2, *shape, generator=seeded(5)) > 0.6, masks(*shape)
    tensors, mask = (predicted.to(device), truth.to(device)), kept.to(device)
    pixels = truth[kept], predicted[kept]
    assert metrics.mask_iou(*tensors, mask=mask).item() == pytest.approx(sklearn.jaccard_score(*pixels))
    expected = sklearn.fbeta_score(*pixels, beta=0.55)
    assert metrics.f_measure(*tensors, beta=0.55, mask=mask).item() == pytest.approx(expected)


@pytest.mark.parametrize("metric", [metrics.mask_iou, metrics.f_measure])
def test_empty_masks(metric):
    nothing = torch.zeros(2, 3, dtype=torch.bool)
    assert [metric(nothing, nothing), metric(nothing, ~nothing), metric(~nothing, nothing)] == [1, 0, 0]
    assert metric(nothing, nothing, mask=nothing).isnan()


def test_other_values_are_refused_unless_they_are_not_scored():
    trimap = TRUTH.where(TRUTH != -1, 128)
    with pytest.raises(ValueError, match=r"truth must be bool.*got 128"):
        metrics.mask_iou(PREDICTED, trimap)
    with pytest.raises(ValueError, match=r"predicted must be bool.*got 255"):
        metrics.mask_iou(PREDICTED * 255, TRUTH)
    with pytest.raises(TypeError, match="predicted must hold integers"):
        metrics.f_measure(PREDICTED / 2, TRUTH)
    assert metrics.mask_iou(PREDICTED, trimap, mask=trimap != 128) == 1 / 4


def test_errors_name_the_arguments_that_mask_scores_take():
    with pytest.raises(ValueError, match=r"mask must have shape .* to match predicted"):
        metrics.mask_iou(PREDICTED, TRUTH, mask=TRUTH[:, :1] > 0)
    with pytest.raises(TypeError, match="mask must be a list, as predicted is"):
        metrics.mask_iou([PREDICTED], [TRUTH], mask=TRUTH > 0)
