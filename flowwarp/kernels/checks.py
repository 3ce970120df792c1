"""What the op accepts, with messages that say what to change."""

import operator
from typing import SupportsIndex

import torch
from torch import Tensor

# csrc/common/step.h has the same limits.
MAX_PIXELS, MAX_SIDE, MAX_CHANNELS = 2**27, 2**21, 2**16
MAX_VALUES = 2**32  # of one frame of noise, or of one clip's latents: 16 GiB
SEED_END, STEP_END = 2**63, 2**32


def check_count(name: str, value: SupportsIndex, end: int) -> int:
    """`value` as an int in [0, end), where `end` is a power of two."""
    try:
        value = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if not 0 <= value < end:
        raise ValueError(f"{name} must be from 0 to 2**{end.bit_length() - 1} - 1, got {value}")
    return value


def check_positive(name: str, value: SupportsIndex) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more, got {value!r}")
    return operator.index(value)


def check_frame(channels: int, height: int, width: int) -> None:
    if channels < 1 or height < 1 or width < 1:
        raise ValueError(f"noise must not be empty, got {channels} channels of {height}x{width}")
    if height > MAX_SIDE or width > MAX_SIDE or height * width > MAX_PIXELS:
        raise ValueError(
            f"noise can have {MAX_PIXELS:,} pixels and {MAX_SIDE:,} on a side, got {height}x{width}"
        )
    if channels > MAX_CHANNELS:
        raise ValueError(f"noise can have {MAX_CHANNELS:,} channels, got {channels:,}")
    check_values("a frame of noise", channels * height * width)


def check_values(name: str, count: int) -> None:
    if count > MAX_VALUES:
        raise ValueError(f"{name} can have {MAX_VALUES:,} values, got {count:,}")


def check_tensors(
    noise: Tensor,
    density: Tensor,
    flow: Tensor,
    backward_flow: Tensor | None,
    offset: Tensor | None,
) -> None:
    """Reads shapes, types and devices only, so it also serves fake tensors."""
    if noise.dim() not in (3, 4):
        raise ValueError(
            f"noise must have shape [C, H, W] or [B, C, H, W], got {list(noise.shape)}"
        )
    *batch, channels, height, width = noise.shape
    check_frame(channels, height, width)
    field, device = (*batch, 2, height, width), noise.device
    for name, tensor, shape in (
        ("noise", noise, noise.shape),
        ("density", density, (*batch, height, width)),
        ("flow", flow, field),
        ("backward_flow", backward_flow, field),
        ("offset", offset, field),
    ):
        if tensor is None:
            continue
        if tensor.dtype != torch.float32:
            raise TypeError(f"{name} must be float32, got {tensor.dtype}; pass {name}.float()")
        if tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device}, but noise is on {device}")
        if tensor.shape != shape:
            message = (
                f"{name} must have shape {list(shape)} to match noise, got {list(tensor.shape)}"
            )
            if shape is field and tensor.shape == (*batch, height, width, 2):
                message += f". It looks channels-last; pass {name}.movedim(-1, -3)"
            raise ValueError(message)
