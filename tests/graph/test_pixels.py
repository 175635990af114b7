import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from gpuseg import graph
from tests import sequential
from tests.samples import masks, scenes


def test_edge_order_by_hand():
    image = torch.tensor([[0, 1], [4, 9]], dtype=torch.uint8)
    edge_index, weights, nodes = graph.from_pixels(image, sigma=0)
    assert edge_index.T.tolist() == [[0, 1], [2, 3], [0, 2], [1, 3], [0, 3], [1, 2]]
    assert (weights.tolist(), nodes) == ([1, 5, 4, 8, 9, 3], 4)


@pytest.mark.parametrize(
    ("size", "connectivity"),
    [
        ((7, 9), 4),
        ((7, 9), 8),
        ((1, 6), 8),
        ((4, 1), 8),
        ((3, 2), 8),
        ((1, 1), 8),
        ((4, 5, 6), 6),
        ((4, 5, 6), 26),
        ((1, 3, 3), 26),
        ((3, 1, 2), 26),
        ((2, 2, 2), 26),
    ],
)
@pytest.mark.parametrize("sigma", [0, 0.8, 3])
@pytest.mark.parametrize("masked", [False, True])
def test_equals_a_plain_loop_over_scipys_blur(size, connectivity, sigma, masked, device):
    image = scenes(1, 3, *size)
    mask = masks(1, *size) if masked else torch.ones(1, *size, dtype=torch.bool)
    blur = [0, *[sigma] * len(size)]
    coverage = gaussian_filter(mask.double().numpy(), blur)
    pixels = gaussian_filter((image[0] * mask).double().numpy(), blur) / np.maximum(coverage, 1e-30)
    expected = sequential.pixel_graph(pixels, connectivity, mask[0].numpy())

    mask = mask.to(device) if masked else None
    actual = graph.from_pixels(image.to(device), sigma, connectivity=connectivity, mask=mask)
    assert actual.edge_index.cpu().equal(expected[0])
    torch.testing.assert_close(actual.weights.cpu(), expected[1], rtol=0, atol=2e-4)
    assert actual.num_nodes == expected[2]


def test_spacing_scales_the_blur_of_each_axis():
    volume = scenes(1, 1, 5, 8, 9)
    pixels = gaussian_filter(volume[0].double().numpy(), [0, 0.5, 2, 4])
    weights = graph.from_pixels(volume, 2, spacing=(4, 1, 0.5)).weights
    torch.testing.assert_close(weights, sequential.pixel_graph(pixels, 26)[1], rtol=0, atol=2e-4)


@pytest.mark.parametrize("channels", [1, 16, 17, 50])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_weights_are_255_times_the_distance(channels, metric):
    image = scenes(1, channels, 6, 7)[0] / 255 - 0.3
    (u, v), weights, _ = graph.from_pixels(image, sigma=0, metric=metric)
    a, b = image.double().flatten(1)[:, u], image.double().flatten(1)[:, v]
    distance = (a - b).norm(dim=0) if metric == "euclidean" else 1 - torch.cosine_similarity(a, b, dim=0)
    torch.testing.assert_close(weights.double(), 255 * distance, rtol=1e-5, atol=1e-4)


def test_cosine_of_zero_and_tiny_vectors():
    image = torch.tensor([[0, 0, 1e-30, 5, 0], [0, 0, 0, 0, 1]])[:, None]
    assert graph.from_pixels(image, sigma=0, metric="cosine").weights.tolist() == [0, 255, 0, 255]


def test_a_batch_is_one_graph_and_a_list_is_a_list():
    images = scenes(2, 3, 5, 6)
    first, second = graph.from_pixels(list(images))
    edge_index, weights, nodes = graph.from_pixels(images)
    in_second = edge_index[0] >= 30
    assert nodes == 60
    assert edge_index[:, ~in_second].equal(first.edge_index)
    assert edge_index[:, in_second].equal(second.edge_index + 30)
    assert weights[in_second].equal(second.weights)
    assert graph.from_pixels(images[:0]).edge_index.shape == (2, 0)
