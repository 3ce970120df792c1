"""ModelScope's text-to-video model."""

from pathlib import Path

from flowwarp.diffusion import lora_file
from flowwarp.diffusion.unet_family import UNetFamily


class ModelScope(UNetFamily):
    prefixes, text_to_video, preset = ("TextToVideoSD",), "TextToVideoSDPipeline", "modelscope"

    def load_lora_weights(self, path: Path, adapter_name: str) -> None:
        """Through peft, because the pipeline's loader calls a method that its UNet lacks."""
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
