"""The rule that settles black and white, and the results that it gives on real kinds of data."""

import pytest
import tifffile
import torch

from gpuseg import features, io, metrics, segment, viz
from gpuseg._core.chunks import Padded
from gpuseg._core.ranges import settle
from tests.samples import scenes, seeded


def limits(image, mask=None):
    return settle(image[(None,) * (4 - image.ndim)], None if mask is None else mask[None])[0].tolist()


def steps(low, high, dtype=torch.float32, channels=1):
    """Five stripes, from `low` to `high`."""
    return torch.linspace(low, high, 5, dtype=torch.float64).repeat_interleave(20).expand(channels, 100, 100).to(dtype)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (steps(0.2, 0.3), [0, 1]),
        (steps(-0.5, 1.25, channels=3), [0, 1]),
        (steps(-1, 1, channels=3), [-1, 1]),
        (steps(-16, 16, channels=4), [0, 1]),
        (steps(-17, 16, channels=4), [-17, 16]),
        (steps(20, 200), [0, 255]),
        (steps(20, 100), [20, 100]),
        (steps(0, 1, torch.int64), [0, 1]),
        (steps(5000, 60000, torch.uint16), [0, 65535]),
        *[(steps(64, 2**bits - 1, torch.uint16), [64, 2**bits - 1]) for bits in (10, 12, 14)],
        (steps(-1000, 3000, torch.int16), [-1000, 3000]),
        (steps(2**31, 2**31 + 4, torch.uint32), [2**31, 2**31 + 4]),
        (steps(1e12, 1e12 + 1, torch.float64), [1e12, 1e12 + 1]),
        (steps(200, 200), [0, 255]),
        (steps(200, 200, torch.uint16), [0, 65535]),
        (steps(-700, -700, torch.int16), [-700, -699]),
        (torch.tensor([[300, 900]]), [300, 900]),
    ],
)
def test_the_rule(image, expected, device):
    assert limits(image.to(device)) == expected


def test_hot_dead_and_saturated_pixels_are_left_out():
    image = steps(500, 3000).clone()
    image[0, ::9, ::9], image[0, 4::9, 4::9], image[0, 50:52, 50:52] = 65535, 0, 65535
    assert limits(image) == [500, 3000]


def test_a_saturated_spot_is_left_out_of_a_noisy_picture():
    image = steps(500, 3000) + 250 * torch.randn(100, 100, generator=seeded(0))
    image[0, 50:53, 50:53] = 65535
    assert 3000 < limits(image)[1] < 4000


def test_masked_pixels_and_padding_values_are_left_out():
    image, inside = steps(-1000, 3000, torch.int16).clone(), torch.arange(100)[:, None].expand(100, 100) >= 30
    assert limits(image.masked_fill(~inside, -9999), inside) == [-1000, 3000]
    assert limits(image.float().masked_fill(~inside, torch.nan), inside) == [-1000, 3000]
    assert limits(image.masked_fill(~inside, -32768)) == [-1000, 3000]
    assert limits(image, torch.zeros_like(inside)) == [0, 255]


@pytest.mark.parametrize("noise", [0, 10])
def test_a_few_small_objects_on_a_ground_set_the_range(noise):
    image = 300 + noise * torch.randn(512, 512, generator=seeded(0))
    image[100:105, 100:105] = image[300:305, 400:405] = 3000
    image[7, 7] = 60000
    black, white = limits(image)
    assert 250 < black <= 300
    assert white == 3000


def test_lone_points_on_a_flat_ground_set_the_range():
    image = torch.full((64, 64), 300)
    image[10, 10] = 3000
    assert limits(image) == [300, 3000]


def test_nothing_is_clipped():
    image = steps(1000, 2000).clone()
    image[0, 5, 5] = 9000
    assert features.stack(image, "channels")[0, 5, 5] == 8


def test_padding_and_neighbours_change_no_range(device):
    images = [
        (scenes(1, 1, *size)[0].short() * gain + 900).to(device) for size, gain in [((90, 100), 3), ((70, 64), 11)]
    ]
    canvas = images[0].new_zeros(2, 1, 90, 100)
    canvas[0], canvas[1, :, :70, :64] = images
    padded = features.stack(Padded(canvas, [(90, 100), (70, 64)]), "channels", mask=canvas[:, 0] > 0)
    listed = features.stack(images, "channels")
    for image, in_list, in_canvas in zip(images, listed, (padded[0], padded[1, :, :70, :64]), strict=True):
        assert in_list.equal(in_canvas)
        assert in_list.equal(features.stack(image, "channels"))


