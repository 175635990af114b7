"""Which pixels are neighbours, and how to reach them in a tensor of maps."""

import itertools

from torch import Tensor

from gpuseg._core.parameters import check_choice, check_integer

Offsets = tuple[tuple[int, ...], ...]

# One offset for each pair of opposite neighbours, in the order that breaks ties between equal weights.
# In images it is scikit-image's: right, down, down-right, up-right (given here from its upper pixel).
_FORWARD = [offset for offset in itertools.product((-1, 0, 1), repeat=3) if offset > (0, 0, 0)]
_VOLUME = tuple(sorted(_FORWARD, key=lambda offset: sum(map(abs, offset))))
_IMAGE = ((0, 1), (1, 0), (1, 1), (1, -1))
OFFSETS: dict[int, dict[int, Offsets]] = {  # by the number of axes, then of neighbours
    2: {4: _IMAGE[:2], 8: _IMAGE},
    3: {6: _VOLUME[:3], 26: _VOLUME},
}


def check_connectivity(connectivity: object, dims: int, *, fuller: bool = False) -> int:
    """Return the number of neighbours. None stands for those that share a side or, with `fuller`, a corner."""
    if connectivity is None:
        return max(OFFSETS[dims]) if fuller else min(OFFSETS[dims])
    count = check_integer("connectivity", connectivity, minimum=0)
    check_choice(f"connectivity of {'images' if dims == 2 else 'volumes'}", count, OFFSETS[dims])
    return count


def axis_offsets(dims: int, gap: int = 1) -> Offsets:
    """Return the offset of `gap` pixels along each of `dims` axes."""
    return tuple(tuple(gap * (other == axis) for other in range(dims)) for axis in range(dims))


def neighbour_slices(offset: tuple[int, ...]) -> tuple[tuple, tuple]:
    """Return two slicings of (..., *size) maps that pair each pixel with the one at `offset` from it."""
    here = (slice(max(-move, 0), -move if move > 0 else None) for move in offset)
    there = (slice(max(move, 0), move if move < 0 else None) for move in offset)
    return (..., *here), (..., *there)


def clear_off_grid_(plane: Tensor, offset: tuple[int, ...]) -> Tensor:
    """Zero the pixels of a (B, *size) plane whose neighbour at `offset` is off the grid."""
    for axis, move in enumerate(offset, start=1):
        if move:
            plane.select(axis, -1 if move > 0 else 0).zero_()
    return plane
