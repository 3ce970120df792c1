"""From a clip's motion to its latent noise: step, pool, reduce over time, degrade."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, TypeAlias, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from flowwarp.flow.fields import FlowPair
from flowwarp.kernels.checks import check_frame, check_positive, check_values
from flowwarp.noise.degradation import check_degradation, degrade_in_place
from flowwarp.noise.state import NoiseState
from flowwarp.spec import LatentSpec

Reduction: TypeAlias = Literal["nearest", "blend", "blend_norm"]
Progress: TypeAlias = Callable[[int, int], object]  # steps done, and steps in all

REDUCTIONS: tuple[str, ...] = get_args(Reduction)
GRID = 8  # noise pixels along a latent cell
# The flows of several steps are made at once, up to this many pixels. A CPU wants them to stay in
# cache, and a GPU wants few launches.
CPU_CHUNK, GPU_CHUNK = 2**21, 2**23


class Plan:
    """The checked shapes and options of one job."""

    def __init__(
        self,
        spec: LatentSpec,
        size: tuple[int, int],
        num_frames: int,
        *,
        degradation: float = 0.0,
        grid: int = GRID,
        step_per_frame: bool = False,
        reduction: Reduction = "nearest",
    ) -> None:
        if reduction not in REDUCTIONS:
            raise ValueError(f"reduction must be one of {', '.join(REDUCTIONS)}, got {reduction!r}")
        grid = check_positive("grid", grid)
        self.spec, self.num_frames, self.grid, self.reduction = spec, num_frames, grid, reduction
        self.degradation = check_degradation(degradation)
        self.latent_frames = spec.latent_frames(num_frames)
        self.cells = spec.latent_size(size)
        self.noise_size = self.cells[0] * grid, self.cells[1] * grid
        check_frame(spec.channels, *self.noise_size)
        check_values("a clip's noise", self.latent_frames * spec.channels * math.prod(self.cells))
        if reduction == "blend_norm" and self.cells[0] < 2:
            raise ValueError("blend_norm needs latents at least 2 cells high")
        # Video frames to a step. The blends average over every frame, so they need them all.
        self.stride = 1 if step_per_frame or reduction != "nearest" else spec.temporal
        self.steps = (num_frames - 1) // self.stride

    def chunks(self, items: int, size: tuple[int, int], device: torch.device) -> Iterator[range]:
        """The steps, in runs whose flows to make at once from input of (height, width) `size`."""
        pixels = items * max(math.prod(size), math.prod(self.noise_size))
        length = max(1, (CPU_CHUNK if device.type == "cpu" else GPU_CHUNK) // pixels)
        return (range(self.steps)[first : first + length] for first in range(0, self.steps, length))

    def latent_of(self, frame: int) -> int | None:
        """The latent frame that a video frame's noise goes into, if any."""
        if self.reduction == "nearest":
            return None if frame % self.spec.temporal else frame // self.spec.temporal
        # Go-with-the-Flow's groups, not the VAE's: latent i starts at frame floor(i T / F).
        return ((frame + 1) * self.latent_frames - 1) // self.num_frames


def pool(noise: Tensor, grid: int) -> Tensor:
    """Each cell's sum over `grid`, which keeps unit variance."""
    if not noise.is_cpu:
        return F.avg_pool2d(noise, grid, divisor_override=grid)
    *leading, height, width = noise.shape
    rows = noise.reshape(-1, width)
    # embedding_bag adds up rows three times as fast as sum() does, and always in order.
    bags = torch.arange(len(rows), device=noise.device).view(-1, grid)
    sums = F.embedding_bag(bags, rows, mode="sum")
    return sums.view(*leading, height // grid, width // grid, grid).sum(-1).div_(grid)


def reduce_in_time(
    plan: Plan, frames: Iterable[Tensor], items: int, device: torch.device
) -> Tensor:
    """[items, T', C, h, w], from the noise before the first step and after each one."""
    shape = items, plan.latent_frames, plan.spec.channels, *plan.cells
    latents = torch.zeros(shape, dtype=torch.float32, device=device)
    counts = [0] * plan.latent_frames
    for step, noise in enumerate(frames):
        if (index := plan.latent_of(step * plan.stride)) is not None:
            latents[:, index] += pool(noise, plan.grid)
            counts[index] += 1
    for latent, count in zip(latents.unbind(1), counts, strict=True):
        if count > 1:
            latent /= count
        if plan.reduction == "blend_norm":
            latent /= latent.std(dim=-2, keepdim=True)
    return latents


def warp_latents(
    plan: Plan,
    motions: Iterable[FlowPair],
    items: int,
    seed: int,
    device: torch.device,
    progress: Progress | None,
) -> Tensor:
    """[items, T', C, h, w], from one FlowPair per step on the plan's noise grid."""

    def frames() -> Iterator[Tensor]:
        field = NoiseState.start((items, plan.spec.channels, *plan.noise_size), seed, device)
        yield field.noise
        for motion in motions:
            field = field.moved(motion.forward, motion.backward)
            yield field.noise
            if progress:
                progress(field.steps, plan.steps)

    if progress:
        progress(0, plan.steps)
    return degrade_in_place(reduce_in_time(plan, frames(), items, device), plan.degradation, seed)
