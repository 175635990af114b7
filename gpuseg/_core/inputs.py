"""Checks that bring one image, mask or label tensor into its batched form."""

import torch
from torch import Tensor

WHITE = {torch.bool: 1, torch.uint8: 255, torch.uint16: 65535}  # floats have 1 as white
LARGEST_VALUE = 1e15  # squared differences in 8-bit units stay finite in float32


def check_tensor(name: str, value: object) -> Tensor:
    """Return `value` as a plain tensor, without a subclass such as torchvision's `Image`."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(value).__name__}; convert it with torch.as_tensor")
    return value if type(value) is Tensor else value.as_subclass(Tensor)


def check_integer_tensor(name: str, value: object) -> Tensor:
    tensor = check_tensor(name, value)
    if tensor.is_floating_point() or tensor.is_complex():
        raise TypeError(f"{name} must hold integers, got {tensor.dtype}; convert it with .long()")
    return tensor


def check_same_device(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    if tensor.device != other.device:
        raise ValueError(
            f"{name} is on {tensor.device} and {other_name} on {other.device}; move one of them with .to()"
        )


def batched_images(name: str, value: object) -> tuple[Tensor, bool]:
    """Return images as (B, C, H, W) or (B, C, D, H, W), and whether the batch axis was added."""
    images = check_tensor(name, value)
    shape = tuple(images.shape)
    if not 2 <= len(shape) <= 5:
        raise ValueError(f"{name} must be (H, W), (C, H, W), (B, C, H, W) or (B, C, D, H, W), got {shape}")
    if images.dtype not in WHITE and not images.is_floating_point():
        raise TypeError(
            f"{name} has dtype {images.dtype}, whose range is unknown; pass uint8, uint16, bool, "
            f"or floats with 1 as white, such as {name}.float() / 255"
        )
    if len(shape) > 2 and shape[-1] <= 4 < min(shape[-3:-1]):
        raise ValueError(
            f"{name} of shape {shape} looks channels-last; put the channels first with "
            f"{name}.movedim(-1, {-4 if len(shape) == 5 else -3}), or permute"
        )
    single = len(shape) < 4
    images = images[(None,) * (4 - len(shape))] if single else images
    if 0 in images.shape[1:]:
        raise ValueError(f"{name} must have at least one channel and one pixel, got shape {shape}")
    return images, single


def batched_labels(name: str, value: object) -> tuple[Tensor, bool]:
    """Return label maps as (B, H, W) or (B, D, H, W), and whether the batch axis was added."""
    labels = check_integer_tensor(name, value)
    if not 2 <= labels.ndim <= 4:
        raise ValueError(f"{name} must be (H, W), (B, H, W) or (B, D, H, W), got {tuple(labels.shape)}")
    single = labels.ndim == 2
    if 0 in labels.shape[0 if single else 1 :]:
        raise ValueError(f"{name} must have at least one pixel, got shape {tuple(labels.shape)}")
    return labels[None] if single else labels, single


def check_mask(name: str, value: object) -> Tensor:
    mask = check_tensor(name, value)
    if mask.dtype != torch.bool:
        raise TypeError(f"{name} must be bool, True where it keeps, got {mask.dtype}; pass {name} != 0")
    return mask


def scaled_pixels(images: Tensor, mask: Tensor | None, white: float, name: str = "images") -> Tensor:
    """Return (B, C, ...) images as contiguous float32 with white at `white`, and zero outside the mask.

    Each value is rounded once, alike on every device. Floats that are not finite are refused.
    """
    factor = white / WHITE.get(images.dtype, 1)
    # CUDA divides by a scalar through its reciprocal, so a fractional factor is applied in float64.
    exact_in_float32 = factor.is_integer() and images.dtype != torch.float64
    dtype = torch.float32 if exact_in_float32 else torch.float64
    pixels = images.detach().to(dtype, memory_format=torch.contiguous_format, copy=True)
    if mask is not None:
        pixels.masked_fill_(~mask[:, None], 0)
    if images.is_floating_point() and pixels.numel():
        _check_values(name, pixels)
    return (pixels if factor == 1 else pixels.mul_(factor)).float()


def _check_values(name: str, pixels: Tensor) -> None:
    low, high = pixels.aminmax()
    largest = torch.maximum(-low, high).item()
    if not largest <= LARGEST_VALUE:
        found = f"a value of magnitude {largest:.3g}" if largest < torch.inf else "NaN or infinity"
        raise ValueError(
            f"{name} must be finite and within ±{LARGEST_VALUE:g}, got {found}; "
            "replace those pixels (torch.nan_to_num), or leave them out with mask="
        )
