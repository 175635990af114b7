from collections import Counter

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from gpuseg import regions
from tests.samples import label_maps, masks, same_partition, scenes, seeded


def most_common(values):
    """The smallest of the most common values, and -1 only if it wins outright."""
    return min(Counter(values).items(), key=lambda item: (-item[1], item[0] == -1, item[0]))[0]


def resized_by_vote(labels, new, left_out=None):
    """Resize a batch by counting votes on the grid that both sizes divide."""
    fine, old, result = labels, labels.shape[1:], labels.new_empty(len(labels), *new)
    for axis, length in enumerate(new, start=1):
        fine = fine.repeat_interleave(length, axis)
    for item, *cell in np.ndindex(result.shape):
        block = fine[item][tuple(slice(at * length, (at + 1) * length) for at, length in zip(cell, old, strict=True))]
        result[(item, *cell)] = most_common([vote for vote in block.flatten().tolist() if vote != left_out] or [-1])
    return result


@pytest.mark.parametrize("factor", [1, 2**50, -7])
def test_relabel_numbers_in_raster_order(factor, device):
    labels = label_maps(3, 14, 15)
    labels = torch.where(labels < 0, -1, labels * factor)
    for found, one in zip(regions.relabel(labels.to(device)), labels, strict=True):
        order = list(dict.fromkeys([-1, *one.flatten().tolist()]))
        assert found.flatten().tolist() == [order.index(label) - 1 for label in one.flatten().tolist()]


@pytest.mark.parametrize(("size", "connectivity"), [((12, 13), None), ((12, 13), 8), ((4, 5, 6), 6), ((4, 5, 6), 26)])
def test_connected_components_equal_scikit_image(size, connectivity, device):
    measure = pytest.importorskip("skimage.measure")
    labels = torch.randint(-1, 4, (1, *size), generator=seeded(0))
    expected = measure.label(labels[0].numpy(), background=-1, connectivity=len(size) if connectivity in (8, 26) else 1)
    assert (
        regions.connected_components(labels.to(device), connectivity=connectivity)[0].tolist()
        == (expected - 1).tolist()
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(((12, 8), new) for new in [(3, 4), (5, 3), (1, 1), (12, 8), (24, 16), (17, 9), (5, 11)]),
        ((1, 1), (3, 2)),
        ((5, 4, 6), (2, 5, 4)),
    ],
)
def test_resize_equals_a_vote_on_the_common_grid(old, new, device):
    labels = torch.randint(-2, 3, (2, *old), generator=seeded(1))
    assert regions.resize(labels.to(device), new).cpu().equal(resized_by_vote(labels, new))


def test_resized_labels_keep_their_rows():
    labels = torch.arange(300).view(15, 20).repeat_interleave(2, 0)
    small = regions.resize(labels, (3, 4))
    assert regions.properties(small).valid.nonzero()[:, 0].equal(small.unique())


@pytest.mark.parametrize("seed", range(8))
def test_merge_small_equals_taking_the_borders_in_turn(seed, device):
    min_size, size = 2 + 3 * seed, (4, 5, 6) if seed % 4 == 3 else (11, 13)
    labels = torch.randint(3, (1, *size), generator=seeded(seed)).masked_fill(~masks(1, *size, seed=seed), -1)
    labels = regions.connected_components(labels)
    images = torch.rand(1, 2, *size, generator=seeded(seed)) if seed % 2 else None
    graph = regions.adjacency(labels).packed()
    weights = -graph.length
    if images is not None:
        weights = regions.pool(images, labels)[0][graph.edge_index].diff(dim=0)[0].norm(dim=1)
    expected = labels.clone()
    for u, v in graph.edge_index.T[weights.argsort(stable=True)].tolist():
        a, b = (expected == expected[labels == end][0] for end in (u, v))
        if min(a.sum(), b.sum()) < min_size:
            expected[a] = expected[b][0]

    found = regions.merge_small(labels.to(device), min_size, None if images is None else images.to(device)).cpu()
    assert found.equal(regions.relabel(expected))
    parts = regions.connected_components(labels.clamp(max=0))
    for small in (regions.properties(found).area[0] < min_size).nonzero()[:, 0]:
        assert (found == small).equal(parts == parts[found == small][0])


