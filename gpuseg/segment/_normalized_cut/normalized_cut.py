"""Normalized cuts of superpixels, or of a network's patch features."""

import math

import torch
from torch import Tensor

from gpuseg._core.batch import Batch, Tensors
from gpuseg._core.calls import public
from gpuseg._core.chunks import Chunk
from gpuseg._core.compiling import compilable
from gpuseg._core.parameters import check_flag, check_integer
from gpuseg._core.ranges import ValueRange
from gpuseg._core.seeds import check_seed
from gpuseg._core.shapes import labels_of_images
from gpuseg.cluster.internal import graph_merges, group_rows, items_at_once, jittered
from gpuseg.ops.reduce.numbering import renumber
from gpuseg.segment._feature_maps import check_features
from gpuseg.segment._normalized_cut.graphs import Superpixels, color_embedding, patch_embedding
from gpuseg.segment._superpixels import superpixel_labels

SUPERPIXELS, SUPERPIXELS_FOR_FEATURES, SUPERPIXELS_PER_SEGMENT = 400, 1000, 4
N_INIT = 4


@compilable(labels_of_images)
@public
def normalized_cut(
    images: Tensors,
    n_segments: int = 8,
    *,
    features: Tensors | None = None,
    n_superpixels: int | None = None,
    connected: bool = True,
    mask: Tensors | None = None,
    seed: int = 0,
    value_range: ValueRange = None,
) -> Tensor | list[Tensor]:
    """Cut each image into regions so that the sum of cut(A, rest) / volume(A) is small (Shi and Malik, 2000).

    The graph joins superpixels that are near, alike in colour and not parted by a strong edge. With `features` it
    joins patches by cosine similarity instead, and the image only says where exactly the borders run.

    Args:
        images: (H, W), (C, H, W), (B, C, H, W), volumes (B, C, D, H, W), or a list of mixed sizes.
        n_segments: exactly this many, but no more than there are pixels, and if `connected` no fewer than the
            mask has connected parts.
        features: ([B,] F, [d,] h, w) floats, or a list for a list: a grid that spans the whole image.
        n_superpixels: the pieces that regions are made of; by default 400, with `features` 1,000, and at least
            4 for each segment.
        connected: each region is connected through pixel sides. If False, one may hold alike things that lie apart.
        mask: bool, shaped as the labels. Pixels outside it get -1 and influence nothing, nor do patches wholly so.
        seed: breaks ties, and decides the draws of k-means if not `connected`.
        value_range: (black, white) for all images. None settles it for each; see docs/conventions.md.

    Returns:
        int64 labels without the channel axis, numbered from 0 in each image in raster order.

    >>> normalized_cut(torch.tensor([[0, 9, 200], [0, 190, 200]], dtype=torch.uint8), 2)
    tensor([[0, 0, 1],
            [0, 1, 1]])
    """
    batch = Batch(images=images, mask=mask, value_range=value_range)
    n_segments = check_integer("n_segments", n_segments, minimum=1)
    connected, seed = check_flag("connected", connected), check_seed(seed)
    if n_superpixels is None:
        usual = SUPERPIXELS if features is None else SUPERPIXELS_FOR_FEATURES
        n_superpixels = max(usual, SUPERPIXELS_PER_SEGMENT * n_segments)
    n_superpixels = check_integer("n_superpixels", n_superpixels, minimum=n_segments)
    grids = None if features is None else check_features(features, images, batch.spatial_dims)

    pixels = map(math.prod, batch.item_sizes())
    most = min(n_superpixels, max(pixels, default=1))
    _graphs_at_once(1, most, batch.device, "ask for fewer segments or superpixels")
    patches = max((math.prod(grid.shape[1:]) for grid in (() if grids is None else grids)), default=1)
    what = f"features of {patches:,} patches"
    patch_step = items_at_once(what, len(batch), patches, batch.device, "pool them to a coarser grid")

    def cut(chunk: Chunk, pieces: Tensor) -> Tensor:
        superpixels = Superpixels.of(pieces)
        count = min(n_segments, superpixels.areas.shape[1])
        if grids is None:
            rows, shares = color_embedding(chunk, superpixels, count)
        else:
            rows, shares = patch_embedding(grids, chunk, superpixels, count)
        rows = torch.nn.functional.pad(rows, (0, count - rows.shape[2]))  # there may be fewer patches than that
        if connected:
            labels = _merge_neighbours(jittered(rows, shares, seed), shares, superpixels, count)
        else:
            labels = renumber(group_rows(rows, shares, count, N_INIT, seed))
        return superpixels.paint(labels).view(pieces.shape)  # numbered by first superpixel, and so by first pixel

    def segment(chunk: Chunk) -> Tensor:
        pieces = superpixel_labels(chunk, n_superpixels)
        if not chunk.items:
            return pieces
        # Chunks are sized by their pixels, and the graph of a small image is much larger than it.
        remedy = "each part of the mask takes one, so remove its specks"
        step = min(patch_step, _graphs_at_once(len(pieces), int(pieces.max()) + 1, batch.device, remedy))
        spans = [slice(start, start + step) for start in range(0, len(pieces), step)]
        return torch.cat([cut(_part_of(chunk, span), pieces[span]) for span in spans])

    return batch.map(segment, bytes_per_pixel=170, bytes_per_value=32)


def _merge_neighbours(rows: Tensor, shares: Tensor, superpixels: Superpixels, count: int) -> Tensor:
    """Return (B, R) labels by Ward linkage along borders: the cost of k-means, for regions that stay connected."""
    valid = superpixels.areas > 0
    item, u, v = superpixels.along_borders().triu_().nonzero().int().unbind(1)
    first = item * valid.shape[1]
    mass = torch.where(valid, shares, 1).flatten()
    merges = graph_merges("ward", first + u, first + v, rows.flatten(0, 1), mass, valid, tolerance=0)
    return merges.dendrogram(valid).cut(count)


def _graphs_at_once(items: int, superpixels: int, device: torch.device, remedy: str) -> int:
    nodes = max(1, superpixels * 3 // 2)  # building this graph takes about twice the memory of solving it
    return items_at_once(f"a normalized cut of {superpixels:,} superpixels", items, nodes, device, remedy)


def _part_of(chunk: Chunk, span: slice) -> Chunk:
    mask, extent = (None if field is None else field[span] for field in (chunk.mask, chunk.extent))
    return Chunk(chunk.images[span], mask, None, extent, chunk.items[span], chunk.value_range)
