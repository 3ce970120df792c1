"""Weakening the control that warped noise has, by mixing in independent noise."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from flowwarp.kernels import Draw, white_noise


def check_degradation(gamma: float) -> float:
    if torch.as_tensor(gamma).numel() != 1 or not 0 <= gamma <= 1:
        raise ValueError(f"degradation must be one number from 0 to 1, got {gamma}")
    return float(gamma)


def mix_into(fresh: Tensor, noise: Tensor, gamma: float) -> Tensor:
    """Overwrites `fresh` with ((1 - γ) noise + γ fresh) / sqrt((1 - γ)² + γ²)."""
    norm = math.hypot(1 - gamma, gamma)
    return fresh.mul_(gamma / norm).add_(noise * ((1 - gamma) / norm))


def degrade_in_place(latents: Tensor, gamma: float | Sequence[float], seed: int) -> Tensor:
    """Degrades [items, T', C, h, w] latents, by one gamma or by one for each item.

    The new noise is independent of the noise that warping draws, even with the same seed.
    """
    gammas = gamma if isinstance(gamma, Sequence) else [gamma]
    for index, latent in enumerate(latents.unbind(1) if any(gammas) else ()):
        fresh = white_noise(latent.shape, seed, index, Draw.DEGRADATION, latents.device)
        for parts in zip(fresh.chunk(len(gammas)), latent.chunk(len(gammas)), gammas, strict=True):
            mix_into(*parts)
        latent.copy_(fresh)
    return latents


def degrade(noise: Tensor, gamma: float, *, generator: torch.Generator | None = None) -> Tensor:
    """Mix in independent noise, keeping unit variance: 0 changes nothing, and 1 leaves no motion.

    It works in float32 at least, and returns a new tensor of the input's dtype.
    """
    gamma = check_degradation(gamma)
    if not noise.is_floating_point():
        raise TypeError(f"noise must be floating point, got {noise.dtype}")
    dtype = torch.promote_types(noise.dtype, torch.float32)
    device = noise.device if generator is None else generator.device
    fresh = torch.randn(noise.shape, generator=generator, dtype=dtype, device=device)
    return mix_into(fresh.to(noise.device), noise.to(dtype), gamma).to(noise.dtype)
