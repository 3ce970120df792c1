"""CogVideoX 2B, 5B and 1.5, from text or from an image."""

import dataclasses
import warnings
from typing import Any

import torch
from torch import Tensor

from flowwarp.diffusion.family import Conditions, Family, converted
from flowwarp.diffusion.noising import Diffusion, Noising
from flowwarp.spec import LatentSpec, Size

MOTION_OFFSET = 2.0  # the pipeline's constant `ofs`


class CogVideoX(Family):
    prefixes, preset = ("CogVideoX",), "cogvideox"
    text_to_video, image_to_video = "CogVideoXPipeline", "CogVideoXImageToVideoPipeline"
    casts_latents = False

    def read_spec(self) -> LatentSpec:
        if patch := self.config.patch_size_t:  # 1.5, whose config has only its largest size
            self.preset = "cogvideox-1.5"
            return dataclasses.replace(super().read_spec(), temporal_patch=patch)
        frames = self.config.sample_frames
        return dataclasses.replace(
            super().read_spec(), size=self.configured_size, num_frames=frames
        )

    @property
    def configured_size(self) -> Size:
        cell = self.pipe.vae_scale_factor_spatial
        return self.config.sample_height * cell, self.config.sample_width * cell

    @property
    def patch(self) -> int:
        return int(self.config.patch_size)

    def check_shape(self, size: Size, num_frames: int) -> None:
        # From an even number of latent frames, the VAE decodes three frames too many.
        dataclasses.replace(self.spec, temporal=2 * self.spec.temporal).latent_frames(num_frames)
        super().check_shape(size, num_frames)
        own = self.configured_size
        if self.config.use_learned_positional_embeddings and size != own:
            raise ValueError("this model makes only {}x{}, got {}x{}".format(*own, *size))
        if self.config.use_learned_positional_embeddings and num_frames != self.spec.num_frames:
            warnings.warn(
                f"at other than {self.spec.num_frames} frames, this model runs without the "
                "position embedding that it learned",
                stacklevel=1,
            )
        if self.config.patch_size_t and (size[0] > own[0] or size[1] > own[1]):
            raise ValueError("this model makes at most {}x{}, got {}x{}".format(*own, *size))

    def plain_scheduler(self) -> Any:
        from diffusers import CogVideoXDDIMScheduler

        return converted(self.pipe.scheduler, CogVideoXDDIMScheduler)

    def noising(self, latents: Tensor) -> Noising:
        return Diffusion(self.pipe.scheduler)

    def condition(self, captions: list[str], images: Tensor, latents: Tensor) -> Conditions:
        text, _ = self.pipe.encode_prompt(captions, None, False, **self.text_options())
        if not self.takes_image:
            return {"encoder_hidden_states": text}
        vae, channels = self.pipe.vae.config, torch.zeros_like(latents)
        scale = vae.scaling_factor ** (-1 if vae.invert_scale_latents else 1)
        channels[:, :1] = self.run_vae(images[:, None]) * scale
        return {"encoder_hidden_states": text, "channels": channels}

    def inputs(self, noisy: Tensor, timesteps: Tensor, conditions: Conditions) -> dict[str, Any]:
        inputs = super().inputs(noisy, timesteps, conditions)
        states = inputs["hidden_states"]
        if self.takes_image:  # the image is in the first frame alone, even if that is padding
            states[:, 1:, self.spec.channels :] = 0
            if self.config.ofs_embed_dim is not None:
                inputs["ofs"] = states.new_full((1,), MOTION_OFFSET)
        return inputs | {"image_rotary_emb": self.rotary_embedding(states)}

    def rotary_embedding(self, states: Tensor) -> Any:
        from diffusers.models.embeddings import get_3d_rotary_pos_embed
        from diffusers.pipelines.cogvideo.pipeline_cogvideox import get_resize_crop_region_for_grid

        if not self.config.use_rotary_positional_embeddings:
            return None
        grid = states.shape[3] // self.patch, states.shape[4] // self.patch
        own = self.config.sample_height // self.patch, self.config.sample_width // self.patch
        if self.config.patch_size_t:
            placing = {"crops_coords": None, "grid_type": "slice", "max_size": own}
        else:
            placing = {"crops_coords": get_resize_crop_region_for_grid(grid, own[1], own[0])}
        return get_3d_rotary_pos_embed(
            self.config.attention_head_dim,
            grid_size=grid,
            temporal_size=states.shape[1] // self.spec.temporal_patch,
            device=states.device,
            **placing,
        )