def test_merge_small_at_the_extremes():
    labels = label_maps(2, 12, 12).clamp(min=0)
    assert regions.merge_small(labels, 0).equal(regions.relabel(labels))
    assert not regions.merge_small(labels, 10**12).any()
    pixels = torch.arange(12).view(3, 4)
    assert regions.merge_small(pixels, 1).equal(pixels)


def test_merge_small_reaches_across_a_corner_only_with_8_neighbours():
    labels = torch.tensor([[0, 0, -1], [-1, -1, 1]])
    assert regions.merge_small(labels, 2).equal(labels)
    assert regions.merge_small(labels, 2, connectivity=8).equal(labels.clamp(max=0))


@pytest.mark.parametrize(("coarse", "size"), [((4, 5), (12, 15)), ((30, 7), (12, 15)), ((2, 3, 3), (5, 6, 7))])
def test_snap_gives_each_region_its_most_common_class(coarse, size, device):
    labels = label_maps(2, *size)
    classes = torch.tensor([-1, -5, 0, 2**60])[torch.randint(4, (2, *coarse), generator=seeded(0))]
    fine, expected = resized_by_vote(classes, size, left_out=-1), torch.full_like(labels, -1)
    for item in range(2):
        for label in set(labels[item].unique().tolist()) - {-1}:
            votes = [vote for vote in fine[item][labels[item] == label].tolist() if vote != -1]
            expected[item][labels[item] == label] = most_common(votes or [-1])
    assert regions.snap(classes.to(device), labels.to(device)).cpu().equal(expected)


def test_snap_of_a_class_without_votes_and_of_a_tied_mask():
    labels = torch.tensor([[0, 0, 1, 1, -1]])
    assert regions.snap(torch.tensor([[-1, -1, -1, 4, 4]]), labels).tolist() == [[-1, -1, 4, 4, -1]]
    assert regions.snap(torch.tensor([[1, 0, 1, 1, 1]]).bool(), labels).tolist() == [[False, False, True, True, False]]


def test_snap_averages_interpolated_scores(device):
    labels, scores = label_maps(2, 20, 24).to(device), scenes(2, 3, 5, 7).to(device).half() - 100
    expected = regions.paint(regions.pool(interpolate(scores.float(), (20, 24), mode="bilinear"), labels), labels)
    torch.testing.assert_close(regions.snap(scores, labels), expected, atol=1e-4, rtol=0)
    assert regions.snap(scores[:, 1], labels).equal(regions.snap(scores, labels)[:, 1])


def test_snap_recovers_a_disc_from_a_coarse_mask():
    y, x = torch.meshgrid(torch.arange(64), torch.arange(64), indexing="ij")
    disc = (x - 30) ** 2 + (y - 33) ** 2 < 400
    coarse = regions.resize(disc, (8, 8)).bool()
    assert not same_partition(regions.resize(coarse, (64, 64)), disc)
    assert regions.snap(coarse, disc * 4 + x // 32 * 2 + y // 32).equal(disc)


LABELS = torch.arange(6).repeat(5, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: regions.resize(LABELS, 3), r"size must be 2 integers, for \(H, W\)"),
        (lambda: regions.resize(LABELS, (0, 3)), "size must be at least 1"),
        (lambda: regions.resize(LABELS, (10**5, 10**5)), "past the limit"),
        (lambda: regions.merge_small(LABELS, -1), "min_size must be at least 0"),
        (lambda: regions.connected_components(LABELS, connectivity=2), "connectivity of images must be one of"),
        (lambda: regions.snap(LABELS[None], LABELS), r"prediction must be \(h, w\), or floats of \(K, h, w\)"),
        (lambda: regions.snap(LABELS / 0, LABELS), "prediction must be finite"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_snap_gives_no_vote_to_unknown_pixels_of_a_finer_prediction():
    finer = torch.tensor([[-1, -1, 3, -1, -1, -1, 5, 4, 4]])
    assert regions.snap(finer, torch.tensor([[0, 1, 2]])).tolist() == [[3, -1, 4]]
