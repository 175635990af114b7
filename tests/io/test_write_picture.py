import pytest
import torch

from gpuseg import io

RAMP = torch.arange(0, 256, 5, dtype=torch.uint8).expand(3, 8, -1)


@pytest.mark.parametrize(("name", "tolerance"), [("a.png", 0), ("a.jpg", 3)])
@pytest.mark.parametrize(
    ("picture", "expected"),
    [
        ((RAMP / 255).requires_grad_(), RAMP),
        (RAMP.bfloat16(), RAMP),
        (RAMP[0].double() / 510, (RAMP[:1] / 2).round()),
        (RAMP[:1], RAMP[:1]),
        (RAMP[0] >= 120, 255 * (RAMP[:1] >= 120)),
    ],
    ids=["unit", "8-bit-floats", "dark", "grey", "mask"],
)
def test_floats_masks_and_grey_come_back(picture, expected, name, tolerance, tmp_path, device):
    io.write_picture(tmp_path / name, picture.to(device))
    torch.testing.assert_close(io.read_image(tmp_path / name).float(), expected.float(), atol=tolerance, rtol=0)


def test_a_range_saturates_and_what_is_not_finite_is_black(tmp_path):
    io.write_picture(tmp_path / "a.png", torch.tensor([[-9, 1, 9, torch.nan, torch.inf]]), value_range=(-1, 4))
    assert io.read_image(tmp_path / "a.png").tolist() == [[[0, 102, 255, 0, 0]]]


@pytest.mark.parametrize("shape", [(), (4,), (2, 4, 4), (1, 3, 4, 4), (0, 4)], ids=str)
def test_other_shapes_are_refused(shape, tmp_path):
    with pytest.raises(ValueError, match=r"picture must be \(3, H, W\), \(1, H, W\) or \(H, W\)"):
        io.write_picture(tmp_path / "a.png", torch.zeros(shape))
