import math

import numpy as np
import pytest
import torch

from gpuseg import features, regions
from tests.samples import label_maps, scenes, seeded

images_and_volumes = pytest.mark.parametrize("size", [(13, 17), (5, 6, 7)])


@images_and_volumes
def test_properties_equal_regionprops(size, device):
    measure = pytest.importorskip("skimage.measure")
    labels, dims = label_maps(3, *size), len(size)
    found = regions.properties(labels.to(device))
    for item, one in enumerate(labels):
        expected = measure.regionprops(one.numpy() + 1)
        assert found.valid[item].nonzero()[:, 0].tolist() == [region.label - 1 for region in expected]
        for region in expected:
            area, centroid, box, _, label = (field[item, region.label - 1].tolist() for field in found)
            assert (area, label) == (region.area, region.label - 1)
            assert centroid == pytest.approx(region.centroid[::-1])
            assert box == [*region.bbox[:dims][::-1], *region.bbox[dims:][::-1]]
    assert not any(field[~found.valid].any() for field in found[:3])
    assert (found.label[~found.valid] == -1).all()


def test_the_centroid_of_a_long_region_is_exact():
    found = regions.properties(torch.zeros(1, 3_000_001, dtype=torch.uint8))
    assert (found.centroid.tolist(), found.box.tolist()) == ([[1_500_000, 0]], [[0, 0, 3_000_001, 1]])


@images_and_volumes
@pytest.mark.parametrize("full", [False, True])
def test_edges_are_those_of_a_region_adjacency_graph(size, full, device):
    graph = pytest.importorskip("skimage.graph")
    labels = torch.randint(-1, 150, (1, *size), generator=seeded(0))
    connectivity = 3 ** len(size) - 1 if full else None
    edges = graph.RAG(labels[0].numpy(), connectivity=len(size) if full else 1).edges
    expected = sorted([int(a), int(b)] for edge in edges for a, b in (edge, edge[::-1]) if min(edge) >= 0)
    assert regions.adjacency(labels.to(device), connectivity=connectivity).edge_index[0].T.tolist() == expected


@pytest.mark.parametrize(("strength", "channels"), [("contrast", 3), ("mean", 1)])
def test_length_and_strength_equal_a_loop(strength, channels, device):
    labels = label_maps(1, 9, 11)[0]
    image = (scenes(1, channels, 9, 11)[0] / 255).masked_fill(labels < 0, torch.nan)
    pairs = {}
    for y, x in np.ndindex(9, 11):
        for row, column in ((y, x + 1), (y + 1, x), (y, x - 1), (y - 1, x)):
            if 0 <= row < 9 and 0 <= column < 11 and -1 != labels[y, x] != labels[row, column] != -1:
                p, q = image[:, y, x], image[:, row, column]
                each = (p - q).norm() if strength == "contrast" else (p + q) / 2
                pairs.setdefault((int(labels[y, x]), int(labels[row, column])), []).append(each.item())
    found = regions.adjacency(labels.to(device), image.to(device), strength=strength)
    assert list(map(tuple, found.edge_index.T.tolist())) == sorted(pairs)
    assert found.length.tolist() == [len(pairs[pair]) for pair in sorted(pairs)]
    assert found.strength.tolist() == pytest.approx([np.mean(pairs[pair]) for pair in sorted(pairs)])


def test_a_batch_is_padded_and_packs_into_one_graph(device):
    labels = torch.tensor([[[0, 1, 2]], [[-1, -1, -1]], [[0, -1, 1]], [[0, 0, 1]]], device=device)
    found = regions.adjacency(labels, labels / 2)
    assert found.edge_index[3].tolist() == [[0, 1, -1, -1], [1, 0, -1, -1]]
    assert (found.valid.sum(1).tolist(), found.counts.tolist()) == ([4, 0, 0, 2], [3, 0, 2, 2])
    packed = found.packed()
    assert packed.edge_index.tolist() == [[0, 1, 1, 2, 5, 6], [1, 0, 2, 1, 6, 5]]
    assert (packed.batch.tolist(), packed.strength.tolist()) == ([0, 0, 0, 2, 2, 3, 3], [0.5] * 6)
    assert regions.adjacency(labels, num_regions=4).packed().edge_index[:, -1].tolist() == [13, 12]
    assert regions.adjacency(labels[0]).packed().edge_index.equal(found.edge_index[0])


