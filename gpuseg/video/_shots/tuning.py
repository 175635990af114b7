"""The shot detector's tuned constants. A level is 1/255 of white, and a cell is one of a thumbnail's 32x32."""

from typing import NamedTuple


class Neighbours(NamedTuple):
    """The changes from frame to frame that a change is compared with."""

    radius: int  # how many on each side
    rank: int  # which of them, from the largest, is the usual one: those above it may be cuts too


class ShotTuning(NamedTuple):
    # How large and sudden a change is. Its excess is change / (the usual change + noise).
    least_change: float = 5  # levels: a cell that changes by less may be noise
    least_share: float = 0.15  # share of the cells: a small object changes fewer
    whole_share: float = 0.75  # share of the cells: an overlay changes fewer
    noise: float = 0.25  # levels of change that any frame may have
    near: Neighbours = Neighbours(radius=3, rank=3)  # frames: leaves room for short shots
    far: Neighbours = Neighbours(radius=8, rank=2)  # frames: sees past repeated frames
    sudden: float = 1.6  # excess: camera motion seldom changes its pace by so much in one frame
    alone: float = 5  # excess: past it, nothing around the change comes near it
    least_factor: float = 0.75  # thresholds: one change among many, as in animation, must be total
    most_factor: float = 1.3  # thresholds: a change unlike any around it is a cut even if an overlay stays
    two_way_factor: float = 1.6  # thresholds: for a change that is alone, and both brightens and darkens
    glare: float = 225  # levels: a cell above it is washed out
    glare_share: float = 0.35  # share of the cells that a flash adds to those

    # How alike two pictures are
    max_shift: int = 12  # cells that the camera may move between frames
    max_bump: int = 5  # cells, for a camera that is at rest before and after: further is a jump cut
    band: tuple[float, float] = (0.6, 2.0)  # cells: the sigmas between which detail outlasts noise and lighting
    contrast_sigma: float = 2.5  # cells over which local contrast is taken, so that all parts weigh alike
    grain: float = 1.5  # levels of local contrast that are taken for noise
    bar: float = 3  # levels by which a compressed letterbox bar may vary
    least_energy: float = 0.005  # mean square of detail: fainter pictures correlate with nothing
    bare: float = 0.05  # mean square of detail: below it, as on plain cards, only colours can be compared
    bare_contrast: float = 16  # levels that two plain cards may differ by and be the same

    # Fades. The gap between blank and lit keeps a dim, flickering scene from fading again and again.
    blank_contrast: float = 4  # levels: a frame with less shows nothing
    lit_contrast: float = 8  # levels: a frame with more shows a picture
    blank_margin: float = 20  # levels of the mean from black or white, within which a frame may be blank
    lit_margin: float = 32  # levels, likewise, beyond which it is lit
    emerging: float = 1.2  # factor of contrast a frame: a picture fades in, where lost frames end at once


TUNING = ShotTuning()
