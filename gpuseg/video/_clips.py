"""The clips that video functions take."""

from torch import Tensor

from gpuseg._core.inputs import batched_images, check_tensor


def check_frames(frames: object) -> tuple[Tensor, bool]:
    """Return clips as (B, T, C, H, W), and whether the axis of streams was added. B and T may be 0."""
    frames = check_tensor("frames", frames)
    if frames.ndim not in (4, 5):
        raise ValueError(
            f"frames must be (T, C, H, W) or (B, T, C, H, W), got {tuple(frames.shape)}; "
            "pass one frame as frame[None], and grey (T, H, W) frames as frames[:, None]"
        )
    # A frame is checked as an image is; a view of none of them will do.
    batched_images("frames", frames if frames.ndim == 4 else frames[:0].flatten(0, 1))
    return (frames[None], True) if frames.ndim == 4 else (frames, False)