@pytest.mark.parametrize("method", [segment.felzenszwalb, segment.slic, segment.superpixels, segment.mean_shift])
def test_units_do_not_matter(method, device):
    image = scenes(1, 3, 40, 48)[0].to(device)
    assert method(image.float()).equal(method(image))
    scan = method(image.short() * 4 - 1000)
    assert scan.max() > 3
    assert method(image.double() * 2**-10 + 2**36).equal(scan)


@pytest.mark.parametrize("method", [segment.felzenszwalb, segment.kmeans, segment.agglomerative])
def test_cosines_are_measured_from_zero(method):
    image = scenes(1, 3, 20, 24)[0] * 4.0 + 600
    assert method(image, metric="cosine").equal(method(image, metric="cosine", value_range=(0, 1)))


def test_a_pair_of_frames_shares_the_first_range():
    first = scenes(1, 1, 40, 48)[0].short() * 9
    second = first.roll(2, 2)
    second[:, :6, :6] = 30000
    expected = features.optical_flow(first, second, value_range=limits(first))
    assert features.optical_flow(first, second).equal(expected)
    assert features.optical_flow([first], [second])[0].equal(expected)


@pytest.mark.parametrize("bad", [255, "0,1", (1,), (0, 1, 2), (1, 1), (2, 1), (0, torch.inf), (0, None), (0, 1e16)])
def test_bad_ranges_are_refused(bad):
    with pytest.raises((TypeError, ValueError), match="value_range must"):
        segment.felzenszwalb(torch.zeros(4, 4), value_range=bad)


def test_nuclei_in_16_bits_are_found_and_shown(data):
    image = torch.from_numpy(tifffile.imread(data / "microscopy/img2d.tif"))
    labels = segment.felzenszwalb(image)
    assert 100 <= labels.max() + 1 <= 140
    assert labels.equal(segment.felzenszwalb(image.byte()))
    assert viz.mean_colors(image, labels).max() > 150


@pytest.mark.parametrize("name", ["srtm", "elev"])
def test_regions_follow_elevation(name, data):
    image = torch.from_numpy(tifffile.imread(data / f"geo/{name}.tif"))
    mask = image.int() != -32768
    assert segment.felzenszwalb(image, mask=mask).max() >= 3
    followed, grid = (
        metrics.explained_variation(segment.slic(image, mask=mask, value_range=given), image)
        for given in (None, (0, 65535))
    )
    assert 1 - followed < (1 - grid) / 2


def test_supervoxels_follow_a_dim_volume(data):
    volume = torch.from_numpy(tifffile.imread(data / "microscopy/img3d.tif"))[None, None]
    assert metrics.explained_variation(segment.slic(volume, 200), volume) > 0.85  # a grid explains 0.51


def test_a_normalised_photograph_keeps_its_regions(data):
    image = io.read_image(data / "bsds500/images/val/101087.jpg")
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    plain, normalised = (segment.hierarchy(one).cut(level=0.4) for one in (image, (image / 255 - mean) / std))
    assert abs(normalised.max() - plain.max()) <= 8
    assert metrics.covering(normalised, plain) > 0.7


@pytest.mark.parametrize("fill", [-32768, -32767, -9999, -3024, 65535])
@pytest.mark.parametrize("rows", [1, 70])
def test_values_beyond_a_gap_are_left_out(fill, rows):
    image = steps(-900, 1100).clone()
    image[:, :rows] = fill
    assert limits(image) == [-900, 1100]


def test_a_lamp_and_a_constant_channel_are_left_out():
    image = steps(0.1, 0.9, channels=3).clone()
    image[:, 10:20, 10:20] = 200
    assert limits(image) == [0, 1]
    assert limits(torch.cat([steps(0, 4000, channels=3), steps(65535, 65535)])) == [0, 4000]


def test_a_large_bright_subject_is_no_lamp():
    y, x = torch.meshgrid(torch.arange(64), torch.arange(64), indexing="ij")
    image = 100 + x // 4 + 900 * (torch.hypot(y - 30.0, x - 30.0) < 15)
    black, white = settle(image.to(torch.uint16)[None, None], None)[0].tolist()
    assert black == 100 and white > 1000
