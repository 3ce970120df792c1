"""Wan 2.1, and Wan 2.2's TI2V-5B and two-transformer A14B, from text or from an image."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from flowwarp.diffusion.family import Conditions, Family, as_pillow
from flowwarp.diffusion.noising import FlowMatching, Noising
from flowwarp.spec import LatentSpec


class Wan(Family):
    prefixes = ("Wan",)
    text_to_video, image_to_video = "WanPipeline", "WanImageToVideoPipeline"
    denoisers = ("transformer", "transformer_2")  # for high and for low noise
    vae_shape = "vae.config.z_dim", *Family.vae_shape[1:]
    float32_parts = ("vae", "image_encoder")

    @classmethod
    def serves_both(cls, index: Mapping[str, Any]) -> bool:
        return bool(index.get("expand_timesteps"))

    @property
    def has_token_timesteps(self) -> bool:
        return self.serves_both(self.pipe.config)

    def read_spec(self) -> LatentSpec:
        self.preset = "wan2.2-5b" if self.has_token_timesteps else "wan2.1"
        return super().read_spec()

    @property
    def patch(self) -> int:
        return int(self.config.patch_size[-1])

    def lora_options(self) -> dict[str, Any]:
        is_second = self.denoiser_name == "transformer_2"
        return super().lora_options() | {"load_into_transformer_2": is_second}

    def normalise(self, encoded: Tensor) -> Tensor:
        vae = self.pipe.vae.config
        mean, deviation = encoded.new_tensor([vae.latents_mean, vae.latents_std])[..., None, None]
        return encoded.sub(mean).div(deviation)

    def noising(self, latents: Tensor) -> Noising:
        if (boundary := self.pipe.config.boundary_ratio) is None:
            return FlowMatching(self.shift)
        is_second = self.denoiser_name == "transformer_2"
        return FlowMatching(self.shift, (0, boundary) if is_second else (boundary, 1))

    @property
    def holds_first_latent(self) -> bool:
        return self.takes_image and self.has_token_timesteps

    def condition(self, captions: list[str], images: Tensor, latents: Tensor) -> Conditions:
        text, _ = self.pipe.encode_prompt(captions, None, False, **self.text_options())
        conditions = {"encoder_hidden_states": text}
        if self.takes_image and not self.has_token_timesteps:
            conditions["channels"] = torch.cat(
                [self.image_channels(i, latents) for i in images.split(1)]
            )
        if self.takes_image and self.config.image_dim is not None:
            conditions["encoder_hidden_states_image"] = self.pipe.encode_image(
                as_pillow(images), self.device
            )
        return conditions

    def inputs(self, noisy: Tensor, timesteps: Tensor, conditions: Conditions) -> dict[str, Any]:
        if self.has_token_timesteps:
            tokens = torch.ones_like(noisy[:, :, 0, :: self.patch, :: self.patch])
            tokens[:, 0] = not self.holds_first_latent
            timesteps = tokens.flatten(1) * timesteps[:, None]
        return super().inputs(noisy, timesteps, conditions)

    def image_channels(self, image: Tensor, latents: Tensor) -> Any:
        """Returns the image's conditioning channels.

        They are a mask, and the latents of a clip that shows the image and then grey frames.
        """
        size, num_frames = self.video_shape(latents)
        shape = 1, self.spec.channels, *size, num_frames
        return self.pipe.prepare_latents(
            self.pixels(image), *shape, latents.dtype, latents.device, latents=latents
        )[1].transpose(1, 2)
