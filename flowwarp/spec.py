"""The shapes of video models' latents, and the layouts in which their pipelines take them."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import torch
from torch import Tensor

from flowwarp.kernels.checks import check_positive

type Size = tuple[int, int]  # height and width
GRID = 8  # noise pixels along each side of a latent cell, by default
MIN_FPS, MAX_FPS = 0.01, 1000


def check_fps(fps: float) -> float:
    if not MIN_FPS <= fps <= MAX_FPS:
        raise ValueError(f"fps must be from {MIN_FPS} to {MAX_FPS}, got {fps}")
    return fps


@dataclass(frozen=True)
class LatentSpec:
    """A VAE's latents: `channels`, each cell `spatial` pixels wide and `temporal` frames long.

    Frame 0 has a latent to itself. Files are fitted to `size` (height, width) and `num_frames` at
    `fps`. `layout` is the order of axes in the pipeline's `latents=`, or "BNC" for one token per
    cell. The pipeline pads latent frames at the front to a multiple of `temporal_patch`.
    """

    channels: int
    spatial: int
    temporal: int
    _: KW_ONLY
    size: Size | None = None
    num_frames: int | None = None
    fps: float | None = None
    layout: Literal["BCTHW", "BTCHW", "BNC"] = "BCTHW"
    temporal_patch: int = 1

    def __post_init__(self) -> None:
        for name in ("channels", "spatial", "temporal", "temporal_patch"):
            check_positive(name, getattr(self, name))
        if self.fps is not None:
            check_fps(self.fps)
        if self.layout not in ("BCTHW", "BTCHW", "BNC"):
            raise ValueError(f"layout must be BCTHW, BTCHW or BNC, got {self.layout!r}")

    def latent_frames(self, num_frames: int, given: str = "frames") -> int:
        """Counts the latent frames for `num_frames`, or raises if the model cannot make that many.

        `given` is what the error message counts: "frames", or "flows", of which there is one fewer.
        """
        groups, extra = divmod(num_frames - 1, self.temporal)
        if extra:
            shift = given == "flows"
            below = num_frames - extra - shift
            raise ValueError(
                f"this model takes {self.temporal}k{'' if shift else '+1'} {given}, got "
                f"{num_frames - shift}; the nearest valid counts are {below} and "
                f"{below + self.temporal}"
            )
        return groups + 1

    def video_shape(self, noise: Tensor) -> tuple[Size, int]:
        """Gives the size and the number of frames of the video that this latent noise is for."""
        frames, _, height, width = noise.shape[-4:]
        return (height * self.spatial, width * self.spatial), (frames - 1) * self.temporal + 1

    def latent_size(self, size: Size) -> Size:
        height, width = size
        cell = self.spatial
        if height % cell or width % cell:
            below = "x".join(str(max(cell, side // cell * cell)) for side in size)
            above = "x".join(str(-(-side // cell) * cell) for side in size)
            raise ValueError(
                f"this model takes a height and width that are multiples of {cell}, got "
                f"{height}x{width}; the nearest valid sizes are {below} and {above}"
            )
        return height // cell, width // cell

    def noise_size(self, size: Size, grid: int = GRID) -> Size:
        """Gives the size of the noise that is warped, before it is pooled into latent cells."""
        rows, columns = self.latent_size(size)
        return rows * grid, columns * grid


PRESETS = {
    "cogvideox": LatentSpec(16, 8, 4, size=(480, 720), num_frames=49, fps=8, layout="BTCHW"),
    "cogvideox-1.5": LatentSpec(
        16, 8, 4, size=(768, 1360), num_frames=81, fps=16, layout="BTCHW", temporal_patch=2
    ),
    "wan2.1": LatentSpec(16, 8, 4, size=(480, 832), num_frames=81, fps=16),
    "wan2.2-5b": LatentSpec(48, 16, 4, size=(704, 1280), num_frames=121, fps=24),
    "hunyuan": LatentSpec(16, 8, 4, size=(720, 1280), num_frames=129, fps=15),
    "ltx": LatentSpec(128, 32, 8, size=(512, 704), num_frames=161, fps=25, layout="BNC"),
    "animatediff": LatentSpec(4, 8, 1, size=(512, 512), num_frames=16, fps=8),
    "modelscope": LatentSpec(4, 8, 1, size=(256, 256), num_frames=16, fps=8),
}


def spec_of(model: str | LatentSpec) -> LatentSpec:
    if isinstance(model, LatentSpec):
        return model
    if not isinstance(model, str) or model not in PRESETS:
        raise ValueError(
            f"unknown model {model!r}; pass a LatentSpec or one of {', '.join(PRESETS)}"
        )
    return PRESETS[model]


def batch_of(noise: Tensor, spec: LatentSpec) -> Tensor:
    if not isinstance(noise, Tensor) or not noise.is_floating_point():
        got = noise.dtype if isinstance(noise, Tensor) else type(noise).__name__
        raise TypeError(f"noise must be a floating-point tensor, got {got}")
    if noise.dim() not in (4, 5) or noise.shape[-3] != spec.channels or noise.numel() == 0:
        raise ValueError(
            f"this model takes noise of shape [T, {spec.channels}, h, w], got {list(noise.shape)}"
        )
    return noise if noise.dim() == 5 else noise[None]


def to_layout(batch: Tensor, spec: LatentSpec) -> Tensor:
    # The pipeline drops the padding before it decodes. Copies of frame 0 add no motion.
    batch = torch.cat([batch[:, :1]] * (-batch.shape[1] % spec.temporal_patch) + [batch], 1)
    if spec.layout == "BNC":
        return batch.movedim(2, -1).flatten(1, 3).contiguous()
    return batch.transpose(1, 2).contiguous() if spec.layout == "BCTHW" else batch


def from_layout(latents: Tensor, spec: LatentSpec, frames: int, cells: Size) -> Tensor:
    """Undoes `to_layout`."""
    if spec.layout == "BNC":
        latents = latents.unflatten(1, (-1, *cells)).movedim(-1, 2)
    return (latents.transpose(1, 2) if spec.layout == "BCTHW" else latents)[:, -frames:]
