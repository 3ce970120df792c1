"""Loading an image pipeline, and calling it on one frame."""

import inspect
import math
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from PIL import Image

from flowwarp.diffusion.families import family_named
from flowwarp.diffusion.loading import read_index
from flowwarp.media.arrays import Array, as_tensor
from flowwarp.media.files import PathLike
from flowwarp.spec import Size

UNCONDITIONAL = ("DDPMPipeline", "DDIMPipeline", "PNDMPipeline")  # only a UNet on pixels
UNCONDITIONAL_DEFAULTS = {"strength": 0.5, "num_inference_steps": 25, "eta": 0.0}
FRAME_ARGUMENTS = ("image", "control_image")
SAFETY_FLAGS = ("nsfw_content_detected", "nsfw_detected", "watermark_detected")
IF_UPSCALING = 4
SIDE_STEP = 32  # pixels; every usual model takes a multiple of this


def parameters_of(kind: type) -> Mapping[str, Any]:
    """Returns the parameters that a pipeline class is called with, mapped to their defaults."""
    if kind.__name__ in UNCONDITIONAL:
        return UNCONDITIONAL_DEFAULTS
    return {name: p.default for name, p in inspect.signature(kind.__call__).parameters.items()}


def takes_frames(kind: type) -> bool:
    return kind.__name__ in UNCONDITIONAL or any(n in parameters_of(kind) for n in FRAME_ARGUMENTS)


def image_pipeline_for(model: PathLike) -> Any:
    """Returns the model's pipeline class if it takes an image, or else its image-to-image one."""
    name = str(read_index(model).get("_class_name"))
    import diffusers
    from diffusers.pipelines import auto_pipeline

    kind = getattr(diffusers, name, None)
    if kind and not takes_frames(kind):
        tasks = auto_pipeline.AUTO_TEXT2IMAGE_PIPELINES_MAPPING.items()
        task = next((task for task, text_to_image in tasks if text_to_image is kind), None)
        kind = auto_pipeline.AUTO_IMAGE2IMAGE_PIPELINES_MAPPING.get(task)
    if kind is None or family_named(name):
        raise ValueError(f"{model}: it is a {name}, and no image-to-image pipeline is known for it")
    return kind


def load_image_pipeline(model: PathLike, *, dtype: torch.dtype = torch.float32) -> Any:
    """Load a stock diffusers pipeline for `restyle`, from safetensors only."""
    kind = image_pipeline_for(model)
    return kind.from_pretrained(os.fspath(model), dtype=dtype, use_safetensors=True)


