import pickle
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

from gpuseg import regions, segment, transforms
from tests.samples import masks, scenes

IMAGES = scenes(4, 3, 32, 40)
IMAGE = IMAGES[0]


def as_pil(image):
    return Image.fromarray(image.permute(1, 2, 0).numpy())


@pytest.mark.parametrize("wrap", [torch.clone, tv_tensors.Image, as_pil])
def test_adds_the_methods_labels_as_a_mask(wrap):
    sample = {"image": wrap(IMAGE), "target": 3}
    result = transforms.AddSegments(segment.slic, n_segments=9)(sample)
    assert type(result["segments"]) is tv_tensors.Mask
    assert result["segments"].equal(segment.slic(IMAGE, 9))
    assert result["image"] is sample["image"] and result["target"] == 3
    assert "segments" not in sample


def test_samples_as_torchvisions_datasets_give_them():
    add, expected = transforms.AddSegments(), segment.felzenszwalb(IMAGE)
    assert add(IMAGE)["segments"].equal(expected)
    for sample, target in (add(IMAGE, 7), add((IMAGE, 7)), add([IMAGE, 7]), v2.Compose([add])(IMAGE, 7)):
        assert sample["segments"].equal(expected) and target == 7


@pytest.mark.parametrize("mode", ["P", "RGBA", "CMYK", "1", "LA"])
def test_pil_modes_are_segmented_as_they_look(mode):
    picture = as_pil(IMAGE).convert(mode)
    shown = v2.functional.pil_to_tensor(picture.convert("L" if mode in ("1", "LA") else "RGB"))
    assert transforms.AddSegments()(picture)["segments"].equal(segment.felzenszwalb(shown))


@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_16_bit_pil_images_keep_their_depth(dtype):
    picture = Image.fromarray(np.array([[300, 300, 60000, 60000]], dtype))  # both white, if clipped to 8 bits
    assert transforms.AddSegments(k=1, sigma=0, min_size=1)(picture)["segments"].tolist() == [[0, 0, 1, 1]]


