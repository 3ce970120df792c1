"""ModelScope's text-to-video model."""

from pathlib import Path
from typing import Any

from torch import Tensor

from flowwarp.diffusion import lora_file
from flowwarp.diffusion.family import StepEdit
from flowwarp.diffusion.unet_family import UNetFamily


class ModelScope(UNetFamily):
    prefixes, text_to_video, preset = ("TextToVideoSD",), "TextToVideoSDPipeline", "modelscope"

    def edit_after_steps(self, arguments: dict[str, Any], edit: StepEdit) -> None:
        """Edits the latents in place, since this pipeline ignores what its callback returns."""
        theirs, period = arguments.get("callback"), arguments.get("callback_steps", 1)

        def callback(step: int, timestep: Any, latents: Tensor) -> None:
            if theirs and step % period == 0:
                theirs(step, timestep, latents)
            latents.copy_(edit(latents, step))

        arguments.update(callback=callback, callback_steps=1)

    def load_lora_weights(self, path: Path, adapter_name: str) -> None:
        """Loads through peft, because the pipeline's loader calls a method its UNet lacks."""
        import peft

        weights, settings = lora_file.read_lora(path, "unet")
        if weights:
            config = peft.LoraConfig(**settings)
            peft.inject_adapter_in_model(
                config, self.denoiser, adapter_name, low_cpu_mem_usage=True
            )
            peft.set_peft_model_state_dict(
                self.denoiser, weights, adapter_name, low_cpu_mem_usage=True
            )
