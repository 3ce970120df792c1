"""Sampling from warped noise, and fine-tuning on it. diffusers is imported only on use."""

from flowwarp.diffusion.loading import load_pipeline
from flowwarp.diffusion.lora import load_lora
from flowwarp.diffusion.sampling import generate
from flowwarp.diffusion.training import finetune

__all__ = ["finetune", "generate", "load_lora", "load_pipeline"]
