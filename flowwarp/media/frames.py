"""Frames in memory, in any of the forms that people hold them, as uint8 RGB [H, W, 3]."""

import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array: TypeAlias = NDArray[Any]
Frame: TypeAlias = Array | Tensor  # uint8 RGB [H, W, 3]; a tensor if it is not on the CPU

CHANNEL_COUNTS = (1, 3, 4)  # grey, RGB and RGBA
BACKGROUND = 128  # the grey that shows through what is transparent
OVERSHOOT = 0.5  # bicubic resizing and VAEs go somewhat past the ends of their range


def as_tensor(data: Any, name: str) -> Tensor:
    """A tensor, an array or a Pillow image as a tensor, sharing its memory where that can be."""
    if isinstance(data, Tensor):
        return data.detach()
    if hasattr(data, "convert"):  # Pillow, which would clip deep grey rather than scale it
        usual = "I;16" if data.mode == "I" else "RGBA" if data.has_transparency_data else "RGB"
        is_ready = data.mode in (usual, "F") or data.mode.startswith("I;16")
        data = np.asarray(data if is_ready else data.convert(usual))
    if not isinstance(data, np.ndarray):
        raise TypeError(f"{name} must be a tensor or an array, got {type(data).__name__}")
    if min(data.strides, default=0) < 0 or not data.dtype.isnative:
        data = np.array(data, data.dtype.newbyteorder("="), order="C")
    if data.flags.writeable:
        return torch.from_numpy(data)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that it is read-only; it is only read
        return torch.from_numpy(data)


def channels_last(frame: Tensor) -> Tensor:
    if frame.dim() == 2:
        return frame[..., None]
    if frame.dim() == 3 and frame.shape[2] in CHANNEL_COUNTS and frame.shape[0] != 3:
        return frame
    if frame.dim() == 3 and frame.shape[0] in CHANNEL_COUNTS:
        return frame.movedim(0, -1)
    raise ValueError(
        f"each frame must be [C, H, W] or [H, W, C] with 1, 3 or 4 channels, got "
        f"{list(frame.shape)}. In a video tensor, time comes before channels"
    )


def black_and_white(frames: Sequence[Tensor]) -> tuple[float, float]:
    """The values that stand for black and white in a whole clip."""
    dtype = frames[0].dtype
    if dtype in (torch.uint8, torch.uint16):
        return 0, torch.iinfo(dtype).max
    if not dtype.is_floating_point:
        raise TypeError(f"frames must be uint8 or floating point, got {dtype}")
    # Scanned in the order of their memory, which is several times faster.
    bounds = [
        bound for f in frames for bound in (f if f.is_contiguous() else f.movedim(-1, 0)).aminmax()
    ]
    least, most = map(float, torch.stack(bounds).aminmax())
    if not -1 - OVERSHOOT <= least <= most <= 1 + OVERSHOOT:
        raise ValueError(
            f"float frames must lie in [0, 1] or [-1, 1], got values from {least:g} to {most:g}"
        )
    # A dip below zero does not make a [0, 1] clip the other kind.
    return -1 if least < -OVERSHOOT / 2 else 0, 1


class Frames:
    """One clip. Each frame is converted when it is asked for, so the clip is never copied."""

    def __init__(self, frames: Sequence[Any] | Tensor) -> None:
        self.frames = [channels_last(as_tensor(frame, "each frame")) for frame in frames]
        if not self.frames or self.frames[0].numel() == 0:
            raise ValueError("the video has no frames, or empty ones")
        first = self.frames[0]
        self.size = first.shape[0], first.shape[1]
        for index, frame in enumerate(self.frames):
            if frame.shape[:2] != self.size or frame.dtype != first.dtype:
                raise ValueError(
                    f"frame {index} is {frame.shape[0]}x{frame.shape[1]} {frame.dtype}, but "
                    f"frame 0 is {self.size[0]}x{self.size[1]} {first.dtype}"
                )
        self.black, self.white = black_and_white(self.frames)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> Frame:
        from flowwarp.media.images import to_rgb

        frame = self.frames[index]
        if frame.dtype != torch.uint8:
            scale = 255 / (self.white - self.black)
            levels = frame.float().mul(scale).add_(0.5 - self.black * scale).clamp_(0, 255)
            frame = levels.to(torch.int16).to(torch.uint8)  # by int16, which vectorises
        if frame.is_cpu:
            return to_rgb(frame.numpy())
        if frame.shape[2] == 4:
            shown = (frame[..., :3].float() - BACKGROUND) * (frame[..., 3:] / 255) + BACKGROUND
            return shown.round_().byte()
        return frame.expand(-1, -1, 3)


def on_host(frames: Sequence[Frame]) -> list[Array]:
    """Frames of one size as arrays. Those on a GPU come in one transfer, and so with one wait."""
    away = [frame for frame in frames if isinstance(frame, Tensor)]
    fetched = iter(torch.stack([f.to(away[0].device) for f in away]).cpu().numpy() if away else ())
    return [next(fetched) if isinstance(frame, Tensor) else frame for frame in frames]


def on_device(frame: Frame, device: torch.device) -> Tensor:
    """A tensor, which may share the frame's memory."""
    # An upload from pageable memory is staged before it returns, but CUDA need not wait for it.
    return as_tensor(frame, "frame").to(device, non_blocking=device.type == "cuda")
