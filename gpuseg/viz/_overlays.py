"""Translucent layers over pictures: masks, and heat maps."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gpuseg._core import inputs
from gpuseg._core.batch import Batch, Tensors
from gpuseg._core.calls import public
from gpuseg._core.chunks import Chunk
from gpuseg._core.labels import MASKED
from gpuseg._core.parameters import check_number
from gpuseg._core.ranges import ValueRange, check_value_range
from gpuseg._core.roles import LABELS, Role, Stack
from gpuseg._core.seeds import check_seed
from gpuseg.ops.constants import table
from gpuseg.ops.image.resize import resize
from gpuseg.viz._pictures import check_color, colors_of, eight_bit_rgb

# Nine even steps of viridis (van der Walt and Smith; CC0), whose lightness rises steadily
HEAT_COLORS = (
    *((68, 1, 84), (71, 45, 123), (59, 82, 139), (44, 114, 142), (33, 145, 140)),
    *((40, 174, 128), (94, 201, 98), (173, 220, 48), (253, 231, 37)),
)


@public
def overlay_masks(
    images: Tensors,
    masks: Tensors,
    *,
    alpha: float = 0.5,
    color: Sequence[int] | None = None,
    seed: int = 0,
    value_range: ValueRange = None,
) -> Tensor | list[Tensor]:
    """Tint the images where the masks lie, as (1 - alpha) · image + alpha · colour, giving (..., 3, H, W) uint8.

    Args:
        images: (H, W), (C, H, W), (B, C, H, W), (B, C, D, H, W) or a list.
        masks: bool or uint8 ([B,] H, W); or ([B,] K, H, W), of which the smallest shows where they overlap;
            or a label map, whose -1 stays clear.
        color: RGB from 0 to 255, for all. By default mask or label k has that of `random_colors` for k and `seed`.
        value_range: (black, white) of the images. None settles it for each; see docs/conventions.md.

    >>> overlay_masks(torch.zeros(1, 2), torch.tensor([[True, False]]), color=(200, 0, 0))[0].tolist()
    [[100, 0]]
    """
    alpha, seed = check_number("alpha", alpha, maximum=1), check_seed(seed)
    channels = None if color is None else tuple(check_color(color))

    def draw(chunk: Chunk) -> Tensor:
        labels = chunk.labels
        if channels is None:
            layer = colors_of(labels, seed)
        else:
            layer = table(channels, torch.uint8, labels.device).view(3, *[1] * len(chunk.size))
        return _blended(chunk, layer, labels != MASKED, alpha)

    batch = Batch(images=images, value_range=value_range)
    return batch.add("masks", masks, LABELS._replace(check=_as_labels, key="labels")).map(draw, bytes_per_pixel=128)


@public
def overlay_heat(
    images: Tensors,
    heat: Tensors,
    *,
    alpha: float = 0.6,
    heat_range: ValueRange = None,
    value_range: ValueRange = None,
) -> Tensor | list[Tensor]:
    """Lay a heat map over the images, from purple through green to yellow, giving (..., 3, H, W) uint8.

    Args:
        images: (H, W), (C, H, W), (B, C, H, W), (B, C, D, H, W) or a list.
        heat: ([B,] h, w) or ([B,] 1, h, w) at any resolution, resized linearly. NaN and infinity stay clear.
        alpha: the map's opacity. At 1 it shows alone.
        heat_range: the values of the first and the last colour. By default each map's least and greatest.
        value_range: (black, white) of the images. None settles it for each; see docs/conventions.md.

    >>> overlay_heat(torch.zeros(1, 3), torch.tensor([[2.0, 7.0, torch.nan]]), alpha=1)[:, 0].T.tolist()
    [[68, 1, 84], [253, 231, 37], [0, 0, 0]]
    """
    alpha = check_number("alpha", alpha, maximum=1)
    try:
        ends = check_value_range(heat_range)
    except (TypeError, ValueError):
        raise ValueError(f"heat_range must be None or finite (low, high), low first, got {heat_range!r}") from None

    def draw(chunk: Chunk) -> Tensor:
        known = chunk["heat"].isfinite()
        levels = _levels(chunk["heat"].detach().double(), known, ends).masked_fill_(~known, 0)
        levels, coverage = resize(torch.cat([levels, known], dim=1).float(), chunk.size).unbind(1)
        return _blended(chunk, _heat_colors(levels / coverage.clamp(min=0.5)), coverage >= 0.5, alpha)

    batch = Batch(images=images, value_range=value_range, pads=False)
    role = Role(_check_heat, kind=lambda one: (one.shape, one.dtype))
    return batch.add("heat", heat, role).map(draw, bytes_per_pixel=128)


def _blended(chunk: Chunk, layer: Tensor, is_covered: Tensor, alpha: float) -> Tensor:
    """Mix a uint8 layer into the chunk's pictures. Whole numbers round alike on every device."""
    picture, opacity = eight_bit_rgb(chunk, chunk.mask).int(), is_covered[:, None].int() * round(alpha * 2**16)
    return picture.add_(((layer - picture) * opacity + 2**15) >> 16).to(torch.uint8)


