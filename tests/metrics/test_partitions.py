import math

import numpy as np
import pytest
import torch

import gpuseg
from gpuseg import metrics
from tests.samples import label_maps, seeded

PARTITION_SCORES = [
    metrics.covering,
    metrics.probabilistic_rand_index,
    metrics.variation_of_information,
    metrics.achievable_accuracy,
    metrics.undersegmentation_error,
]
every_score = pytest.mark.parametrize(
    "metric", [*PARTITION_SCORES, metrics.boundary_recall, metrics.boundary_precision]
)


def scores(labels, *truths):
    return [metric(labels, *truths).item() for metric in PARTITION_SCORES]


def by_definition(labels, truth):
    sklearn = pytest.importorskip("sklearn.metrics")
    skimage = pytest.importorskip("skimage.metrics")
    kept = (labels != -1) & (truth != -1)
    ours, theirs = (np.unique(one[kept].cpu(), return_inverse=True)[1] for one in (labels, truth))
    table = sklearn.cluster.contingency_matrix(ours, theirs)
    regions, segments = table.sum(1, keepdims=True), table.sum(0)
    return [
        (table / (regions + segments - table)).max(0) @ segments / len(ours),
        sklearn.rand_score(theirs, ours),
        skimage.variation_of_information(theirs, ours).sum(),
        table.max(1).sum() / len(ours),
        np.minimum(table, regions - table).sum() / len(ours),
    ]


