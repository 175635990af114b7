"""The watershed of a chunk. The first Borůvka round is steepest descent, and later ones run on the basins' passes."""

import torch
from torch import Tensor

from gpuseg._core.labels import MASKED
from gpuseg._core.neighbours import OFFSETS
from gpuseg.graph.internal import components, deep_forest, seeded_forest
from gpuseg.ops.constants import table
from gpuseg.ops.graph import edges, pointers
from gpuseg.ops.reduce.extremes import scatter_min_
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
        side = number.index_select(0, bottom).mul_(~is_seed).index_select(0, basin)  # two seeds never join
        u, v = (basin.index_select(0, end) for end in _passes(basin, side, level, height, len(bottom), layout))
        return _painted(label.index_select(0, seeded_forest(u, v, is_seed)), basin, layout)

    if isinstance(depth, Tensor) or depth > 0:
        near, far = _passes(basin, basin, level, height, len(bottom), layout)
        u, v = basin.index_select(0, near), basin.index_select(0, far)
        values = layout.flat(elevation.double(), 0)
        summit, floor = values.index_select(0, near).maximum(values.index_select(0, far)), values.take(bottom)
        root = deep_forest(u, v, summit, floor, _for_basins(depth, bottom, layout))
    else:
        u, v = _flat_links(number, bottom, layout)
        root = components(u, v, len(bottom))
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


def _passes(basin: Tensor, side: Tensor, level: Tensor, height: Tensor, count: int, layout: Layout) -> list[Tensor]:
    """List the edges that a forest may take between pixels of different `side`, lightest first, by both pixels."""
    steps, length, is_inside = layout.steps[1::2], len(basin) - layout.reach, basin.bool()
    ends = []
    for step in steps:
        crosses = (side[:length] ^ side[step : step + length]).bool()
        near = crosses.logical_and_(is_inside[:length]).logical_and_(is_inside[step : step + length]).nonzero().int()
        ends.append((near.view(-1), near.view(-1) + step))
    near, far = map(torch.cat, zip(*ends, strict=True))
    u, v = basin.index_select(0, near), basin.index_select(0, far)
    summit = torch.maximum(level.index_select(0, near), level.index_select(0, far))
    near, far = edges.select(_may_be_lowest(u, v, summit, count), near, far)

    at_near, at_far = height.index_select(0, near), height.index_select(0, far)
    order = torch.minimum(at_near, at_far).argsort(stable=True)
    order = order.index_select(0, torch.maximum(at_near, at_far).index_select(0, order).argsort(stable=True))
    return [near.index_select(0, order), far.index_select(0, order)]


def _may_be_lowest(u: Tensor, v: Tensor, summit: Tensor, count: int) -> Tensor:
    """Rule out most edges above the lowest between the same two basins, and no others, to shorten the sorts.

    Pairs are hashed into at least `count` slots, so that a slot and the lower basin identify the pair.
    """
    slots, low = 1 << min(4 * count, 2**29).bit_length(), torch.minimum(u, v)
    slot = torch.maximum(u, v).add_(low, alpha=edges.HASH_FACTOR).bitwise_and_(slots - 1)
    key = low.long().add_(summit, alpha=2**32)
    excess = key.sub_(scatter_min_(key.new_full((slots,), WALL << 32), slot, key).index_select(0, slot))
    return excess.int().bool().logical_or_(excess.bool().logical_not_())  # another pair's slot, or the lowest
