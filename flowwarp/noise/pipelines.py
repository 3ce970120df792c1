"""Handing noise to a diffusers pipeline, which is inspected but never imported."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from flowwarp.noise.presets import PRESETS, LatentSpec, spec_of

# The start of a pipeline class's name: its family's preset, and whether `latents=` must already
# have the denoiser's dtype. The other pipelines cast for themselves, or stay in float32.
FAMILIES = {
    "CogVideoX": ("cogvideox", True),
    "Wan": ("wan2.1", False),
    "HunyuanVideoPipeline": ("hunyuan", False),
    "HunyuanVideoImageToVideo": ("hunyuan", False),
    "LTXPipeline": ("ltx", False),
    "AnimateDiff": ("animatediff", True),
    "TextToVideoSD": ("modelscope", True),
}


def as_latents(noise: Tensor, pipe_or_model_name: Any) -> Tensor:
    """Lay out [T', C, h, w] noise, or a batch of it, as a pipeline's `latents=` takes it.

    Given a preset's name or a LatentSpec, it keeps the dtype. Given a pipeline, it also casts as
    that pipeline needs. The variance stays 1, since pipelines scale the noise themselves.
    """
    if isinstance(pipe_or_model_name, str | LatentSpec):
        spec, dtype = spec_of(pipe_or_model_name), noise.dtype
    else:
        spec, dtype = inspect_pipeline(pipe_or_model_name, noise.shape[-2:])
    if noise.dim() not in (4, 5) or noise.shape[-3] != spec.channels:
        raise ValueError(
            f"this model takes noise of shape [T, {spec.channels}, h, w], got {list(noise.shape)}"
        )
    batch = noise.to(dtype) if noise.dim() == 5 else noise.to(dtype)[None]
    # The pipeline drops the padding before it decodes. Copies of frame 0 add no motion.
    batch = torch.cat([batch[:, :1]] * (-batch.shape[1] % spec.temporal_patch) + [batch], 1)
    if spec.layout == "BNC":
        return batch.movedim(2, -1).flatten(1, 3).contiguous()
    return batch.transpose(1, 2).contiguous() if spec.layout == "BCTHW" else batch


def inspect_pipeline(pipe: Any, cells: torch.Size) -> tuple[LatentSpec, torch.dtype]:
    """The pipeline's channels, layout and padding, and the dtype that it wants."""
    names = [kind.__name__ for kind in type(pipe).__mro__]
    # Either would take the noise for a picture, and ignore the one it was given.
    if "VideoToVideo" in names[0] or "LTXImageToVideoPipeline" in names:
        raise ValueError(f"{names[0]} does not treat latents= as starting noise")
    family = next((f for n in names for start, f in FAMILIES.items() if n.startswith(start)), None)
    if family is None:
        raise ValueError(
            f"cannot tell the latent layout of a {names[0]}; pass a LatentSpec or one of "
            f"{', '.join(PRESETS)}"
        )
    preset, needs_cast = family
    denoiser = pipe.transformer if hasattr(pipe, "transformer") else pipe.unet
    vae, patch = pipe.vae.config, getattr(denoiser.config, "patch_size", 1)
    patch = patch if isinstance(patch, int) else patch[-1]
    if any(side % patch for side in cells):
        raise ValueError(
            f"this model takes a latent height and width that are multiples of {patch}, got "
            f"{'x'.join(map(str, cells))}; warp at another size"
        )
    spec = dataclasses.replace(
        PRESETS[preset],
        channels=getattr(vae, "z_dim", None) or vae.latent_channels,
        temporal_patch=(denoiser.config.patch_size_t or 1) if preset == "cogvideox" else 1,
    )
    return spec, denoiser.dtype if needs_cast else torch.float32
