import math

import pytest
import torch
from torch.nn.functional import interpolate
from torch.testing import assert_close

from gpuseg import segment
from gpuseg.features import stack
from gpuseg.ops.elementary import root, sine
from tests.samples import masks, same_partition, scenes, seeded

COLOR = ("rgb", "lab", "hsv", "gray")
FILTERS = ("gradient", "texture")


def color_cube():
    """(3, 52, 2704) uint8, with every fifth level of each channel."""
    return torch.cartesian_prod(*[torch.arange(0, 256, 5, dtype=torch.uint8)] * 3).T.reshape(3, 52, -1)


def test_roots_and_sines(device):
    values = torch.logspace(-30, 37, 100_001, device=device)
    for degree in (3, 5):
        assert_close(root(values, degree).double(), values.double() ** (1 / degree), rtol=1.5e-7, atol=0)
    turns = torch.linspace(-1, 1.5, 100_001, device=device)
    assert_close(sine(turns).double(), (turns.double() * math.tau).sin(), rtol=0, atol=5e-7)


def test_colors_by_hand(device):
    black_white_red_cyan = torch.tensor([[0, 1, 1, 0], [0, 1, 0, 1], [0, 1, 0, 1]], device=device).bool()[:, None]
    lab, hsv = (stack(black_white_red_cyan, name)[:, 0].T.cpu() for name in ("lab", "hsv"))
    assert lab[0].tolist() == [0, 0, 0]
    assert_close(lab[1:3], torch.tensor([[1, 0, 0], [0.5324, 0.8009, 0.6720]]), rtol=0, atol=1e-4)
    assert_close(hsv, torch.tensor([[0.0, 0, 0], [0, 0, 1], [1, 0, 1], [-1, 0, 1]]))


@pytest.mark.parametrize("scale", [None, 1 / 255, 1.0], ids=["uint8", "float", "raw"])
def test_colors_equal_scikit_image(scale, device):
    color = pytest.importorskip("skimage.color")
    image = color_cube() if scale is None else color_cube() * scale
    array = (image.double() / (255 if scale is None else 1)).numpy()
    lab, hsv, gray = (
        torch.from_numpy(convert(array, channel_axis=0)) for convert in (color.rgb2lab, color.rgb2hsv, color.rgb2gray)
    )
    given = (0, 1) if scale == 1 else None  # so that values far past white are compared too
    angle, chroma = hsv[0] * math.tau, hsv[1] * hsv[2]
    cone = torch.stack([chroma * angle.cos(), chroma * angle.sin(), hsv[2]])
    # scikit-image's white is not quite its matrix's, which tints its greys by 5e-5.
    for name, expected, error in [("lab", lab / 100, 1e-4), ("hsv", cone, 2e-6), ("grey", gray[None], 2e-7)]:
        assert_close(
            stack(image.to(device), name, value_range=given).cpu().double(), expected, rtol=0, atol=error * array.max()
        )


def test_hue_has_no_seam(device):
    reds = torch.tensor([[255, 255], [1, 0], [0, 1]], dtype=torch.uint8, device=device)[:, None]
    assert stack(reds, "hsv").diff().norm() < 0.01


def test_every_dtype_gives_the_same_bits(device):
    image = scenes(1, 3, 30, 40)[0]
    expected = stack(image.to(device), COLOR + FILTERS)
    for other in (image / 255, image.double() / 255, (image.int() * 257).to(torch.uint16)):
        assert stack(other.to(device), COLOR + FILTERS).equal(expected)


def test_a_color_has_the_same_bits_wherever_it_falls(device):
    image = torch.rand(3, 1, 1001, generator=seeded(0)).to(device)
    whole = stack(image, COLOR)
    assert torch.cat([stack(part, COLOR) for part in image.split(7, dim=2)], dim=2).equal(whole)


def test_grey_equals_grey_stored_as_rgb(device):
    grey = scenes(2, 1, 20, 24).to(device)
    assert stack(grey, COLOR + FILTERS).equal(stack(grey.expand(-1, 3, -1, -1), COLOR + FILTERS))
    assert not stack(grey, "lab")[:, 1:].any()


def test_extreme_floats_stay_finite(device):
    image = torch.cartesian_prod(*[torch.tensor([-1e15, -1, 0, 1e-44, 1, 1e15])] * 3).T.reshape(3, 6, 36).to(device)
    assert stack(image, COLOR + FILTERS).isfinite().all()