def _levels(heat: Tensor, known: Tensor, ends: tuple[float, float] | None) -> Tensor:
    """Bring (B, 1, *grid) values to 0..1. A flat map is 0."""
    if ends is not None:
        return ((heat - ends[0]) * (1 / (ends[1] - ends[0]))).clamp_(0, 1)
    axes = tuple(range(1, heat.ndim))
    low, high = heat.where(known, torch.inf).amin(axes, True), heat.where(known, -torch.inf).amax(axes, True)
    return (heat - low) / (high - low).where(high > low, 1)


def _heat_colors(levels: Tensor) -> Tensor:
    """Return (B, 3, *size) uint8 for (B, *size) levels from 0 to 1, between the two nearest `HEAT_COLORS`."""
    colors, last = table(HEAT_COLORS, torch.float32, levels.device), len(HEAT_COLORS) - 1
    place = levels.clamp(0, 1) * last
    below = place.long().clamp_(max=last - 1)
    mixed = colors[below] + colors.diff(dim=0)[below] * (place - below)[..., None]
    return mixed.round_().to(torch.uint8).movedim(-1, 1)


def _as_labels(name: str, value: object, stack: Stack) -> Tensor:
    """Return masks as a (B, *size) label map, with -1 where there is none."""
    given = inputs.check_tensor(name, value)
    if given.is_floating_point() or given.is_complex():
        raise TypeError(f"{name} must be bool or labels, got {given.dtype}; pass {name} > 0.5, or use overlay_heat")
    given = given != 0 if given.dtype == torch.uint8 else given  # as files and pycocotools hold masks; it has no -1
    masks = given[None] if stack.single else given
    if given.dtype != torch.bool:
        return stack.aligned(name, given)
    if masks.shape[:1] + masks.shape[2:] != (len(stack.lead), *stack.size):
        return stack.aligned(name, given).long() - 1
    inputs.check_same_device(name, masks, stack.name, stack.lead)
    if not masks.shape[1]:
        return masks.new_full((len(masks), *stack.size), MASKED, dtype=torch.int64)
    order = masks.flatten(2).sum(2).argsort(dim=1, stable=True)
    item = torch.arange(len(masks), device=masks.device)[:, None]
    is_covered, smallest = masks[item, order].flatten(2).max(1)  # the first of equals
    return order.gather(1, smallest).masked_fill_(~is_covered, MASKED).unflatten(1, stack.size)


def _check_heat(name: str, value: object, stack: Stack) -> Tensor:
    given, dims = inputs.check_tensor(name, value), len(stack.size)
    inputs.check_real(name, given)
    inputs.check_same_device(name, given, stack.name, stack.lead)
    heat = given[None] if stack.single else given
    heat = heat[:, None] if heat.ndim == dims + 1 else heat
    if heat.ndim != dims + 2 or heat.shape[:2] != (len(stack.lead), 1) or 0 in heat.shape[2:]:
        expected = ", ".join([*([] if stack.single else [str(len(stack.lead))]), *"dhw"[-dims:]])
        raise ValueError(
            f"{name} must have shape ({expected}) to match images, got {tuple(given.shape)}; "
            "choose one channel, or sum over them"
        )
    return heat
