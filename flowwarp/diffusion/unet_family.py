"""What the families that are built on Stable Diffusion's UNet and image VAE share."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from flowwarp.diffusion.family import Conditions, Family, converted
from flowwarp.diffusion.noising import Diffusion, Noising
from flowwarp.spec import PRESETS, LatentSpec


class UNetFamily(Family):
    denoisers = ("unet",)
    casts_latents = False

    def read_spec(self) -> LatentSpec:
        usual, cell = PRESETS[self.preset], self.pipe.vae_scale_factor
        side = self.config.sample_size
        return dataclasses.replace(
            usual,
            channels=self.pipe.vae.config.latent_channels,
            spatial=cell,
            size=(side * cell, side * cell) if isinstance(side, int) else usual.size,
        )

    def plain_scheduler(self) -> Any:
        from diffusers import DDIMScheduler

        return converted(self.pipe.scheduler, DDIMScheduler, clip_sample=False)

    def run_vae(self, frames: Tensor) -> Tensor:
        clips = (self.pipe.vae.encode(self.pixels(clip)).latent_dist.mode() for clip in frames)
        return torch.stack(list(clips))

    def noising(self, latents: Tensor) -> Noising:
        return Diffusion(self.pipe.scheduler)

    def condition(self, captions: list[str], images: Tensor, latents: Tensor) -> Conditions:
        return {
            "encoder_hidden_states": self.pipe.encode_prompt(captions, self.device, 1, False)[0]
        }

    def inputs(self, noisy: Tensor, timesteps: Tensor, conditions: Conditions) -> dict[str, Any]:
        inputs = super().inputs(noisy, timesteps, conditions)
        inputs["sample"] = inputs.pop("hidden_states")
        return inputs
