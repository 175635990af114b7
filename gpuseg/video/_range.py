"""The black and white of video streams, which each takes from its first frame that is not flat, and then keeps."""

from typing import NamedTuple

import torch
from torch import Tensor

from gpuseg._core.inputs import WHITE, Limits, check_finite, check_magnitude
from gpuseg._core.ranges import has_fixed_range, in_unit_window, settle, unless_own
from gpuseg.ops.constants import table

KEYS = ("value_range", "range_settled")  # in a state_dict
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class StreamRanges(NamedTuple):
    settled: tuple[bool, ...] = ()  # for each stream; empty before the first frame
    limits: Tensor | None = None  # (B, 2) float64, with zeros for the dtype's own range; None if all have that

    def after(self, clips: Tensor, given: tuple[float, float] | None) -> tuple["StreamRanges", Limits]:
        """Return the ranges once (B, T, C, H, W) clips are seen, and the frames' limits, as a tensor (B, T, 2).

        Floats that are not finite are refused. It waits once for floats, and for wide integers until all settle.
        """
        streams, length = clips.shape[:2]
        if given is not None:
            check_finite("frames", clips, can_mask=False)
            limits = None if unless_own(given, clips.dtype) is None else table((given,), torch.float64, clips.device)
            kept = StreamRanges((True,) * streams, None if limits is None else limits.expand(streams, 2))
            return kept, unless_own(given, clips.dtype)
        settled = self.settled or (False,) * streams
        limits = None if self.limits is None else self.limits.to(clips.device)
        if all(settled) or has_fixed_range(clips.dtype):
            check_finite("frames", clips, can_mask=False)
            kept = StreamRanges((True,) * streams, limits)
            return kept, None if limits is None else _filled(limits, clips).expand(-1, length, 2)

        low, high, firsts = _extremes_and_firsts(clips)
        firsts = [0 if done else first for done, first in zip(settled, firsts, strict=True)]
        now = tuple(first < length for first in firsts)
        if limits is None and clips.is_floating_point() and in_unit_window(low, high, clips.shape[2]):
            return StreamRanges(now), None
        first = table(tuple(firsts), torch.int64, clips.device)
        chosen = storable(clips)[torch.arange(streams, device=clips.device), first.clamp(max=length - 1)]
        found = settle(chosen.view(clips.dtype), None)
        is_new = table(tuple(new and not old for old, new in zip(settled, now, strict=True)), torch.bool, clips.device)
        limits = found.where((is_new & (found != _own(clips)).any(1))[:, None], 0 if limits is None else limits)
        # Until then each frame has its own, which its first pixel tells.
        flat = settle(clips[..., :1, :1].flatten(0, 1), None).view(streams, length, 2)
        is_early = torch.arange(length, device=clips.device) < first[:, None]
        return StreamRanges(now, limits), flat.where(is_early[..., None], _filled(limits, clips))

    def saved(self, prefix: str) -> dict[str, Tensor]:
        settled = torch.tensor(self.settled, dtype=torch.bool, device="cpu")
        limits = settled.new_zeros(len(settled), 2, dtype=torch.float64) if self.limits is None else self.limits.clone()
        return {prefix + key: value for key, value in zip(KEYS, (limits, settled), strict=True)}

    @staticmethod
    def loaded(saved: dict[str, Tensor], streams: int) -> "StreamRanges":
        """Read the ranges of a state that has seen frames. Format 1 has none, and took every dtype at its own."""
        if not any(key in saved for key in KEYS):
            return StreamRanges((True,) * streams)
        limits, settled = (saved[key].detach() for key in KEYS)
        if limits.shape != (streams, 2) or settled.shape != (streams,):
            raise ValueError(
                f"value_range and range_settled must be ({streams}, 2) and ({streams},), "
                f"got {tuple(limits.shape)} and {tuple(settled.shape)}"
            )
        return StreamRanges(tuple(settled.bool().tolist()), limits.double().clone() if limits.any() else None)


def limits_at(limits: Limits, *index: int | slice) -> Limits:
    """Return the limits of some streams and frames."""
    return limits[index] if isinstance(limits, Tensor) else limits


def storable(frames: Tensor) -> Tensor:
    """View wide unsigned integers as signed ones, which PyTorch can index and reduce."""
    return frames.view(_SIGNED.get(frames.dtype, frames.dtype))


def _own(clips: Tensor) -> Tensor:
    return table((0, WHITE.get(clips.dtype, 1)), torch.float64, clips.device)


def _filled(limits: Tensor, clips: Tensor) -> Tensor:
    """Return (B, 1, 2) limits, with the dtype's own in place of zeros."""
    return limits.where(limits[:, :1] < limits[:, 1:], _own(clips))[:, None]


def _extremes_and_firsts(clips: Tensor) -> tuple[float, float, list[int]]:
    """Check floats, and return their extremes, and each stream's first frame that is not flat, or T. Waits once."""
    low, high = storable(clips).amin((3, 4)), storable(clips).amax((3, 4))  # (B, T, C)
    times = torch.arange(clips.shape[1], device=clips.device)
    firsts = times.where((low != high).any(2), len(times)).amin(1)
    least, most, *numbers = torch.cat([torch.stack([low.amin(), high.amax()]).double(), firsts]).tolist()
    if clips.is_floating_point():
        check_magnitude("frames", max(-least, most), can_mask=False)
    return least, most, [int(number) for number in numbers]
