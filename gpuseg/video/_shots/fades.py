"""Finds fades through black or white. A fade may last any time, so five frame numbers are carried between calls."""

import torch
from torch import Tensor

from gpuseg.video._shots.thumbnails import contrast
from gpuseg.video._shots.tuning import TUNING

MARKS = 5  # the latest frame that was: textured, lit, blank, the first blank after a lit one, a cut; or -1


def fade_middles(
    pictures: Tensor, numbers: Tensor, cuts: Tensor, marks: Tensor, max_flash: int
) -> tuple[Tensor, Tensor]:
    """Return (B, T), the middle of the blank frames at each frame that ends a fade and -1 elsewhere, and new marks.

    `numbers` (T,) are the frames' places in the stream, `pictures` (B, T + 1, C, S, S) have one more frame at the end,
    `cuts` is (B, T) and `marks` (B, MARKS).
    """

    def latest(happens: Tensor, mark: int) -> Tensor:
        """(B, 1 + T): the latest such frame before each frame, and after the last."""
        return torch.cat([marks[:, mark, None], torch.where(happens, numbers, -1)], 1).cummax(1).values

    level, contrasts = pictures[:, :-1].mean((2, 3, 4)), contrast(pictures)
    spread, emerging = contrasts[:, :-1], contrasts[:, 1:] > TUNING.emerging * contrasts[:, :-1]
    textured = spread > TUNING.lit_contrast
    last_textured = latest(textured, 0)
    lit = textured | ((level > TUNING.lit_margin) & (level < 255 - TUNING.lit_margin))
    white = (level > 255 - TUNING.blank_margin) & (last_textured[:, :-1] >= 0)  # only a picture can fade to white
    blank = (spread < TUNING.blank_contrast) & ((level < TUNING.blank_margin) | white)
    last_lit, last_blank = latest(lit, 1), latest(blank, 2)
    first_blank = latest(blank & (last_blank < last_lit)[:, :-1], 3)
    last_cut = latest(cuts, 4)

    began = last_lit[:, :-1]
    ends = lit & (began >= 0) & (last_blank[:, :-1] > began)
    ends &= emerging | (numbers - began > max_flash + 1)  # not a few lost frames
    ends &= last_cut[:, 1:] <= began  # nor reported as a cut already
    middles = (first_blank + last_blank + 1)[:, :-1] // 2
    marks = torch.stack([mark[:, -1] for mark in (last_textured, last_lit, last_blank, first_blank, last_cut)], 1)
    return torch.where(ends, middles, -1), marks
