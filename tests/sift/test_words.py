import pytest
import torch

from gpuseg import regions, sift
from gpuseg.cluster import Codebook
from tests.keypoint_samples import random_keypoints, stacked
from tests.samples import label_maps

BOOK = Codebook.from_centers(random_keypoints(6, seed=9).descriptors)


def test_a_keypoint_counts_for_its_nearest_pixel_and_for_nothing_outside():
    xy = torch.tensor([[-0.5, 0], [0.49, 0], [0.5, 0], [1, 1], [0, 1], [-0.6, 0], [1.5, 0], [0, 1e12]])
    keypoints = random_keypoints(8)._replace(xy=xy, descriptors=BOOK.centers[[0, 0, 1, 2, 3, 3, 3, 3]])
    counts = sift.word_histograms(keypoints, BOOK, torch.tensor([[0, 2], [-1, 2]]), normalize=False)
    assert counts.tolist() == [[2, 0, 0, 0, 0, 0], [0] * 6, [0, 1, 1, 0, 0, 0]]
    assert sift.word_histograms(keypoints, BOOK).tolist() == [0.25, 0.125, 0.125, 0.5, 0, 0]


def test_equals_counting_in_a_loop_in_every_form():
    many = [random_keypoints(count, count, side=11) for count in (80, 0, 25)]
    labels = label_maps(3, 12, 12)
    expected = torch.zeros(*regions.pool(labels.float(), labels).shape[:2], 6, dtype=torch.int64)
    totals = torch.zeros(3, 6, dtype=torch.int64)
    for item, keypoints in enumerate(many):
        words = torch.cdist(keypoints.descriptors, BOOK.centers).argmin(1)
        for (x, y), word in zip(keypoints.xy.round().long(), words, strict=True):
            totals[item, word] += 1
            expected[item, labels[item, y, x], word] += labels[item, y, x] >= 0
    assert sift.word_histograms(stacked(many), BOOK, labels, normalize=False).equal(expected)
    assert sift.word_histograms(stacked(many), BOOK, normalize=False).equal(totals)
    assert torch.stack(sift.word_histograms(many, BOOK, normalize=False)).equal(totals)
    listed = sift.word_histograms(many, BOOK, list(labels), normalize=False, num_regions=expected.shape[1])
    assert torch.stack(listed).equal(expected)
    assert sift.word_histograms(many, BOOK)[1].tolist() == [0] * 6


def test_huge_labels_are_ranked_as_in_regions():
    keypoints = random_keypoints(1)._replace(xy=torch.zeros(1, 2))
    assert sift.word_histograms(keypoints, BOOK, torch.tensor([[10**12, 7]])).sum(1).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"codebook": BOOK.centers}, TypeError, "from_centers"),
        ({"codebook": Codebook(3, 8)}, ValueError, "must have 32 features"),
        ({"codebook": Codebook(3, 32)}, ValueError, "no centres yet"),
        ({"labels": label_maps(2, 5, 5)}, ValueError, r"labels must be one \(H, W\) map"),
        ({"num_regions": 4}, ValueError, "num_regions needs labels"),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        sift.word_histograms(random_keypoints(4), **{"codebook": BOOK} | options)