@pytest.mark.parametrize("wrap", [torch.clone, tv_tensors.Image])
@pytest.mark.parametrize(
    "move",
    [
        v2.RandomHorizontalFlip(1),
        v2.RandomCrop(20),
        v2.RandomResizedCrop(24, interpolation=v2.InterpolationMode.NEAREST),
        v2.RandomRotation((30, 60), fill=transforms.FILL),
        v2.Pad(3, fill=transforms.FILL),
        v2.RandomCrop(48, pad_if_needed=True, fill=transforms.FILL),
        v2.RandomZoomOut(transforms.FILL, side_range=(1.5, 2), p=1),
    ],
    ids=lambda move: type(move).__name__,
)
def test_later_transforms_move_the_labels_and_pad_with_minus_one(move, wrap):
    image = (segment.superpixels(IMAGE, 12) * 20 + 20).byte().expand(3, -1, -1)  # a grey level for each region
    add = transforms.AddSegments(lambda image: image[0].long() // 20 - 1)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        result = v2.Compose([add, move])({"image": wrap(image)})
    assert not result["image"].equal(image)
    assert result["segments"].equal(result["image"][0].long() // 20 - 1)  # so -1 where the image is padded with 0


def test_batches_lists_and_volumes(device):
    add = transforms.AddSegments(k=50)
    images = IMAGES.to(device)
    assert add({"image": images})["segments"].equal(segment.felzenszwalb(images, 50))
    mixed = add({"image": [images[0], images[1, :, :9]]})["segments"]
    assert [type(labels) for labels in mixed] == [tv_tensors.Mask] * 2
    assert mixed[1].equal(segment.felzenszwalb(images[1, :, :9], 50))
    assert add(scenes(1, 1, 6, 7, 8).to(device))["segments"].shape == (1, 6, 7, 8)


def test_masks_with_and_without_a_channel_axis():
    keep = masks(4, 32, 40)
    add, expected = transforms.AddSegments(mask_key="keep"), segment.felzenszwalb(IMAGES, mask=keep)
    for given in (keep[0], tv_tensors.Mask(keep[:1].byte() * 255), Image.fromarray(keep[0].numpy())):
        assert add({"image": IMAGE, "keep": given})["segments"].equal(expected[0])
    assert add({"image": IMAGES, "keep": keep[:, None]})["segments"].equal(expected)


def test_a_cut_of_the_hierarchy_under_other_keys():
    add = transforms.AddSegments(segment.hierarchy, n_segments=3, image_key="photo", key="parts")
    assert add({"photo": IMAGE})["parts"].equal(segment.hierarchy(IMAGE).cut(3))


def test_mistakes_are_named():
    with pytest.raises(TypeError, match=r"slic.*'k'"):
        transforms.AddSegments(segment.slic, k=3)
    with pytest.raises(TypeError, match="must be a function"):
        transforms.AddSegments("slic")
    with pytest.raises(ValueError, match=r"'image', got \['img'\]"):
        transforms.AddSegments()({"img": IMAGE})
    with pytest.raises(TypeError, match="ToImage"):
        transforms.AddSegments()(np.zeros((8, 8, 3)))


def test_relabelling_after_a_crop():
    sample = {"segments": tv_tensors.Mask(torch.tensor([[9, 4, 9, -1]]))}
    assert transforms.RelabelSegments()(sample)["segments"].tolist() == [[0, 1, 0, -1]]
    assert transforms.RelabelSegments(connected=True)(sample)["segments"].tolist() == [[0, 1, 2, -1]]


def test_a_region_graph_worked_by_hand():
    sample = {"image": torch.tensor([[[0.0, 0.0, 0.5, 1.0]]]), "segments": torch.tensor([[0, 0, 1, 2]])}
    graph = {name: value.tolist() for name, value in transforms.AddRegionGraph()(sample)["graph"].items()}
    assert graph == {
        "x": [[0], [0.5], [1]],
        "pos": [[0.125, 0], [0.5, 0], [0.75, 0]],
        "edge_index": [[0, 1, 1, 2], [1, 0, 2, 1]],
        "edge_attr": [[0.5]] * 4,
    }


def test_the_graph_of_a_batch_is_pytorch_geometrics_batch_of_graphs(device):
    data = pytest.importorskip("torch_geometric.data")
    pipeline = v2.Compose([transforms.AddSegments(k=20), transforms.AddRegionGraph()])
    together = pipeline(IMAGES.to(device))
    assert len(regions.count_rows(together["segments"]).unique()) > 1
    expected = data.Batch.from_data_list([data.Data(**pipeline(image)["graph"]) for image in IMAGES.to(device)])
    for name, value in together["graph"].items():
        torch.testing.assert_close(value, expected[name])


@pytest.mark.parametrize("with_target", [False, True])
def test_pytorch_geometrics_loader_joins_the_graphs_of_samples(with_target):
    loader = pytest.importorskip("torch_geometric.loader")
    pipeline = v2.Compose([transforms.AddSegments(k=20), transforms.AddRegionGraph()])
    samples = [pipeline((image, 1) if with_target else image) for image in IMAGES]
    (batch,) = loader.DataLoader(pickle.loads(pickle.dumps(samples)), batch_size=len(IMAGES))
    batch, expected = batch[0] if with_target else batch, pipeline(IMAGES)
    assert batch["segments"].equal(expected["segments"])
    assert batch["graph"].num_graphs == len(IMAGES)
    for name in ("x", "pos", "edge_index", "edge_attr", "batch"):
        torch.testing.assert_close(batch["graph"][name], expected["graph"][name])


def test_without_pytorch_geometric_a_graph_is_a_dict(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_geometric", None)
    graph = transforms.AddRegionGraph()(transforms.AddSegments(k=20)(IMAGE))["graph"]
    assert type(graph) is dict
    assert list(graph) == ["x", "pos", "edge_index", "edge_attr"]


def test_every_transform_can_be_pickled():
    steps = [transforms.AddSegments(segment.hierarchy, level=0.3), transforms.RelabelSegments()]
    pipeline = v2.Compose([*steps, transforms.AddRegionGraph()])
    assert pickle.loads(pickle.dumps(pipeline))(IMAGE)["segments"].equal(pipeline(IMAGE)["segments"])


class Pictures(Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, index):
        return self.transform({"image": tv_tensors.Image(IMAGES[index])})


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_in_dataloader_workers(start):
    expected = segment.felzenszwalb(IMAGES.repeat(200, 1, 1, 1), 50)[:4].flip(-1)  # threads have run before the fork
    pictures = Pictures(v2.Compose([transforms.AddSegments(k=50), v2.RandomHorizontalFlip(1)]))
    loader = DataLoader(pictures, batch_size=2, num_workers=1, multiprocessing_context=start, timeout=120)
    assert torch.cat([batch["segments"] for batch in loader]).equal(expected)


@pytest.mark.slow
def test_inside_a_compiled_function():
    def tokens(images):
        return regions.pool(images, add({"image": images})["segments"], num_regions=6)

    add, images = transforms.AddSegments(segment.superpixels, n_segments=6), IMAGES / 255
    compiled = torch.compile(tokens, fullgraph=True, backend="aot_eager")
    assert compiled(images).equal(regions.pool(images, segment.superpixels(images, 6)))


@pytest.mark.parametrize("shape", [(3, 20, 24), (2, 3, 20, 24)])
def test_a_known_normalisation_is_undone(shape):
    image, mean, std = scenes(2, 3, 20, 24)[0].expand(shape) / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    normalised, seen = v2.Normalize(mean, std)(image), []

    def method(images):
        seen.append(images)
        return segment.felzenszwalb(images)

    sample = transforms.AddSegments(method, mean=mean, std=torch.tensor(std))({"image": normalised})
    torch.testing.assert_close(seen[0], image, rtol=0, atol=2e-7)
    assert sample["image"] is normalised
    assert sample["segments"].equal(segment.felzenszwalb(image))


@pytest.mark.parametrize(
    ("options", "image", "message"),
    [
        ({"std": 0}, torch.zeros(3, 8, 9), "std must be"),
        ({"mean": (0.5, 0.5)}, torch.zeros(3, 8, 9), "each of the 3 channel"),
        ({"mean": 0.5}, torch.zeros(3, 8, 9, dtype=torch.uint8), "normalised floats"),
    ],
)
def test_a_normalisation_that_does_not_fit_is_refused(options, image, message):
    with pytest.raises((TypeError, ValueError), match=message):
        transforms.AddSegments(**options)({"image": image})


def test_a_normalisation_in_8_bit_units_sets_the_range():
    dark = scenes(1, 3, 20, 24)[0] // 3
    sample = transforms.AddSegments(mean=128, std=64)({"image": (dark - 128.0) / 64})
    assert sample["segments"].equal(segment.felzenszwalb(dark))
