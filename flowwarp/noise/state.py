"""The state of a noise field between two warping steps."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from flowwarp.kernels import Draw, white_noise


class NoiseState(NamedTuple):
    """The warp op's state, batched or not. `steps` counts steps, so that each draws new noise."""

    noise: Tensor
    density: Tensor
    offset: Tensor
    seed: int
    steps: int

    @classmethod
    def start(
        cls, shape: Sequence[int], seed: int, device: torch.device | str | None
    ) -> "NoiseState":
        *batch, _, height, width = shape
        noise = white_noise(shape, seed, 0, Draw.FIRST_FRAME, device)
        density, offset = (
            noise.new_ones(*batch, height, width),
            noise.new_zeros(*batch, 2, height, width),
        )
        return cls(noise, density, offset, seed, 0)

    def moved(self, flow: Tensor, backward_flow: Tensor | None) -> "NoiseState":
        noise, density, offset = torch.ops.flowwarp.warp_step.default(
            self.noise, self.density, flow, self.seed, self.steps, backward_flow, self.offset
        )
        return NoiseState(noise, density, offset, self.seed, self.steps + 1)
