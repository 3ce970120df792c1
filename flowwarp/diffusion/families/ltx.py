"""LTX-Video, whose weights work from text and from an image."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from flowwarp.diffusion.family import Conditions, Family
from flowwarp.diffusion.noising import FlowMatching, Noising


class LTXVideo(Family):
    text_to_video, image_to_video = "LTXPipeline", "LTXImageToVideoPipeline"
    prefixes, preset = (text_to_video, image_to_video), "ltx"
    vae_shape = (
        Family.vae_shape[0],
        "vae_spatial_compression_ratio",
        "vae_temporal_compression_ratio",
    )

    @classmethod
    def serves_both(cls, index: Mapping[str, Any]) -> bool:
        return True

    @property
    def holds_first_latent(self) -> bool:
        return self.takes_image

    def starting_latents(self, noise: Tensor, images: Tensor | None) -> Tensor:
        """Returns the pipeline's `latents=`, with any starting image encoded as frame 0.

        When the pipeline is given latents, it ignores `image=` and uses their frame 0 instead.
        """
        if self.takes_image:
            if images is None:
                raise ValueError(
                    f"{self.image_to_video} needs its image inside latents=; call "
                    "flowwarp.diffusion.generate with image="
                )
            noise = self.with_first_latent(noise.float(), images)
        return super().starting_latents(noise, images)

    def rate_arguments(self) -> dict[str, Any]:
        return {"frame_rate": self.fps}

    def normalise(self, encoded: Tensor) -> Tensor:
        vae = self.pipe.vae
        mean, deviation = (
            x.to(encoded).view(-1, 1, 1) for x in (vae.latents_mean, vae.latents_std)
        )
        return super().normalise((encoded - mean) / deviation)

    def noising(self, latents: Tensor) -> Noising:
        from diffusers.pipelines.ltx.pipeline_ltx import calculate_shift

        config = self.pipe.scheduler.config
        if not config.get("use_dynamic_shifting"):
            return FlowMatching(self.shift)
        names = "base_image_seq_len", "max_image_seq_len", "base_shift", "max_shift"
        tokens = latents[0, :, 0].numel()
        return FlowMatching(math.exp(calculate_shift(tokens, *(config[name] for name in names))))

    def condition(self, captions: list[str], images: Tensor, latents: Tensor) -> Conditions:
        text, known, *_ = self.pipe.encode_prompt(captions, None, False, **self.text_options())
        return {"encoder_hidden_states": text, "encoder_attention_mask": known}

    def inputs(self, noisy: Tensor, timesteps: Tensor, conditions: Conditions) -> dict[str, Any]:
        if self.holds_first_latent:
            tokens = torch.ones_like(noisy[:, :, 0])
            tokens[:, 0] = 0
            timesteps = tokens.flatten(1) * timesteps[:, None]
        spec, (_, frames, _, height, width) = self.spec, noisy.shape
        shape = {"num_frames": frames, "height": height, "width": width}
        scale = {"rope_interpolation_scale": (spec.temporal / self.fps, spec.spatial, spec.spatial)}
        return super().inputs(noisy, timesteps, conditions) | shape | scale
