"""How training adds noise and what the model must predict, for diffusion and flow matching."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from flowwarp.steering.edits import Level

FLOW_STEPS = 1000  # a flow model's timestep is this times its share of noise


class Noising(Protocol):
    def timesteps(self, quantiles: Tensor) -> Tensor:
        """Maps uniform draws in [0, 1) to training timesteps. A larger draw means more noise."""

    def apply(self, clean: Tensor, noise: Tensor, timesteps: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the noisy latents and the training target, given one timestep per item."""


def level_at(noising: Noising, timestep: Tensor) -> Level:
    """Finds the weights of signal and noise at a timestep, by noising a unit of each."""
    clean, noise = torch.eye(2, device="cpu")[:, None]
    return Level(*noising.apply(clean, noise, timestep.view(1))[0][0].tolist())


def per_item(values: Tensor, like: Tensor) -> Tensor:
    return values.to(like).view(-1, *[1] * (like.dim() - 1))


@dataclass(frozen=True)
class FlowMatching:
    """The noising of a flow-matching model.

    The share of noise is logit-normal, shifted like the sampler's, and limited to `between`.
    """

    shift: float
    between: tuple[float, float] = (0, 1)

    def timesteps(self, quantiles: Tensor) -> Tensor:
        offset = torch.tensor(self.shift, dtype=torch.float64).log()  # a shift adds this to a logit
        least, most = torch.special.ndtr(offset.new_tensor(self.between).logit() - offset)
        logits = torch.special.ndtri(least + (most - least) * quantiles.double()) + offset
        return torch.sigmoid(logits).mul(FLOW_STEPS).float()

    def apply(self, clean: Tensor, noise: Tensor, timesteps: Tensor) -> tuple[Tensor, Tensor]:
        return clean.lerp(noise, per_item(timesteps, clean) / FLOW_STEPS), noise - clean


@dataclass(frozen=True)
class Diffusion:
    """The noising of a diffusion model: uniform timesteps, and a scheduler's betas and target."""

    scheduler: Any

    def timesteps(self, quantiles: Tensor) -> Tensor:
        return (quantiles.double() * len(self.scheduler.alphas_cumprod)).long()

    def apply(self, clean: Tensor, noise: Tensor, timesteps: Tensor) -> tuple[Tensor, Tensor]:
        kept = self.scheduler.alphas_cumprod.cpu()[timesteps.cpu()]
        signal, rest = per_item(kept.sqrt(), clean), per_item((1 - kept).sqrt(), clean)
        targets = {"epsilon": noise, "sample": clean, "v_prediction": signal * noise - rest * clean}
        return signal * clean + rest * noise, targets[self.scheduler.config.prediction_type]
