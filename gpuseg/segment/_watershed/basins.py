"""The watershed of a chunk. The first Borůvka round is steepest descent, and later ones run on the basins' passes."""

import torch
from torch import Tensor

from gpuseg._core.labels import MASKED
from gpuseg._core.neighbours import OFFSETS
from gpuseg.graph.internal import components, deep_forest, seeded_forest
from gpuseg.ops.constants import table
from gpuseg.ops.graph import edges, pointers
from gpuseg.ops.reduce.numbering import number_by_first, number_kept
from gpuseg.segment._watershed.terrain import WALL, Layout, heights_of, levels_of, ways_down


def flood_bytes(connectivity: int) -> int:
    """Return the working memory that `flood` takes for a pixel."""
    return 80 + 12 * connectivity


def flood(
    elevation: Tensor, markers: Tensor | None, mask: Tensor | None, connectivity: int, depth: float | Tensor = 0
) -> Tensor:
    """Return the (B, *size) int64 labels of `segment.watershed`, for checked (B, *size) arguments.

    Args:
        elevation: of any real dtype, and finite inside the mask.
        markers: int64, -1 for none.
        depth: without markers, the `min_depth` of all items, or (B,) of each.
    """
    if not elevation.numel():
        return torch.empty_like(elevation, dtype=torch.int64)
    elevation = elevation.detach()
    layout = Layout(tuple(elevation.shape), OFFSETS[elevation.ndim - 1][connectivity])
    level = layout.flat(levels_of(elevation, mask), WALL)
    is_inside = level != WALL
    marker = None if markers is None else layout.flat(markers, MASKED)
    is_marker = None if marker is None else (marker != MASKED).logical_and_(is_inside)
    height = heights_of(level, is_marker, layout)

    parent = ways_down(height, is_marker, layout)
    is_bottom = parent == torch.arange(len(parent), dtype=torch.int32, device=parent.device)
    number, bottom = number_kept(is_bottom.logical_and_(is_inside))  # basin 0 is the walls
    basin = number.index_select(0, pointers.roots(parent, len(parent)))

    if marker is not None:
        label = marker.index_select(0, bottom)  # entry 0 is a wall, and has no marker
        is_seed = label != MASKED
        u, v, _ = _passes(basin, height, layout, is_seed)
        return _painted(label.index_select(0, seeded_forest(u, v, is_seed)), basin, layout).contiguous()

    if isinstance(depth, Tensor) or depth > 0:
        u, v, summit = _passes(basin, height, layout, None)
        values = layout.flat(elevation.double(), 0)
        root = deep_forest(u, v, values.take(summit), values.take(bottom), _for_basins(depth, bottom, layout))
    else:
        root = components(*_flat_links(number, bottom, layout), len(bottom))
    regions = _painted(root, basin, layout).flatten(1)
    return number_by_first(regions, len(root), None if mask is None else mask.flatten(1)).view(layout.shape)


def _painted(per_basin: Tensor, basin: Tensor, layout: Layout) -> Tensor:
    return per_basin.index_select(0, layout.maps(basin).flatten()).view(layout.shape)


def _for_basins(depth: float | Tensor, bottom: Tensor, layout: Layout) -> Tensor:
    """Return each basin's float64 depth. It is above 0, so that the pixels of a flat minimum always join."""
    if not isinstance(depth, Tensor):
        return torch.full_like(bottom, depth, dtype=torch.float64)
    item = (bottom - layout.reach).clamp_(min=0) // layout.item_length
    return depth.double().clamp(min=torch.finfo(torch.float64).tiny).index_select(0, item)


def _flat_links(number: Tensor, bottom: Tensor, layout: Layout) -> list[Tensor]:
    """List the pairs of basins whose bottoms touch, and so lie in one flat minimum."""
    ahead = number.take(bottom[1:, None] + table(layout.steps[1::2], torch.int64, bottom.device))
    own = torch.arange(1, len(bottom), dtype=torch.int32, device=bottom.device)[:, None].expand_as(ahead)
    return edges.select(ahead.view(-1), own.flatten(), ahead.view(-1))


def _passes(basin: Tensor, height: Tensor, layout: Layout, is_seed: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """List the edges between basins that are not both seeds, lightest first: both basins, and the higher pixel."""
    steps, length = layout.steps[1::2], len(basin) - layout.reach
    side = basin if is_seed is None else basin.masked_fill(is_seed.index_select(0, basin), -1)
    crosses = basin.new_empty(len(steps), length)
    for row, step in zip(crosses, steps, strict=True):
        torch.ne(side[:length], side[step : step + length], out=row)
    is_inside = basin.bool()
    crosses = crosses.bool().logical_and_(is_inside[:length])
    for row, step in zip(crosses, steps, strict=True):
        row &= is_inside[step : step + length]
    direction, near = crosses.nonzero().unbind(1)
    far = table(steps, torch.int64, basin.device).index_select(0, direction).add_(near)

    at_near, at_far = height.index_select(0, near), height.index_select(0, far)
    order = torch.minimum(at_near, at_far).argsort(stable=True)
    order = order.index_select(0, torch.maximum(at_near, at_far).index_select(0, order).argsort(stable=True))
    u, v = (basin.index_select(0, end).index_select(0, order) for end in (near, far))
    return u, v, torch.where(at_near < at_far, far, near).index_select(0, order)
