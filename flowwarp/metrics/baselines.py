"""The noises that Go-with-the-Flow's Table 1 compares with. Each is used as a NoiseWarper is."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from flowwarp.flow.fields import sampling_grid
from flowwarp.media.arrays import Array, as_tensor
from flowwarp.noise.degradation import mix_into
from flowwarp.noise.seeds import choose_seed

# Takes a frame, the backward flow and a function that draws new noise. Returns the next frame.
type Rule = Callable[[Tensor, Tensor, Callable[[], Tensor]], Tensor]

PYOCO_ALPHA = 2.0  # the weight of the frame before, against 1 for new noise
MIN_CHANGE = 0.5  # pixels of flow


class Baseline:
    """A simpler noise. `.noise` is the current [C, H, W] frame, and `.step` makes the next."""

    def __init__(
        self,
        rule: Rule,
        channels: int,
        height: int,
        width: int,
        *,
        seed: int | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        device = torch.get_default_device() if device is None else device
        generator = torch.Generator(device).manual_seed(choose_seed(seed))
        self._rule = rule
        self._draw = functools.partial(
            torch.randn,
            channels,
            height,
            width,
            generator=generator,
            dtype=torch.float32,
            device=device,
        )
        self.noise = self._draw()

    def step(self, flow: Tensor | Array, backward_flow: Tensor | Array | None = None) -> Tensor:
        backward = as_tensor(-flow if backward_flow is None else backward_flow, "each flow").to(
            self.noise
        )
        if backward.shape != (shape := (2, *self.noise.shape[1:])):
            raise ValueError(f"flows must have shape {list(shape)}, got {list(backward.shape)}")
        self.noise = self._rule(self.noise, backward, self._draw)
        return self.noise


def fixed(noise: Tensor, _: Tensor, __: Callable[[], Tensor]) -> Tensor:
    return noise.clone()


def independent(_: Tensor, __: Tensor, draw: Callable[[], Tensor]) -> Tensor:
    return draw()


def interpolated(mode: str, noise: Tensor, backward: Tensor, draw: Callable[[], Tensor]) -> Tensor:
    """Warps the noise as if it were a picture. What comes into view is new."""
    grid = sampling_grid(backward[None])
    moved = F.grid_sample(noise[None], grid, mode, "border", align_corners=False)[0]
    return moved.where((grid.abs() <= 1).all(-1), draw())


def pyoco(noise: Tensor, _: Tensor, draw: Callable[[], Tensor]) -> Tensor:
    """Makes progressive noise, by mixing the previous frame with new noise without moving it."""
    return mix_into(draw(), noise, 1 / (1 + PYOCO_ALPHA))


def control_a_video(noise: Tensor, backward: Tensor, draw: Callable[[], Tensor]) -> Tensor:
    """Redraws the noise where the picture changes, which here means where the flow moves it."""
    return noise.where(backward.square().sum(0) < MIN_CHANGE**2, draw())


RULES: dict[str, Rule] = {
    "fixed": fixed,
    "independent": independent,
    **{mode: functools.partial(interpolated, mode) for mode in ("bilinear", "bicubic", "nearest")},
    "pyoco": pyoco,
    "control-a-video": control_a_video,
}
BASELINES = {name: functools.partial(Baseline, rule) for name, rule in RULES.items()}