class ImageModel:
    def __init__(self, pipe: Any) -> None:
        from diffusers.utils.torch_utils import get_module_execution_device

        self.pipe, self.name, self.parameters = pipe, type(pipe).__name__, parameters_of(type(pipe))
        self.denoiser: Any = getattr(pipe, "unet", None) or getattr(pipe, "transformer", None)
        if self.denoiser is None or "num_frames" in self.parameters:
            raise ValueError(f"restyle takes an image diffusion pipeline, got a {self.name}")
        self.device = torch.device(get_module_execution_device(self.denoiser))
        self.upscaling = IF_UPSCALING if self.name == "IFSuperResolutionPipeline" else 1

    @staticmethod
    def check_arguments(kind: type, arguments: Mapping[str, Any], has_conditions: bool) -> None:
        """Rejects arguments that do not suit the pipeline, since many ignore unknown ones."""
        if not (has_conditions or takes_frames(kind)):
            raise ValueError(f"a {kind.__name__} takes no image; use its image-to-image pipeline")
        for name in arguments:
            if name in ("generator", "latents", "output_type", "return_dict"):
                raise ValueError(f"restyle sets {name} itself")
            if name not in parameters_of(kind):
                raise ValueError(f"a {kind.__name__} takes no {name}")
        parameters = parameters_of(kind)
        if has_conditions and kind.__name__ in UNCONDITIONAL:
            raise ValueError(f"a {kind.__name__} takes no conditions")
        has_prompt = has_conditions or {"prompt", "prompt_embeds"} & {*arguments}
        if "prompt" in parameters and not has_prompt:
            raise ValueError(f"a {kind.__name__} needs a prompt, which may be empty")
        chosen = {**parameters, **arguments}
        if (strength := chosen.get("strength")) is None:
            return
        if not 0 < strength <= 1:
            raise ValueError(f"strength must be over 0 and at most 1, got {strength}")
        if strength * (steps := chosen.get("num_inference_steps") or math.inf) < 1:
            raise ValueError(f"{steps} are too few steps to take any at strength {strength}")

    def usual_size(self, clip: Size) -> Size:
        """Returns a size with the model's training area and about the clip's aspect ratio.

        An upscaler keeps about the clip's own size, and so does a model whose config has no size.
        """
        config, scale = self.denoiser.config, 1.0
        side = getattr(self.pipe, "default_sample_size", None) or config.get("sample_size")
        if side and not any(word in self.name for word in ("Upscale", "SuperResolution")):
            area = math.prod(side) if isinstance(side, list | tuple) else side**2
            scale = getattr(self.pipe, "vae_scale_factor", 1) * math.sqrt(area / math.prod(clip))
        step = SIDE_STEP // self.upscaling
        height, width = (step * max(1, round(scale * length / step)) for length in clip)
        return height, width

    def run(
        self,
        frame: Array,
        index: int,
        conditions: Callable[[int, Any], Mapping[str, Any]] | None,
        seed: int,
        arguments: Mapping[str, Any],
    ) -> Any:
        """Runs the pipeline on one frame, and returns a Pillow image.

        Random draws that are not warped are the same in every frame.
        """
        if self.name in UNCONDITIONAL:
            return self.noise_and_denoise(frame, **UNCONDITIONAL_DEFAULTS | dict(arguments))
        image = Image.fromarray(frame)
        height, width = (self.upscaling * side for side in frame.shape[:2])
        offered = {
            "height": height,
            "width": width,
            "generator": torch.Generator().manual_seed(seed),
        }
        given = {name: value for name, value in offered.items() if name in self.parameters}
        if conditions is None:
            given |= {name: image for name in FRAME_ARGUMENTS if name in self.parameters}
        given |= {**arguments, **(conditions(index, image) if conditions else {})}
        output = self.pipe(**given, output_type="pil")
        if any(any(output.get(flags) or ()) for flags in SAFETY_FLAGS):
            warnings.warn(f"the model's safety checker blacked out frame {index}", stacklevel=1)
        return output.images[0]

    @torch.no_grad()
    def noise_and_denoise(
        self, frame: Array, strength: float, num_inference_steps: Any, eta: float
    ) -> Any:
        """Runs SDEdit (Meng et al., 2022), for a model that takes no image as input."""
        from diffusers import DDIMScheduler

        # Such a model's own scheduler is meant for 1000 steps, and leaves grain after a few.
        scheduler, unet = DDIMScheduler.from_config(self.pipe.scheduler.config), self.denoiser
        if any(side % (step := 2 ** (len(unet.down_blocks) - 1)) for side in frame.shape[:2]):
            raise ValueError(f"this model takes a height and width that are multiples of {step}")
        scheduler.set_timesteps(num_inference_steps, device=self.device)
        timesteps = scheduler.timesteps[-max(1, round(strength * len(scheduler.timesteps))) :]
        clean = as_tensor(frame, "frame").to(self.device).movedim(-1, 0)[None] / 127.5 - 1
        sample = scheduler.add_noise(clean, torch.randn_like(clean), timesteps[:1])
        for timestep in timesteps:
            predicted = unet(sample.to(unet.dtype), timestep).sample.float()
            noise = predicted[:, : clean.shape[1]]  # some models give a variance after it
            sample = scheduler.step(noise, timestep, sample, eta=eta).prev_sample
        return self.pipe.numpy_to_pil((sample / 2 + 0.5).clamp(0, 1).movedim(1, -1).cpu().numpy())[
            0
        ]
