"""What an edit is: a change to the latents that is made before each step of a sampler."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Level(NamedTuple):
    """A point on a noise schedule. Latents there are `signal * clean + noise * unit_noise`."""

    signal: float
    noise: float

    def noised(self, clean: Tensor, noise: Tensor) -> Tensor:
        return self.signal * clean + self.noise * noise


# Takes float32 [B, T', C, h, w] latents, the index of the coming step, and the level that they are
# at. It is called once more after the last step, with no level. Edits compose by taking turns.
type Edit = Callable[[Tensor, int, Level | None], Tensor]
