"""HunyuanVideo, from text or from an image."""

import dataclasses
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from flowwarp.diffusion.family import Family, as_pillow
from flowwarp.spec import PRESETS, LatentSpec

NO_GUIDANCE = 1000.0  # the model is told 1000 times its guidance scale


class HunyuanVideo(Family):
    text_to_video, image_to_video = "HunyuanVideoPipeline", "HunyuanVideoImageToVideoPipeline"
    prefixes = (text_to_video, image_to_video)

    def read_spec(self) -> LatentSpec:
        return dataclasses.replace(
            PRESETS["hunyuan"],
            channels=self.pipe.vae.config.latent_channels,
            spatial=self.pipe.vae_scale_factor_spatial,
            temporal=self.pipe.vae_scale_factor_temporal,
        )

    @property
    def patch(self) -> int:
        return int(self.config.patch_size)

    @property
    def holds_first_latent(self) -> bool:
        return self.takes_image and self.config.image_condition_type == "token_replace"

    def inputs(
        self, noisy: Tensor, timesteps: Tensor, captions: list[str], images: Tensor
    ) -> dict[str, Any]:
        if self.takes_image and not self.holds_first_latent:
            condition = self.with_first_latent(torch.zeros_like(noisy), images)
            mask = torch.zeros_like(noisy[:, :, :1])
            mask[:, 0] = 1
            noisy = torch.cat([noisy, condition, mask], 2)
        states = self.for_denoiser(noisy)
        text, pooled, known = (part.to(states) for part in self.encode_text(captions, images))
        guidance = states.new_full((len(states),), NO_GUIDANCE)
        return {
            "hidden_states": states,
            "timestep": timesteps,
            "encoder_hidden_states": text,
            "encoder_attention_mask": known,
            "pooled_projections": pooled,
            "guidance": guidance if self.config.guidance_embeds else None,
        }

    def encode_text(self, captions: list[str], images: Tensor) -> list[Tensor]:
        if not self.takes_image:
            return list(self.pipe.encode_prompt(captions, **self.text_options()))
        options = self.text_options() | {"image_embed_interleave": 2 + 2 * self.holds_first_latent}
        pairs = zip(as_pillow(images), captions, strict=True)
        items = [self.pipe.encode_prompt(image, caption, **options) for image, caption in pairs]
        rows = ([part[0] for part in parts] for parts in zip(*items, strict=True))
        return [pad_sequence(row, batch_first=True) for row in rows]
