"""Sampling with warped noise or keyframes, and fine-tuning. diffusers is imported only on use."""

from flowwarp.diffusion.loading import load_pipeline
from flowwarp.diffusion.lora import load_lora
from flowwarp.diffusion.request import Request
from flowwarp.diffusion.restyling.framewise import restyle
from flowwarp.diffusion.restyling.image_models import load_image_pipeline
from flowwarp.diffusion.sampling import generate
from flowwarp.diffusion.training.loop import finetune
from flowwarp.steering.flexti2v import FlexTI2V

__all__ = [
    "FlexTI2V",
    "Request",
    "finetune",
    "generate",
    "load_image_pipeline",
    "load_lora",
    "load_pipeline",
    "restyle",
]