@pytest.mark.parametrize("bands", [2, 4, 7])
def test_many_bands(bands, device):
    image = scenes(1, bands, 9, 10)[0].to(device)
    assert_close(stack(image, ("channels", "gray")), torch.cat([image / 255, (image / 255).mean(0, keepdim=True)]))
    for name in ("rgb", "lab", "hsv"):
        with pytest.raises(ValueError, match=f"'{name}' needs RGB or grey images, got {bands} channels"):
            stack(image, name)


def test_positions(device):
    assert stack(torch.ones(2, 4, device=device), "xy").tolist() == [[[0, 0.25, 0.5, 0.75]] * 2, [[0] * 4, [0.25] * 4]]
    volume = stack(torch.ones(1, 1, 2, 3, 5, device=device), "xy", spacing=(4, 1, 1))
    assert volume[0, :, 1, 2, 4].tolist() == [4 / 8, 2 / 8, 4 / 8]


def test_gradient_by_hand(device):
    step = torch.tensor([0.0, 0, 1, 1], device=device).expand(3, 4)
    assert stack(step, "gradient")[:, 1].tolist() == [[0, 1, 1, 0], [0, 0, 0, 0], [0, 1, 1, 0]]
    assert stack(1 - step.T, "gradient", spacing=(2, 1))[:, 1, 0].tolist() == [0, -0.5, 0.5]


@pytest.mark.parametrize("size", [(17, 23), (1, 9), (5, 8, 9)])
def test_gradient_equals_scikit_image(size, device):
    sobel = pytest.importorskip("skimage.filters").sobel
    image = torch.rand(size, generator=seeded(0))
    slopes = torch.stack([torch.from_numpy(sobel(image.numpy(), axis=axis)) for axis in reversed(range(len(size)))])
    expected = torch.cat([slopes, slopes.norm(dim=0, keepdim=True)])
    assert_close(stack(image[None, None].to(device), "gradient")[0].cpu(), expected)


def test_texture_of_stripes_by_hand(device):
    stripes = (torch.arange(64, device=device) % 2).float().expand(64, 64)
    assert stack(stripes, "texture")[:, 32, 32].tolist() == [1, 1, 0, 1, 0.5] + [0] * 10
    assert stack(stripes, "texture")[:4].amin((1, 2)).tolist()[:3:2] == [1, 0]  # it does not fade at the border
    assert not stack(torch.full((9, 9), 0.3, device=device), "texture").any()


def test_texture_equals_scipy_filters(device):
    ndimage = pytest.importorskip("scipy.ndimage")

    def blurred(values, gap):
        taps = torch.tensor([0.25, *[0] * (gap - 1), 0.5, *[0] * (gap - 1), 0.25]).numpy()
        return torch.from_numpy(ndimage.correlate(values.numpy(), taps[:, None] * taps))

    image = level = torch.rand(50, 60, generator=seeded(0))
    responses = []
    for gap in (1, 2, 4):
        for dy, dx in [(0, gap), (gap, gap), (gap, 0), (gap, -gap)]:
            responses.append(sum((level.roll((s * dy, s * dx), (0, 1)) - level).abs() for s in (1, -1)) / 2)
        responses.append((level - (level := blurred(level, gap))).abs())
    expected = torch.stack([blurred(blurred(blurred(response, 1), 2), 4) for response in responses])
    assert_close(stack(image.to(device), "texture")[:, 14:-14, 14:-14].cpu(), expected[:, 14:-14, 14:-14])


