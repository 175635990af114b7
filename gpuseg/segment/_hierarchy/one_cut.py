"""The hierarchy as a segmenter like the others, for jobs and transforms: images in, one label map each out."""

from torch import Tensor

from gpuseg._core.batch import Tensors
from gpuseg._core.calls import public
from gpuseg._core.chunks import Padded
from gpuseg._core.ranges import ValueRange
from gpuseg.segment._hierarchy.hierarchy import BYTES_PER_PIXEL, BYTES_PER_VALUE, check_arguments, grow_trees

DEFAULT_LEVEL = 0.4


@public
def hierarchy(  # a run's record holds this name and these parameters
    images: Tensors | Padded,
    *,
    n_segments: int | None = None,
    level: float | None = None,
    n_leaves: int = 600,
    mask: Tensors | None = None,
    value_range: ValueRange = None,
) -> Tensor | list[Tensor]:
    """Return one cut of each image's `segment.hierarchy`. Trees are cut a chunk at a time, and not kept."""
    if n_segments is None and level is None:
        level = DEFAULT_LEVEL
    batch, n_leaves = check_arguments(images, mask, n_leaves, value_range)
    return batch.map(
        lambda chunk: grow_trees(chunk, n_leaves, None).cut(n_segments, level=level),
        bytes_per_pixel=BYTES_PER_PIXEL,
        bytes_per_value=BYTES_PER_VALUE,
    )
