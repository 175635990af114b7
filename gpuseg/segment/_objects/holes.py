"""The holes of a foreground: parts of the ground that reach neither the frame nor the mask's edge."""

import torch
from torch import Tensor

from gpuseg.ops.reduce.extremes import scatter_max_, scatter_min_
from gpuseg.regions.internal import find_parts


def find_holes(is_object: Tensor, inside: Tensor, is_dark: Tensor) -> tuple[Tensor, Tensor]:
    """Return the flat places of the holes' pixels in (B, *size) maps, and each one's hole: 0 unless most `is_dark`.

    In a volume, a hole is closed on all sides.
    """
    # With what lies outside as ground too, and a margin of it, all that is open joins the first part.
    margins = (1, 1) * (inside.ndim - 1)
    walls = torch.nn.functional.pad(is_object, margins)
    parts = find_parts(walls.view(torch.int8).neg().flatten(0, 1)[None])
    part = parts.spread(parts.of_run).view(walls.shape)[(slice(None), *[slice(1, -1)] * (inside.ndim - 1))].flatten()
    places = (part > 1).nonzero()[:, 0]
    hole = part.index_select(0, places).long()
    votes = torch.stack([~inside.flatten()[places], 2 * is_dark.flatten()[places] - 1])
    masked, darker = votes.new_zeros(2, len(parts.of_run) + 1).scatter_add_(1, hole.expand(2, -1), votes)[:, hole]
    kept = (masked == 0).nonzero()[:, 0]
    return places[kept], (hole * (darker > 0))[kept]


def fill_own_holes_(labels: Tensor, places: Tensor, hole: Tensor) -> None:
    """Give each hole the label of the object around it, if there is only one. A gap between several stays ground."""
    if not len(places):
        return
    flat = labels.view(-1)
    around = torch.stack([flat[places + move] for stride in labels.stride()[1:] for move in (-stride, stride)])
    names, hole = hole.unique(return_inverse=True)
    none = len(flat)
    highest = scatter_max_(torch.full_like(names, -1), hole, around.amax(0))
    lowest = scatter_min_(torch.full_like(names, none), hole, around.where(around >= 0, none).amin(0))
    flat[places] = highest.where(highest == lowest, -1)[hole]
