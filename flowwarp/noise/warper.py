"""Warping noise one frame at a time."""

from collections.abc import Mapping

import torch
from torch import Tensor

from flowwarp.kernels.backends import copy_of
from flowwarp.kernels.checks import SEED_END, STEP_END, check_count
from flowwarp.media.arrays import Array, as_tensor
from flowwarp.noise.seeds import choose_seed
from flowwarp.noise.state import NoiseState


class NoiseWarper:
    """White Gaussian [channels, height, width] noise that follows one flow after another.

    Its memory is constant, however many steps it takes. What it returns is a copy, which the
    caller may change.
    """

    def __init__(
        self,
        channels: int,
        height: int,
        width: int,
        *,
        seed: int | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        self._state = NoiseState.start((channels, height, width), choose_seed(seed), device)

    @property
    def noise(self) -> Tensor:
        """The current frame, float32 [C, H, W]."""
        return copy_of(self._state.noise)

    @property
    def seed(self) -> int:
        """The seed in use, given or drawn."""
        return self._state.seed

    def step(self, flow: Tensor | Array, backward_flow: Tensor | Array | None = None) -> Tensor:
        """Move the noise along `flow`, [2, H, W] in pixels, and return the next frame.

        `backward_flow` leads back from the next frame, on its grid. The default is `-flow`.
        """
        like = self._state.noise
        backward = (
            None if backward_flow is None else as_tensor(backward_flow, "backward_flow").to(like)
        )
        self._state = self._state.moved(as_tensor(flow, "flow").to(like), backward)
        return self.noise

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state needed to resume. It holds only tensors, so safetensors can store it."""
        return {
            name: torch.as_tensor(value).clone() for name, value in self._state._asdict().items()
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Continue exactly where a warper of the same shape left off."""
        own = self._state
        if missing := [name for name in NoiseState._fields if name not in state]:
            raise ValueError(f"the state lacks {', '.join(missing)}")

        def restored(name: str, like: Tensor) -> Tensor:
            if state[name].shape != like.shape:
                raise ValueError(
                    f"the state's {name} has shape {list(state[name].shape)}, "
                    f"but this warper's has {list(like.shape)}"
                )
            return state[name].detach().to(like, copy=True)

        self._state = NoiseState(
            restored("noise", own.noise),
            restored("density", own.density),
            restored("offset", own.offset),
            check_count("the state's seed", state["seed"], SEED_END),
            check_count("the state's steps", state["steps"], STEP_END),
        )