def test_worked_by_hand(device):
    labels = torch.tensor([[0, 0, 0, 0, 1, 1]], device=device)
    truth = torch.tensor([[5, 5, 5, 9, 9, 9]], device=device)
    bits = (3 * math.log2(4 / 3) + math.log2(4 * 3) + 2 * math.log2(3 / 2)) / 6
    assert scores(labels, truth) == pytest.approx([(3 / 4 + 2 / 3) / 2, 10 / 15, bits, 5 / 6, 2 / 6])


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (1, 2, 3, 4)])
def test_equal_partitions_score_exactly_best(shape, device):
    labels = torch.arange(math.prod(shape), device=device).view(shape) // 2
    assert scores(labels, 50 - 3 * labels) == [1, 1, 0, 1, 0]


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("seed", range(12))
def test_random_maps_agree_with_the_definitions(seed, device):
    shape, counts = [(17, 23), (1, 4, 7, 9)][seed % 2], [(3, 4), (200, 3), (3, 200), (200, 200)][seed // 3]
    generator = seeded(seed)
    labels, truth = (torch.randint(-2, count, shape, generator=generator).to(device) for count in counts)
    assert scores(labels, truth) == pytest.approx(by_definition(labels, truth), abs=1e-6)


@every_score
@pytest.mark.parametrize(
    "renumber",
    [
        lambda labels: labels * 10**12,
        lambda labels: -2 - labels,
        lambda labels: torch.where(labels % 2 == 0, labels + -(2**63), 2**63 - 1 - labels),
        lambda labels: labels.byte(),
        lambda labels: (labels + 65000).to(torch.uint16),
    ],
)
def test_numbering_and_dtype_change_nothing(metric, renumber, device):
    labels, truth = (label_maps(2, 12, 15, seed=seed).abs().roll(seed, 1).to(device) for seed in (0, 1))
    torch.testing.assert_close(metric(renumber(labels), renumber(truth)), metric(labels, truth))


@every_score
def test_masked_pixels_are_as_good_as_cropped(metric, device):
    labels, truth = (label_maps(1, 20, 24, seed=seed)[0].roll(seed, 1).to(device) for seed in (2, 3))
    expected = metric(labels[:13, :17], truth[:13, :17])
    labels[13:], truth[:, 17:] = -1, -1
    torch.testing.assert_close(metric(labels, truth), expected)


@every_score
def test_an_annotation_that_scores_nothing_is_left_out(metric, device):
    labels, truth = (label_maps(2, 12, 15, seed=seed).to(device) for seed in (0, 1))
    blank = torch.full_like(truth, -1)
    torch.testing.assert_close(metric(labels, blank, truth), metric(labels, truth))
    assert metric(labels, blank).isnan().all() and metric(blank, truth).isnan().all()


def test_covering_pools_pixels_and_the_rest_average_annotations():
    labels, whole, part = torch.tensor([[[0, 0, 0, 0]], [[1, 1, 2, 2]], [[1, 1, -1, -1]]])
    assert scores(labels, whole, part) == pytest.approx([(4 * 0.5 + 2) / 6, (1 / 3 + 1) / 2, 0.5, 0.75, 0.5])


def test_a_region_per_pixel_needs_no_dense_table(device):
    labels = torch.arange(250_000, device=device).view(500, 500)  # that table would take 230 GiB
    assert scores(labels, labels // 2) == pytest.approx([0.5, 1, 1, 1, 0], abs=1e-5)


def test_counts_go_past_what_float32_holds(device):
    labels = torch.zeros(4100, 4100, dtype=torch.uint8, device=device)
    truth = labels.clone()
    truth[0, 0] = 1
    assert metrics.undersegmentation_error(labels, truth).item() == pytest.approx(2 / 4100**2, rel=1e-6, abs=0)


@every_score
def test_a_list_of_volumes(metric, device):
    labels, truths = ([label_maps(1, depth, 8, 9, seed=seed).to(device) for depth in (4, 6)] for seed in (0, 1))
    torch.testing.assert_close(metric(labels, truths), list(map(metric, labels, truths)))
    assert metric([], []) == []


MAP = torch.zeros(4, 5, dtype=torch.long)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((MAP,), TypeError, "at least one truth"),
        ((MAP.float(), MAP), TypeError, "labels must hold integers"),
        ((MAP, MAP, MAP.float()), TypeError, r"truths\[1\] must hold integers"),
        ((MAP, MAP.T), ValueError, r"truth must have shape \(4, 5\) to match labels, got \(5, 4\)"),
        ((MAP, MAP.numpy()), TypeError, "truth must be a torch.Tensor"),
        ((MAP, [MAP, MAP]), TypeError, r"\*truths"),
        (([MAP], MAP), TypeError, "truth must be a list"),
        (([MAP], [MAP, MAP]), ValueError, "truth must have 1 items"),
        (([MAP, MAP], [MAP, MAP.T]), ValueError, r"truth\[1\] must have shape"),
        ((MAP, MAP.to("meta")), ValueError, "truth is on meta"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        metrics.covering(*arguments)


@pytest.mark.parametrize("level", range(5))
def test_the_scores_of_the_bsds_benchmark(level, data, device):
    loadmat = pytest.importorskip("scipy.io").loadmat
    folder = data / "bsds500" / "official-scores"
    rows, pixels = [], []
    for path in folder.glob("segs/*.mat"):
        labels = torch.from_numpy(loadmat(path)["segs"][0, level].astype(np.int64)).to(device)
        truths = [truth.to(device) for truth in gpuseg.io.read_annotations(folder / "groundTruth" / path.name)]
        rows.append(scores(labels, *truths))
        pixels.append(len(truths) * labels.numel())
    covering, rand, variation = np.array(rows).T[:3]
    official = (
        np.loadtxt(folder / "eval_cover_th.txt")[level, 1],
        *np.loadtxt(folder / "eval_RI_VOI_thr.txt")[level, 1:],
    )
    assert np.average(covering, weights=pixels) == pytest.approx(official[0], abs=1e-6)
    assert rand.mean() == pytest.approx(official[1], abs=1e-6)
    assert variation.mean() == pytest.approx(official[2], abs=5e-6)


@pytest.mark.parametrize("metric", [*PARTITION_SCORES, metrics.boundary_recall, metrics.boundary_precision])
def test_a_mask_scores_as_the_crop_that_it_keeps(metric):
    labels, truth = label_maps(2, 18, 23, seed=1), label_maps(2, 18, 23, seed=2).roll((3, 5), (1, 2))
    mask = torch.zeros_like(labels, dtype=torch.bool)
    mask[:, 4:15, 2:13] = True
    masked = metric(labels, truth, mask=mask)
    torch.testing.assert_close(masked, metric(labels[:, 4:15, 2:13], truth[:, 4:15, 2:13]))
    assert not masked.equal(metric(labels, truth))
    one, whole = metric(list(labels), list(truth), mask=[mask[0], None])
    torch.testing.assert_close((one, whole), (masked[0], metric(labels[1], truth[1])))
