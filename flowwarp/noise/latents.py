"""From a clip's motion to its latent noise: step, pool, reduce over time, degrade."""

import math
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from pydantic import BeforeValidator, Field
from torch import Tensor

from flowwarp.flow.fields import FlowPair
from flowwarp.kernels.checks import check_frame, check_values
from flowwarp.noise.degradation import check_degradation, degrade_in_place
from flowwarp.noise.state import NoiseState
from flowwarp.settings import Settings
from flowwarp.spec import GRID, LatentSpec, Size

type Reduction = Literal["nearest", "blend", "blend_norm"]


def check_degradations(gamma: Any) -> float | tuple[float, ...]:
    gammas = tuple(
        map(
            check_degradation,
            torch.as_tensor(gamma, dtype=torch.float64, device="cpu").flatten().tolist(),
        )
    )
    return gammas[0] if len(gammas) == 1 else gammas


class WarpOptions(Settings):
    """How a motion becomes latent noise."""

    degradation: Annotated[float | tuple[float, ...], BeforeValidator(check_degradations)] = 0.0
    """How much independent noise to mix in. At 0 there is none, and at 1 no motion is left."""
    step_per_frame: bool = False
    """Move the noise at every video frame, and not only at every latent frame."""
    grid: int = Field(default=GRID, ge=1)
    """How many noise pixels lie along each side of a latent cell."""
    reduction: Reduction = "nearest"
    """Whether a latent frame takes the noise of one video frame (nearest), the mean of several
    (blend), or that mean rescaled to unit variance (blend_norm)."""


class Plan:
    """The checked shapes and options of one job."""

    def __init__(
        self, spec: LatentSpec, size: Size, num_frames: int, options: WarpOptions | None = None
    ) -> None:
        self.spec, self.size, self.num_frames = spec, size, num_frames
        self.options = options = options or WarpOptions()
        self.latent_frames, self.cells = spec.latent_frames(num_frames), spec.latent_size(size)
        self.noise_size = spec.noise_size(size, options.grid)
        check_frame(spec.channels, *self.noise_size)
        check_values("a clip's noise", self.latent_frames * spec.channels * math.prod(self.cells))
        if options.reduction == "blend_norm" and self.cells[0] < 2:
            raise ValueError("blend_norm needs latents at least 2 cells high")
        # The number of video frames in a step. A blend averages every frame, so its stride is 1.
        self.stride = (
            1 if options.step_per_frame or options.reduction != "nearest" else spec.temporal
        )
        self.steps = (num_frames - 1) // self.stride

    def latent_of(self, frame: int) -> int | None:
        """Returns the latent frame that a video frame's noise goes into, if any."""
        if self.options.reduction == "nearest":
            return None if frame % self.spec.temporal else frame // self.spec.temporal
        # Go-with-the-Flow's groups, not the VAE's: latent i starts at frame floor(i T / F).
        return ((frame + 1) * self.latent_frames - 1) // self.num_frames


def pool(noise: Tensor, grid: int) -> Tensor:
    """Sums each `grid` × `grid` cell and divides by `grid`, which keeps unit variance."""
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
    """Builds [items, T', C, h, w] latents from the noise before the first step and after each."""
    shape = items, plan.latent_frames, plan.spec.channels, *plan.cells
    latents = torch.zeros(shape, dtype=torch.float32, device=device)
    counts = [0] * plan.latent_frames
    for step, noise in enumerate(frames):
        if (index := plan.latent_of(step * plan.stride)) is not None:
            latents[:, index] += pool(noise, plan.options.grid)
            counts[index] += 1
    for latent, count in zip(latents.unbind(1), counts, strict=True):
        if count > 1:
            latent /= count
        if plan.options.reduction == "blend_norm":
            latent /= latent.std(dim=-2, keepdim=True)
    return latents


def warp_latents(
    plan: Plan, pairs: Iterable[FlowPair], items: int, seed: int, device: torch.device
) -> Tensor:
    """Gives [items, T', C, h, w] noise, from the flows of each step of the plan."""
    gamma = plan.options.degradation
    if isinstance(gamma, tuple) and len(gamma) != items:
        raise ValueError(
            f"degradation must be one number, or one for each of {items} items, got {len(gamma)}"
        )

    def frames() -> Iterator[Tensor]:
        state = NoiseState.start((items, plan.spec.channels, *plan.noise_size), seed, device)
        yield state.noise
        for pair in pairs:
            state = state.moved(*pair.resized(plan.noise_size)[:2])
            yield state.noise

    return degrade_in_place(reduce_in_time(plan, frames(), items, device), gamma, seed)
