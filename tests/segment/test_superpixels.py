import pytest
import torch

from gpuseg import features, metrics, regions, segment
from gpuseg.segment import superpixels
from tests.samples import masks, same_partition, scenes, seeded
from tests.support import data as datasets
from tests.support.counters import Counter


def assert_connected(labels):
    measure = pytest.importorskip("skimage.measure")
    assert same_partition(labels, measure.label(labels.cpu().numpy(), background=-1, connectivity=1))


@pytest.mark.parametrize(
    ("n", "expected"),
    [(1, [0, 0, 0, 0, 0]), (2, [0, 0, 1, 1, 1]), (3, [0, 0, 1, 1, 2]), (5, [0, 1, 2, 3, 4]), (10**12, [0, 1, 2, 3, 4])],
)
def test_by_hand(n, expected):
    assert superpixels(torch.tensor([[0, 5, 170, 175, 250]], dtype=torch.uint8), n).tolist() == [expected]


@pytest.mark.parametrize("shape", [(3, 41, 53), (1, 1, 700), (1, 300, 2), (7, 30, 30), (2, 9, 11, 12)])
@pytest.mark.parametrize("n", [1, 2, 17, 100, 599])
@pytest.mark.parametrize("kind", ["scene", "noise", "flat"])
def test_exactly_n_connected_regions(shape, n, kind, device):
    images = {"scene": scenes(2, *shape), "noise": torch.rand(2, *shape, generator=seeded(n))}
    for labels in superpixels(images.get(kind, torch.zeros(2, *shape)).to(device), n):
        assert list(dict.fromkeys(labels.flatten().tolist())) == list(range(n))
        assert_connected(labels)


@pytest.mark.parametrize("compactness", [0, 4, 1000])
def test_the_count_is_exact_where_costs_tie(compactness):
    images = (torch.rand(40, 1, 2, 10, generator=seeded(0)) > torch.linspace(0, 1, 40).view(-1, 1, 1, 1)).float()
    for tied in (images, images.view(10, 1, 8, 10)):
        for n in range(1, tied[0].numel(), 1 + tied.shape[2] // 4):
            assert superpixels(tied, n, compactness).amax((1, 2)).tolist() == [n - 1] * len(tied)


@pytest.mark.parametrize("compactness", [0, 0.001])
def test_a_low_compactness_follows_the_faint_edges_of_a_dark_scan(compactness):
    y, x = torch.meshgrid(torch.arange(48), torch.arange(48), indexing="ij")
    disc = ((y - 22) ** 2 + (x - 25) ** 2 < 15**2).long()
    assert metrics.achievable_accuracy(superpixels((1000 + 20 * disc).to(torch.uint16), 30, compactness), disc) == 1


@pytest.mark.parametrize("n", [1, 30, 200, 5000])
def test_the_count_is_clamped_by_the_mask(n):
    measure = pytest.importorskip("skimage.measure")
    image, mask = scenes(1, 3, 40, 40)[0] / 255, masks(40, 40) & masks(40, 40, seed=1)
    labels = superpixels(image.masked_fill(~mask, torch.nan), n, mask=mask)
    assert labels.max() + 1 == min(max(n, measure.label(mask.numpy(), connectivity=1).max()), mask.sum())
    assert (labels == -1).equal(~mask) and labels.equal(superpixels(image, n, mask=mask))
    assert_connected(labels)


def test_masks_that_keep_all_or_nothing():
    images, mask = scenes(2, 3, 20, 20), torch.tensor([True, False])[:, None, None].expand(2, 20, 20)
    kept, dropped = superpixels(images, 9, mask=mask)
    assert kept.equal(superpixels(images[0], 9)) and dropped.unique().tolist() == [-1]
    assert superpixels(torch.ones(1, 1)).tolist() == [[0]]


@pytest.mark.parametrize("shape", [(1, 3, 48, 48), (1, 1, 48, 48), (1, 1, 12, 16, 16)])
def test_no_region_crosses_a_clear_edge(shape):
    truth = torch.nn.functional.interpolate(
        torch.randint(3, (1, 1, *[3] * len(shape[2:])), generator=seeded(0)).float(), shape[2:]
    )
    image = 0.2 + 0.3 * truth + 0.02 * torch.randn(shape, generator=seeded(1))
    assert metrics.achievable_accuracy(superpixels(image, 40), truth[:, 0].long()) == 1


@pytest.mark.parametrize("compactness", [0, 4, 100])
def test_squared_error_is_near_that_of_sequential_ward(compactness):
    cluster = pytest.importorskip("sklearn.cluster")
    grid_to_graph = pytest.importorskip("sklearn.feature_extraction.image").grid_to_graph
    image = datasets.resized(datasets.photographs(1), (60, 90))[0]
    colors = features.stack(image, ("lab",)) * torch.tensor([50, 100, 100])[:, None, None]
    places = torch.stack(torch.meshgrid(torch.arange(60.0), torch.arange(90.0), indexing="ij"))
    vectors = torch.cat([colors, places * compactness / (60 * 90 / 50) ** 0.5])
    ward = cluster.AgglomerativeClustering(50, connectivity=grid_to_graph(60, 90)).fit(vectors.flatten(1).T)

    def error(labels):
        return (vectors - regions.paint(regions.pool(vectors, labels), labels)).square().sum()

    assert error(superpixels(image, 50, compactness)) < 1.2 * error(torch.from_numpy(ward.labels_).view(60, 90))


def test_a_flat_image_gets_compact_regions_in_space():
    def mean_extents(labels):
        boxes = regions.properties(labels).box.float()
        return (boxes[:, 2:] - boxes[:, :2]).mean(0)

    labels = superpixels(torch.zeros(120, 120), 36)
    assert labels.flatten().bincount().max() < 2.5 * 400
    assert mean_extents(labels).max() < 1.6 * 20
    width, height = mean_extents(superpixels(torch.zeros(120, 120), 36, spacing=(4, 1)))
    assert width > 2.5 * height


def test_rounds_stay_few_on_smooth_and_speckled_images():
    ramp = torch.linspace(0, 1, 200)
    specks = (torch.rand(200, 200, generator=seeded(0)) > 0.97).float()
    with Counter() as noise:
        superpixels(torch.rand(200, 200, generator=seeded(0)), 5)
    for image in (ramp.expand(200, 200), (ramp * ramp[:, None]) ** 2 * 1e4, specks):
        with Counter() as counter:
            superpixels(image, 5)
        assert counter.counts.operations < 2 * noise.counts.operations


@pytest.mark.parametrize("options", [{"n_segments": 0}, {"compactness": -1}, {"spacing": (1,)}])
def test_refusals(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        segment.superpixels(torch.zeros(8, 8), **options)
