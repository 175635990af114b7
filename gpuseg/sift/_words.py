"""Bags of visual words (Sivic and Zisserman, 2003): how often each centre of a codebook is a descriptor's nearest."""

import torch
from torch import Tensor

from gpuseg._core.batch import Batch, Tables, Tensors
from gpuseg._core.calls import public
from gpuseg._core.chunks import Chunk
from gpuseg._core.inputs import check_same_device
from gpuseg._core.labels import MASKED
from gpuseg._core.parameters import check_flag
from gpuseg.cluster import Codebook
from gpuseg.regions.internal import check_num_regions, check_table_fits, count_bins, find_rows, label_batch
from gpuseg.sift._keypoints import Keypoints
from gpuseg.sift._sets import KeypointSets, Sets, keypoint_batch

BYTES_PER_KEYPOINT = 2048


@public
def word_histograms(
    keypoints: KeypointSets,
    codebook: Codebook,
    labels: Tensors | None = None,
    *,
    normalize: bool = True,
    num_regions: int | None = None,
) -> Tensor | list[Tensor]:
    """Count the visual words of each image, or of each region of `labels`.

    Args:
        keypoints: of one image, a batch or a list.
        codebook: W centres, learnt from descriptors.
        labels: the images' label maps. A keypoint counts for the region of its nearest pixel, and for none if that
            is masked or outside the map. Rows are those of `regions.pool`.
        normalize: make each histogram sum to 1, unless it is empty.
        num_regions: R. By default, as many rows as the labels need.

    Returns:
        (B, W), or (B, R, W) with `labels`: float32, or int64 for counts that are not normalized.

    >>> book, ones = Codebook.from_centers(torch.eye(2)), torch.ones(3)
    >>> xy, descriptors = torch.tensor([[0.0, 0], [1, 0], [2, 0]]), torch.tensor([[1.0, 0], [0, 1], [0, 1]])
    >>> keypoints = Keypoints(xy, ones, ones, ones, descriptors, ones.bool())
    >>> word_histograms(keypoints, book, normalize=False).tolist()
    [1, 2]
    >>> word_histograms(keypoints, book, torch.tensor([[0, 0, 1]])).tolist()
    [[0.5, 0.5], [0.0, 1.0]]
    """
    sets = Sets("keypoints", keypoints, described=True)
    _check_codebook(codebook, sets)
    check_flag("normalize", normalize)
    num_regions = check_num_regions(num_regions)

    def count(batch: Keypoints, row: Tensor, rows: int) -> Tensor:
        """Return the (B, rows, W) histograms of keypoints in (B, K) rows, of which -1 is none."""
        check_table_fits((len(row), rows, len(codebook.centers)), row.device)
        words = codebook(batch.descriptors, valid=batch.valid)
        table = count_bins(words[:, None], len(codebook.centers), row, rows)[:, :, 0]
        return table.float() / table.sum(2, keepdim=True).clamp_(min=1) if normalize else table.contiguous()

    def per_image(chunk: Chunk) -> Tensor:
        batch = sets.select(chunk.items)
        return count(batch, torch.zeros_like(batch.valid, dtype=torch.int64), 1)[:, 0]

    def per_region(chunk: Chunk) -> tuple[Tables, Tensor]:
        batch, rows = sets.select(chunk.items), find_rows(chunk, num_regions)
        return [count(batch, _value_at(rows.of_pixel, batch.xy), rows.width)], rows.counts

    if labels is not None:
        return _checked_maps(labels, sets).tables(per_region, bytes_per_pixel=64)
    if num_regions is not None:
        raise ValueError("num_regions needs labels; pass the label maps, or leave it out")
    return keypoint_batch(sets).measure(per_image, bytes_per_pixel=BYTES_PER_KEYPOINT)


def _value_at(maps: Tensor, xy: Tensor) -> Tensor:
    """Read (B, H, W) maps at the pixels nearest to (B, K, 2) points, and -1 outside them."""
    height, width = maps.shape[1:]
    x, y = (xy.double() + 0.5).floor_().long().unbind(2)
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return maps.flatten(1).gather(1, (y * width + x) * inside).masked_fill_(~inside, MASKED)


def _check_codebook(codebook: object, sets: Sets) -> None:
    if not isinstance(codebook, Codebook):
        raise TypeError(
            f"codebook must be a cluster.Codebook, got {type(codebook).__name__}; "
            "make one from centres with Codebook.from_centers"
        )
    for stack in sets.stacks[:1]:
        check_same_device("keypoints", stack.valid, "codebook", codebook.centers)
        if (width := stack.descriptors.shape[2]) != codebook.centers.shape[1]:
            raise ValueError(f"codebook must have {width} features, as descriptors do, got {codebook.centers.shape[1]}")


def _checked_maps(labels: Tensors, sets: Sets) -> Batch:
    maps = label_batch(labels)
    count, single = len(maps), not maps.is_list and maps.is_single()
    if (count, single, maps.spatial_dims) != (len(sets), sets.single, 2):
        expected = "one (H, W) map" if sets.single else f"{len(sets)} maps, as (B, H, W) or a list"
        given = f"a list of {count}" if isinstance(labels, list | tuple) else tuple(labels.shape)  # type: ignore[union-attr]
        raise ValueError(f"labels must be {expected} to match keypoints, got {given}")
    if count:
        check_same_device("labels", maps.stacks[0].lead, "keypoints", sets.stacks[0].valid)
    return maps