@pytest.mark.parametrize("label", [-1, 0])
@pytest.mark.parametrize("size", [(1, 1), (3, 4)])
def test_maps_without_borders(label, size):
    labels, image = torch.full(size, label), torch.ones(size)
    assert regions.adjacency(labels, image).edge_index.shape == (2, 0)
    assert regions.properties(labels).area.tolist() == [labels.numel()] * (label + 1)
    assert regions.histograms(image, labels, "gradient").equal(torch.zeros(label + 1, 1, 8))
    assert regions.merge_small(labels, 50, image).equal(labels)
    assert regions.snap(image.long(), labels).equal(2 * labels + 1)


@images_and_volumes
@pytest.mark.parametrize("bins", [16, 25, 51, 85, 255, 256])
def test_colour_histograms_equal_numpy(size, bins, device):
    labels = label_maps(1, *size)
    images = torch.randint(256, (1, 2, *size), dtype=torch.uint8, generator=seeded(0))
    found = regions.histograms(images.to(device), labels.to(device), bins=bins, normalize=False)[0]
    for label, row in enumerate(found.tolist()):
        inside = images[0][:, labels[0] == label].numpy().astype(int)
        assert row == [np.bincount(np.minimum(c * bins // 255, bins - 1), minlength=bins).tolist() for c in inside]


def test_values_out_of_range_fall_in_the_end_bins():
    found = regions.histograms(torch.tensor([[-3, 0.1, 0.6, 1e12]]), torch.zeros(1, 4, dtype=torch.int64), bins=4)
    assert found.tolist() == [[[0.5, 0, 0.25, 0.25]]]


def test_integer_histograms_leave_out_masked_pixels_and_values():
    classes, labels = torch.tensor([[2, -1, 2, 0, 99]]), torch.tensor([[0, 0, 0, 2, -1]])
    counts = regions.histograms(classes, labels, "integer", bins=3, normalize=False)
    assert counts.tolist() == [[[0, 0, 2]], [[0, 0, 0]], [[1, 0, 0]]]


@pytest.mark.parametrize("step", range(8))
def test_a_ramp_fills_the_bin_of_its_direction(step):
    y, x = torch.meshgrid(torch.arange(20.0), torch.arange(20.0), indexing="ij")
    ramp = (x * math.cos(step * math.tau / 8) + y * math.sin(step * math.tau / 8)) / 100
    labels = torch.nn.functional.pad(torch.ones(16, 16, dtype=torch.int64), (2, 2, 2, 2))
    found = regions.histograms(ramp, labels, "gradient", normalize=False)[1, 0]
    torch.testing.assert_close(found, torch.eye(8)[step] * 256 * 0.02)


def test_texture_histograms_bin_the_filter_bank():
    image, labels = scenes(1, 3, 20, 24)[0], label_maps(1, 20, 24)[0].clamp(min=0) % 2
    responses = features.stack(image, ("texture",), weights=None)
    edges = [0, *np.geomspace(1 / 512, 1 / 4, 9)[1:-1], np.inf]
    expected = [[np.histogram(c[labels == label], edges)[0].tolist() for c in responses] for label in range(2)]
    assert regions.histograms(image, labels, "texture", normalize=False).tolist() == expected


@pytest.mark.parametrize("kind", ["color", "texture", "gradient"])
@images_and_volumes
def test_masked_pixels_change_no_histogram(kind, size):
    images, labels = scenes(2, 3, *size) / 255, label_maps(2, *size)
    found = regions.histograms(images.masked_fill(labels[:, None] < 0, torch.nan), labels, kind)
    assert found.equal(regions.histograms(images, labels, kind))
    torch.testing.assert_close(found.sum(3).mean(2), regions.properties(labels).valid.float())


LABELS = torch.arange(6).repeat(5, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: regions.histograms(LABELS, LABELS, "integer"), "bins must be given"),
        (lambda: regions.histograms(LABELS, LABELS, "integer", bins=5), "from -1 to 4 with bins=5, got 5"),
        (lambda: regions.histograms(LABELS / 5, LABELS, "integer", bins=5), "values must hold integers"),
        (lambda: regions.histograms(LABELS / 0, LABELS), "values must be finite"),
        (lambda: regions.adjacency(LABELS, connectivity=6), "connectivity of images must be one of"),
        (lambda: regions.adjacency(LABELS, torch.ones(3, 5, 6), strength="mean"), "one channel"),
        (lambda: regions.adjacency([LABELS], [torch.ones(3, 5, 7)]), r"images\[0\] must have shape"),
        (lambda: regions.properties([LABELS, LABELS[None, None]]), "separate calls"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
