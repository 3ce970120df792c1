"""AnimateDiff: a Stable Diffusion 1.5 model with a motion adapter."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from flowwarp.diffusion.family import Conditions
from flowwarp.diffusion.unet_family import UNetFamily
from flowwarp.spec import Size


class AnimateDiff(UNetFamily):
    prefixes, text_to_video, preset = ("AnimateDiff",), "AnimateDiffPipeline", "animatediff"

    @staticmethod
    def scheduler_for(image_scheduler: Mapping[str, Any]) -> Any:
        """Builds a scheduler with the motion adapter's betas, not the image model's."""
        from diffusers import DDIMScheduler

        return DDIMScheduler.from_config(
            dict(image_scheduler),
            beta_schedule="linear",
            clip_sample=False,
            timestep_spacing="linspace",
            steps_offset=1,
        )

    def check_shape(self, size: Size, num_frames: int) -> None:
        super().check_shape(size, num_frames)
        for name, flag in (("FreeInit", "free_init"), ("FreeNoise", "free_noise")):
            if getattr(self.pipe, f"{flag}_enabled", False):
                raise ValueError(f"{name} alters the starting noise; call pipe.disable_{flag}()")
        if num_frames > (most := self.config.motion_max_seq_length):
            raise ValueError(f"this model makes at most {most} frames, got {num_frames}")

    def inputs(self, noisy: Tensor, timesteps: Tensor, conditions: Conditions) -> dict[str, Any]:
        per_frame = {name: v.repeat_interleave(noisy.shape[1], 0) for name, v in conditions.items()}
        return super().inputs(noisy, timesteps, per_frame)
