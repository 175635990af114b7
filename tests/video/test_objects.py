import pytest
import torch

from gpuseg import video


def test_two_objects_worked_by_hand(device):
    mask = torch.tensor([[0, 0, 0, 1], [1, 0, 0, 1], [0, 1, 0, 1]], dtype=torch.bool, device=device)
    found = video.moving_objects(mask)
    assert found.labels.tolist() == [[-1, -1, -1, 0], [1, -1, -1, 0], [-1, 1, -1, 0]]
    assert found.box.tolist() == [[3, 0, 4, 3], [0, 1, 2, 3]]
    assert found.area.tolist() == [3, 2]
    assert found.centroid.tolist() == [[3, 1], [0.5, 1.5]]
    assert video.moving_objects(mask, connectivity=4).area.tolist() == [3, 1, 1]
    assert video.moving_objects(mask, min_size=3).labels.tolist() == [[-1, -1, -1, 0]] * 3


@pytest.mark.parametrize("min_size", [1, 4])
def test_equals_scikit_image(min_size, device):
    measure = pytest.importorskip("skimage.measure")
    masks = torch.rand(2, 3, 20, 30, generator=torch.Generator().manual_seed(0)) < 0.3
    masks[1, 1] = False
    found = video.moving_objects(masks.to(device), min_size=min_size)
    for mask, box, valid in zip(masks.flatten(0, 1), found.box.flatten(0, 1), found.valid.flatten(0, 1), strict=True):
        boxes = [part.bbox for part in measure.regionprops(measure.label(mask.numpy())) if part.area >= min_size]
        assert box[valid].tolist() == [[x0, y0, x1, y1] for y0, x0, y1, x1 in boxes]


@pytest.mark.parametrize("shape", [(4, 5), (3, 4, 5), (0, 4, 5), (2, 0, 4, 5), (2, 3, 1, 1)])
def test_no_foreground_gives_no_rows(shape, device):
    found = video.moving_objects(torch.zeros(shape, dtype=torch.bool, device=device), min_size=2)
    assert found.labels.shape == shape
    assert (found.labels == -1).all()
    assert found.box.shape == (*shape[:-2], 0, 4)


def test_masks_must_be_bool():
    with pytest.raises(TypeError, match="masks must be bool"):
        video.moving_objects(torch.zeros(4, 4))
