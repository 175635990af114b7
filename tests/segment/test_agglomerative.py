from functools import partial

import pytest
import torch

from gpuseg import cluster, graph
from gpuseg.segment import agglomerative
from tests.samples import masks, same_partition, scenes, seeded
from tests.support.counters import count
from tests.support.data import photographs

LINKAGES = ["ward", "centroid", "single", "complete", "average", "pair_average"]


def connected_parts(labels, connectivity):
    edges = graph.from_pixels(labels[None, None].float(), 0, connectivity=connectivity, mask=labels[None] >= 0)
    parts = graph.connected_components(edges.edge_index[:, edges.weights == 0], edges.num_nodes)
    return len(parts[labels.flatten() >= 0].unique())


def squared_error(image, labels):
    pixels, labels = image.flatten(1).T.double().cpu(), torch.as_tensor(labels).flatten().cpu()
    sums = torch.zeros(labels.max() + 1, len(image), dtype=torch.float64).index_add_(0, labels, pixels)
    return (pixels - (sums / labels.bincount()[:, None])[labels]).square().sum()


def test_a_row_by_hand(device):
    row = torch.tensor([[0, 10, 100, 104, 0]], dtype=torch.uint8, device=device)
    assert agglomerative(row, 3).tolist() == [[0, 0, 1, 1, 2]]
    assert agglomerative(row, distance=5).tolist() == [[0, 1, 2, 2, 3]]
    assert agglomerative(row / 255, distance=11).tolist() == [[0, 0, 1, 1, 2]]
    assert agglomerative(row, 99).tolist() == agglomerative(row).tolist() == [[0, 1, 2, 3, 4]]
    assert agglomerative(row[:, :1]).tolist() == [[0]]


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize(
    ("size", "connectivity"), [((20, 23), None), ((20, 23), 8), ((6, 7, 8), None), ((6, 7, 8), 26)]
)
def test_exactly_n_connected_regions(linkage, size, connectivity, device):
    images = torch.cat([scenes(1, 3, *size), torch.zeros(1, 3, *size, dtype=torch.uint8)]).to(device)
    for labels in agglomerative(images, 11, linkage=linkage, connectivity=connectivity):
        assert labels.max() + 1 == connected_parts(labels, connectivity or 2 * len(size)) == 11


@pytest.mark.parametrize("linkage", LINKAGES)
def test_without_tolerance_it_is_linkage_on_the_pixel_graph(linkage, device):
    image = torch.rand(3, 12, 15, generator=seeded(0)).to(device)
    edge_index = graph.from_pixels(image, connectivity=4).edge_index
    tree = cluster.linkage(image.flatten(1).T * 255, linkage, edge_index=edge_index)
    assert agglomerative(image, 9, linkage=linkage, tolerance=0).flatten().equal(tree.cut(9))
    assert agglomerative(image, distance=90, linkage=linkage, tolerance=0).flatten().equal(tree.cut(distance=90))


@pytest.mark.parametrize("linkage", ["ward", "average"])
def test_cosine_ignores_brightness(linkage, device):
    truth = (torch.arange(20) >= 7).expand(16, 20)
    image = torch.stack([truth, ~truth, truth | True]) * (torch.rand(16, 20, generator=seeded(0)) + 0.01)
    assert same_partition(agglomerative(image.to(device), 2, linkage=linkage, metric="cosine"), truth)


@pytest.mark.parametrize("linkage", ["ward", "average"])
def test_a_mask_hides_nan_and_clamps_the_count(linkage, device):
    image, mask = scenes(1, 3, 20, 24)[0].to(device) / 255, masks(20, 24).to(device)
    mask[:, 12] = False
    run = partial(agglomerative, linkage=linkage, sigma=1)
    labels = run(image, 1, mask=mask)
    assert (labels >= 0).equal(mask)
    assert labels.max() + 1 == connected_parts(mask.long() - 1, 4) > 1
    assert run(image.masked_fill(~mask, torch.nan), mask=mask).equal(run(image, mask=mask))
    assert run(image, mask=mask | True).equal(run(image))
    assert run(image, mask=mask & False).unique().tolist() == [-1]


def test_defaults_fit_photographs_as_well_as_sequential_ward(device):
    clustering = pytest.importorskip("sklearn.cluster")
    grid = pytest.importorskip("sklearn.feature_extraction.image").grid_to_graph(54, 81)
    sequential = clustering.AgglomerativeClustering(32, connectivity=grid)
    images = photographs(3)[..., ::6, ::6]
    ratios = [
        squared_error(image, labels) / squared_error(image, sequential.fit_predict(image.flatten(1).T.double()))
        for image, labels in zip(images, agglomerative(images.to(device)), strict=True)
    ]
    assert sum(ratios) / 3 < 1.05


@pytest.mark.parametrize("linkage", ["ward", "average"])
def test_flat_smooth_and_speckled_images_take_no_more_rounds_than_noise(linkage, device):
    noise, x = torch.rand(32, 400, generator=seeded(0)), torch.linspace(0, 1, 400)
    waits = [
        count(partial(agglomerative, image.to(device), linkage=linkage), device).waits
        for image in (noise, noise * 0, (x**2).expand(32, 400), x**2 + x[:32, None] ** 2, noise * (noise > 0.9))
    ]
    assert max(waits) <= 2 * waits[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_segments": 0}, "n_segments must be at least 1"),
        ({"n_segments": 3, "distance": 1}, "both"),
        ({"distance": -1}, "distance must be"),
        ({"linkage": "median"}, "linkage must be one of"),
        ({"connectivity": 6}, "connectivity"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        agglomerative(torch.zeros(8, 8), **options)
