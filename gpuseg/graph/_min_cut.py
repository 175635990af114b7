"""The exact minimum s-t cut of pixel grids, by synchronous push-relabel."""

import torch
from torch import Tensor

from gpuseg.ops.grid import Offsets, steps_of

FAR = 2**30


def source_side(terminal: Tensor, links: Tensor, offsets: Offsets) -> Tensor:
    """Return the (B, *size) smallest source side of a minimum cut.

    `terminal` (B, *size) int32 is the source capacity minus the sink capacity. `links` (B, K, *size) int32 holds at
    `[:, k]` the capacity between each pixel and the one at `offsets[k]` from it, ignored off the grid.
    """
    steps = steps_of(offsets, tuple(terminal.shape[1:]))
    forward = links.movedim(1, 0).clone(memory_format=torch.contiguous_format)
    for plane, offset in zip(forward, offsets, strict=True):
        for axis, move in enumerate(offset, start=1):
            if move:
                plane.select(axis, -1 if move > 0 else 0).zero_()
    forward = forward.flatten(1)
    backward = torch.stack([plane.roll(step) for plane, step in zip(forward, steps, strict=True)])
    arcs = [
        *zip(forward, backward, steps, strict=True),
        *zip(backward, forward, [-step for step in steps], strict=True),
    ]
    excess = -terminal.flatten()
    while True:
        height = (excess >= 0).int() * FAR
        closed = [(out == 0).int() * FAR + 1 for out, _, _ in arcs]
        while True:
            before = height.clone()
            for cost, (_, _, step) in zip(closed, arcs, strict=True):
                height.clamp_max_(height.roll(-step).clamp_max_(FAR - 2) + cost)
            if torch.equal(before, height):
                break
        reached = height < FAR - 1
        if not (reached & (excess > 0)).any():
            return reached.view(terminal.shape)
        downhill = [(height.roll(-step) < height).int() for _, _, step in arcs]
        for _ in range(8):
            for down, (out, back, step) in zip(downhill, arcs, strict=True):
                pushed = excess.clamp_min(0).clamp_max_(out).mul_(down)
                out -= pushed
                excess -= pushed
                pushed = pushed.roll(step)
                back += pushed
                excess += pushed
