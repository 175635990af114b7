"""Pictures of keypoints, of matches, and of where one image was found in another."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpuseg._core.batch import Batch, Tensors
from gpuseg._core.calls import public
from gpuseg._core.chunks import Chunk, join_padded
from gpuseg._core.inputs import check_same_device
from gpuseg._core.parameters import check_integer, check_number
from gpuseg._core.ranges import ValueRange
from gpuseg.ops.constants import table
from gpuseg.ops.points.nearest import pick
from gpuseg.sift import Location, Matches
from gpuseg.sift.internal import KeypointSets, Sets, check_pairs, is_list, keypoint_batch
from gpuseg.viz._lines import draw_segments
from gpuseg.viz._pictures import check_color, eight_bit_rgb

CIRCLE_SIDES = 32
RADIUS = 2  # of a keypoint's circle, in units of its scale; a disc of √2 gives the strongest response
NEAREST_DEPTH = 1e-6  # of an outline's farthest corner: an edge is cut there, just short of the horizon

Segments = Callable[[Sequence[int]], tuple[Tensor, Tensor]]  # items -> (B, S, 2, 2) ends, and which (B, S) to draw


@public
def keypoints(
    images: Tensors,
    keypoints: KeypointSets,
    *,
    color: Sequence[int] = (255, 255, 0),
    width: float = 1,
    value_range: ValueRange = None,
) -> Tensor | list[Tensor]:
    """Draw each keypoint as a circle of radius 2σ with a spoke along its angle, in lines `width` pixels wide.

    Takes (..., C, H, W) images with their keypoints, and returns (..., 3, H, W) uint8.
    `value_range` is as in `overlay_boundaries`.

    >>> from gpuseg.sift import Keypoints
    >>> one = torch.ones(1)
    >>> point = Keypoints(torch.tensor([[4.0, 4]]), 2 * one, 0 * one, one, torch.zeros(1, 0), one.bool())
    >>> keypoints(torch.zeros(9, 9), point)[0, 4].tolist()
    [255, 1, 0, 0, 255, 255, 255, 255, 255]
    """
    sets = Sets("keypoints", keypoints)

    def circles(items: Sequence[int]) -> tuple[Tensor, Tensor]:
        batch = sets.select(items)
        turns = torch.arange(CIRCLE_SIDES + 1, dtype=torch.float64, device=batch.xy.device) * (math.tau / CIRCLE_SIDES)
        angles, center = batch.angle[..., None] + turns, batch.xy[:, :, None].double()
        rim = center + RADIUS * batch.scale[..., None, None] * torch.stack([angles.cos(), angles.sin()], 3)
        path = torch.cat([center, rim], 2)
        segments = torch.stack([path[:, :, :-1], path[:, :, 1:]], 3).flatten(1, 2)
        return segments, batch.valid.repeat_interleave(CIRCLE_SIDES + 1, 1)

    return _draw(images, "keypoints", len(sets), circles, color, width, value_range)


@public
def outline(
    images: Tensors,
    location: Location | Sequence[Location],
    size: Sequence[int],
    *,
    color: Sequence[int] = (0, 255, 0),
    width: float = 3,
    value_range: ValueRange = None,
) -> Tensor | list[Tensor]:
    """Draw on images b the border of an image a of `size` (H, W), where `sift.locate(a, b)` found it.

    Returns (..., 3, H, W) uint8. Nothing is drawn where nothing was found.
    `value_range` is as in `overlay_boundaries`.

    >>> shift = torch.tensor([[1, 0, 1.5], [0, 1, 1.5], [0, 0, 1]])
    >>> location = Location(shift, torch.tensor(True), None, None, None)
    >>> outline(torch.zeros(7, 7), location, (4, 4), width=1)[1, 3].tolist()
    [0, 255, 0, 0, 0, 255, 0]
    """
    if not isinstance(size, tuple | list) or len(size) != 2:
        raise ValueError(f"size must be the (H, W) of image a, such as image.shape[-2:], got {size!r}")
    bottom, right = (check_integer("size", side, minimum=1) - 0.5 for side in size)
    corners = ((-0.5, -0.5, 1), (right, -0.5, 1), (right, bottom, 1), (-0.5, bottom, 1))
    located = _records("location", location, (Location,))
    transforms = [(one.transform * one.found[..., None, None]).detach().reshape(-1, 3, 3) for one in located]

    def edges(items: Sequence[int]) -> tuple[Tensor, Tensor]:
        transform = torch.cat(transforms)[list(items)].double()
        start = table(corners, torch.float64, transform.device) @ transform.mT  # (B, 4, 3)
        ends = torch.stack([start, start.roll(-1, 1)], 2)
        depth, limit = ends[..., 2:], NEAREST_DEPTH * start[..., 2].amax(1)[:, None, None, None]
        cut = ends.lerp(ends.flip(2), (limit - depth) / (depth.flip(2) - depth))
        ends = ends.where(depth >= limit, cut)
        return ends[..., :2] / ends[..., 2:], (depth > limit).flatten(2).any(2)

    return _draw(images, "location", sum(map(len, transforms)), edges, color, width, value_range)


@public
def matches(
    images_a: Tensors,
    images_b: Tensors,
    a: KeypointSets,
    b: KeypointSets,
    matches: Matches | Location | Sequence[Matches | Location],
    *,
    limit: int | None = 200,
    color: Sequence[int] = (255, 255, 0),
    width: float = 1,
    value_range: ValueRange = None,
) -> Tensor | list[Tensor]:
    """Set images a and b side by side, and join their matched keypoints with lines.

    `matches` comes from `sift.match`, or from `sift.locate` to draw its inliers. Of more than `limit`, an even
    sample is drawn. Returns (..., 3, max(H), sum(W)) uint8. `value_range` is as in `overlay_boundaries`.

    >>> from gpuseg.sift import Keypoints, match
    >>> ones = torch.ones(2)
    >>> a = Keypoints(torch.tensor([[1.0, 0], [2, 2]]), ones, ones, ones, torch.eye(2), ones.bool())
    >>> matches(torch.zeros(3, 3), torch.zeros(3, 4), a, a, match(a, a))[0].tolist()
    [[0, 255, 255, 255, 255, 0, 0], [0, 0, 0, 0, 0, 0, 0], [0, 0, 255, 255, 255, 255, 0]]
    """
    first, second = check_pairs(a, b, described=False)
    pairs = len(keypoint_batch(first, second))
    most = 2**31 if limit is None else check_integer("limit", limit, minimum=1, maximum=2**31)
    records = _records("matches", matches, (Matches, Location))
    records = [one.matches._replace(valid=one.inliers) if isinstance(one, Location) else one for one in records]
    tables = [(one.indices, one.valid) for one in records]
    tables = [(indices[None], valid[None]) if valid.ndim == 1 else (indices, valid) for indices, valid in tables]
    if (count := sum(len(valid) for _, valid in tables)) != pairs:
        raise ValueError(f"matches must be of {pairs} pair(s), as a and b are, got {count}")
    left, right = _shown("images_a", images_a, first, value_range), _shown("images_b", images_b, second, value_range)
    canvases, shifts = _side_by_side(left, right, (first.single, second.single), pairs)

    def lines(items: Sequence[int]) -> tuple[Tensor, Tensor]:
        indices, shown = (join_padded(column)[list(items)] for column in zip(*tables, strict=True))
        source = _matched_xy(first.select(items).xy, indices[..., 0], shown)
        target = _matched_xy(second.select(items).xy, indices[..., 1], shown)
        target[..., 0] += torch.tensor([shifts[item] for item in items], device=target.device)[:, None]
        rank, total = shown.cumsum(1) * most, shown.sum(1, keepdim=True).clamp_(min=1)
        return torch.stack([source, target], 2), shown & (rank // total > (rank - most) // total)

    return _draw(canvases, "matches", count, lines, color, width, None)


def _draw(
    images: Tensors, name: str, count: int, segments: Segments, color: object, width: object, value_range: ValueRange
) -> Any:
    channels, thickness = check_color(color), check_number("width", width, minimum=1, maximum=256)

    def draw(chunk: Chunk) -> Tensor:
        ends, shown = segments(chunk.items)
        check_same_device(name, ends, "images", chunk.images)
        return draw_segments(_rgb(chunk), ends, shown, channels, thickness)

    return _checked("images", images, name, count, value_range).map(draw, bytes_per_pixel=48, bytes_per_value=8)


def _checked(name: str, images: Any, other_name: str, count: int, value_range: ValueRange) -> Batch:
    batch = Batch(images=images, value_range=value_range)
    if batch.spatial_dims != 2:
        raise ValueError(f"{name} must be 2-D images, got volumes; pass a slice")
    if len(batch) != count:
        raise ValueError(f"{name} must hold {count} image(s) to match {other_name}, got {len(batch)}")
    return batch


def _rgb(chunk: Chunk) -> Tensor:
    return eight_bit_rgb(chunk, chunk.mask)


def _shown(name: str, images: Tensors, sets: Sets, value_range: ValueRange) -> Any:
    return _checked(name, images, sets.name, len(sets), value_range).map(_rgb, bytes_per_pixel=8, bytes_per_value=8)


def _side_by_side(left: Any, right: Any, single: tuple[bool, bool], pairs: int) -> tuple[Any, list[int]]:
    """Return the joined pictures, and the column at which each one's right part begins."""

    def beside(one: Tensor, other: Tensor) -> Tensor:
        check_same_device("images_b", other, "images_a", one)
        height, lead = max(one.shape[-2], other.shape[-2]), torch.broadcast_shapes(one.shape[:-3], other.shape[:-3])
        parts = [pad(part, (0, 0, 0, height - part.shape[-2])) for part in (one, other)]
        return torch.cat([part.expand(*lead, -1, -1, -1) for part in parts], -1)

    if not is_list(left) and not is_list(right):
        return beside(left, right), [left.shape[-1]] * pairs
    left, right = (
        [side[0] if is_list(side) else side] * pairs if is_single else side
        for side, is_single in zip((left, right), single, strict=True)
    )
    return list(map(beside, left, right)), [picture.shape[-1] for picture in left]


def _matched_xy(xy: Tensor, rows: Tensor, shown: Tensor) -> Tensor:
    check_same_device("matches", rows, "the keypoints", xy)
    if (shown & ((rows < 0) | (rows >= xy.shape[1]))).any():
        raise ValueError(
            "matches name keypoints that a or b does not have; pass those that were matched, in that order"
        )
    return pick(pad(xy, (0, 0, 0, 1)), rows * shown).double()


def _records(name: str, value: Any, kinds: tuple[type, ...]) -> list[Any]:
    records = list(value) if is_list(value) else [value]
    for record in records:
        if not isinstance(record, kinds):
            expected = " or ".join(f"sift.{kind.__name__}" for kind in kinds)
            raise TypeError(f"{name} must be {expected}, or a list of them, got {type(record).__name__}")
    return records
