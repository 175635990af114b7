"""Whatever judges or draws pictures follows the value range, and what measures values does not."""

import inspect

import pytest
import torch

from gpuseg import features, graph, metrics, regions, segment, sift, video, viz
from tests.contracts.test_contracts import CASES, baseline
from tests.samples import label_maps, scenes
from tests.support.counters import count


def takes_range(function):
    return "value_range" in inspect.signature(function).parameters


PICTURES = {"images", "next_images", "images_a", "images_b", "frames"}
EIGHT_BIT = {
    case.function: case
    for case in reversed(CASES)
    if takes_range(case.function)
    and all(tensor.dtype == torch.uint8 for name, tensor in case.tensors.items() if name in PICTURES)
}


def test_all_that_take_pictures_take_a_range():
    packages = features, graph, segment, sift, video, viz
    functions = [getattr(package, name) for package in packages for name in package.__all__]
    judges = [one for one in functions if PICTURES & set(inspect.signature(one).parameters)]
    assert len(judges) > 20
    assert all(map(takes_range, [*judges, video.MixtureBackground, video.RunningAverage, video.ShotDetector]))


@pytest.mark.parametrize("case", EIGHT_BIT.values(), ids=str)
def test_a_given_range_undoes_a_change_of_units(case, device):
    tensors = {name: one.short() * 16 - 1000 if name in PICTURES else one for name, one in case.on(device).items()}
    moved = type(case)(case.function, tensors, case.options | {"value_range": (-1000, 3080)})
    case.assert_same(moved.run(tensors), baseline(case, device))


@pytest.mark.parametrize("method", [segment.felzenszwalb, segment.slic, features.stack])
def test_a_range_adds_no_wait(method, device):
    images = scenes(2, 3, 20, 24).to(device)

    def waits(values):
        method(values)  # constants are made once
        return count(lambda: method(values), device).waits

    assert waits(images.short()) == waits(images)
    assert waits(images.float()) == waits(images / 255)


@pytest.mark.parametrize(
    "method", [segment.felzenszwalb, segment.slic, segment.superpixels, segment.mean_shift, segment.agglomerative]
)
def test_defaults_do_not_depend_on_the_unit_of_spacing(method, device):
    volume = scenes(1, 1, 5, 16, 18).to(device)
    expected = method(volume, spacing=(4, 1, 1))
    assert expected.max() > 1
    for unit in (0.0515, 1e-6, 700):
        assert method(volume, spacing=(4 * unit, unit, unit)).equal(expected)


def test_a_given_sigma_is_in_the_units_of_spacing():
    image = scenes(1, 1, 16, 18)[0]
    assert graph.from_pixels(image, 1, spacing=(0.5, 0.5)).weights.equal(graph.from_pixels(image, 2).weights)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int32, torch.uint32, torch.int64])
def test_measurements_take_integers_as_they_are(dtype, device):
    values, labels = (scenes(2, 3, 12, 14) // 4).to(device), label_maps(2, 12, 14).to(device)
    for measure in (
        lambda x: regions.pool(x, labels),
        lambda x: regions.pool(x, labels, "max"),
        lambda x: regions.adjacency(labels, x).packed()[2],
        lambda x: regions.histograms(x, labels, "texture"),
        lambda x: metrics.explained_variation(labels, x),
    ):
        torch.testing.assert_close(measure(values.to(dtype)), measure(values.float()))
    assert regions.pool(values.to(dtype), labels, "max").max() == values[(labels >= 0)[:, None].expand_as(values)].max()
    assert features.stack(values, [values.to(dtype)]).equal(values.float())