def test_felzenszwalb_with_its_defaults_separates_colors_and_textures(device):
    y, x = torch.meshgrid(torch.arange(96, device=device), torch.arange(128, device=device), indexing="ij")
    noise = 0.02 * torch.rand(3, 96, 128, generator=seeded(0)).to(device)
    colors = torch.stack([x < 64, x >= 64, x < 0]) * 0.3 + 0.3 + noise
    weave = torch.where(x < 64, x // 2 % 2, y // 2 % 2) * 0.3 + noise
    sharp = (x - 63.5).abs() > 3  # outside Felzenszwalb's own blur
    pure = ((x % 64 - 31.5).abs() < 32 - 14) & ((y - 47.5).abs() < 48 - 14)  # the texture filters reach 14 pixels
    for image, features, judged in [(colors, ("lab", "xy"), sharp), (colors, "hsv", sharp), (weave, "texture", pure)]:
        labels = segment.felzenszwalb(stack(image, features))
        assert same_partition(labels[judged], (x < 64)[judged])


@pytest.mark.parametrize("size", [(21, 26), (6, 11, 12)])
def test_masks(size, device):
    images, mask = (scenes(2, 3, *size) / 255).to(device), masks(2, *size).to(device)
    coarse = torch.rand(2, 2, *[4] * len(size), generator=seeded(0)).to(device)

    def stacked(images, mask):
        return stack(images, (*COLOR, *FILTERS, "xy", images[:, :2], coarse), mask=mask)

    result = stacked(images, mask)
    assert stacked(images.where(mask[:, None], torch.nan), mask).equal(result)
    assert not result.movedim(1, -1)[~mask].any()
    assert stacked(images, torch.ones_like(mask)).equal(stacked(images, None))

    box = torch.zeros_like(mask)
    box[..., 2:9, 3:10] = True
    assert stack(images, FILTERS, mask=box)[..., 2:9, 3:10].equal(stack(images[..., 2:9, 3:10], FILTERS))


def test_cells_of_a_coarse_map_outside_the_mask_influence_nothing(device):
    mask = (torch.arange(16, device=device) < 7).expand(8, 16)
    cells = torch.tensor([[3, 3, torch.nan, torch.inf]], device=device)
    assert_close(stack(torch.ones(8, 16, device=device), cells, mask=mask)[0], 3.0 * mask)


@pytest.mark.parametrize("size", [(1, 1), (7, 4), (20, 30), (45, 100), (9, 77)])
def test_a_map_is_resized_as_by_interpolate(size, device):
    deep = torch.randn(2, 6, *size, generator=seeded(0))
    expected = 2 * interpolate(deep.double(), (20, 30), mode="bilinear", antialias=True).float()
    assert_close(stack(torch.ones(2, 1, 20, 30, device=device), [deep.to(device)], [2]).cpu(), expected)


def test_a_list_of_volumes_with_a_map_each(device):
    volumes = [scenes(1, 1, *size).to(device) for size in [(5, 8, 9), (6, 7, 9)]]
    maps = [torch.rand(1, 2, side, side, side, generator=seeded(0)).to(device) for side in (2, 3)]
    names = ("lab", "xy", *FILTERS)
    for result, volume, deep in zip(stack(volumes, (*names, maps)), volumes, maps, strict=True):
        assert result.shape == (1, 3 + 3 + 4 + 12 + 2, *volume.shape[2:])
        assert result.equal(stack(volume, (*names, deep)))
        assert_close(result[:, -2:], interpolate(deep, volume.shape[2:], mode="trilinear"))


def test_weights_defaults_and_the_smallest_inputs(device):
    image = scenes(1, 3, 8, 9)[0].to(device)
    expected = torch.cat([2 * stack(image, "lab"), 0.5 * stack(image, "xy")])
    assert stack(image, weights=torch.tensor([2, 0.5])).equal(expected)
    assert stack(torch.ones(1, 1, device=device), ("gray", "xy", *FILTERS)).flatten().tolist() == [1] + [0] * 20
    assert stack([], ("lab", [])) == []


IMAGE = torch.ones(3, 8, 9)


@pytest.mark.parametrize(
    ("images", "features", "weights", "message"),
    [
        (IMAGE, ("lab", "luv"), None, r"features\[1\] must be one of 'rgb'"),
        (IMAGE, (), None, "must not be empty"),
        (IMAGE, {"lab": 1}, None, "must be a tuple or list"),
        (IMAGE, ("lab", "xy"), (1, 1, 1, 1, 1), "weights must be a sequence of 2"),
        (IMAGE, "lab", (-1,), "weights must be at least 0"),
        (IMAGE, torch.ones(8, 9, 16), None, "looks channels-last"),
        (IMAGE, torch.ones(2, 4, 8, 9), None, r"must be \(channels, h, w\)"),
        (IMAGE[None], torch.ones(2, 4, 8, 9), None, r"must be \(1, channels, h, w\)"),
        (IMAGE, torch.ones(8, 9).cfloat(), None, r"features\[0\] must hold real numbers"),
        (IMAGE, ("xy", torch.full((2, 2), torch.nan)), None, r"features\[1\] must be finite"),
        ([IMAGE], IMAGE, None, "a list, as images is"),
        ([IMAGE], [[IMAGE, IMAGE]], None, "must have 1 items"),
        ([IMAGE, IMAGE], [[IMAGE, IMAGE[:2]]], None, "the same number of channels"),
    ],
)
def test_refusals(images, features, weights, message):
    with pytest.raises((ValueError, TypeError), match=message):
        stack(images, features, weights)
