"""The settings of a fine-tuning run. The command's flags and their help are made from these."""

from pathlib import Path
from typing import Literal

import pydantic
from pydantic import Field

from flowwarp.kernels.checks import SEED_END
from flowwarp.noise.latents import Reduction
from flowwarp.settings import Settings
from flowwarp.spec import Size


class Recipe(Settings):
    model_config = pydantic.ConfigDict(allow_inf_nan=False)

    image_to_video: bool = False
    """Train LTX or Wan 2.2 TI2V to start from an image."""
    motion_adapter: str | Path | None = None
    """A motion adapter, which turns Stable Diffusion into AnimateDiff."""
    denoiser: str | None = None
    """Which denoiser to train. For Wan 2.2's low-noise transformer, give transformer_2."""

    size: Size | None = None
    """The size of a sample. The default is the model's."""
    num_frames: int | None = None
    """The frames in a sample. The default is the model's."""
    fps: float | None = None
    """The rate of a sample's frames. The default is the model's."""
    reduction: Reduction = "nearest"
    """Whether a latent frame takes the noise of one frame (nearest) or the mean of several."""
    caption_dropout: float = Field(default=0.1, ge=0, le=1)
    """The share of samples that get an empty caption."""
    seed: int = Field(default=0, ge=0, lt=SEED_END)
    """The seed, which fixes the samples, their noise and the first weights."""
    workers: int = Field(default=2, ge=0)
    """How many workers decode and warp for each process."""

    rank: int = Field(default=128, ge=1)
    """The rank of the LoRA."""
    alpha: float | None = Field(default=None, ge=1e-6)
    """The LoRA is scaled by alpha / rank. The default is the rank."""
    steps: int = Field(default=30_000, ge=1)
    """How many optimiser steps to take in all, counting those before the run was resumed."""
    batch_size: int = Field(default=1, ge=1)
    """How many clips each process takes at a time."""
    accumulate: int = Field(default=1, ge=1)
    """How many batches add their gradients to one step."""
    learning_rate: float = Field(default=1e-4, ge=0)
    """AdamW's rate once the warm-up is over."""
    warmup_steps: int = Field(default=100, ge=0)
    """For how many steps the learning rate rises from 0."""
    mixed_precision: Literal["no", "bf16", "fp16"] | None = None
    """The precision to train in. The default is accelerate's, or bf16 on a GPU that has it."""
    gradient_checkpointing: bool = True
    """Recompute activations, to save memory."""
    vae_tiling: bool = False
    """Encode and decode in tiles, to save memory."""

    checkpoint_every: int = Field(default=250, ge=1)
    """How many steps pass between checkpoints."""
    sample_every: int = Field(default=1000, ge=0)
    """How many steps pass between sample videos. 0 makes none."""
    sample_steps: int = Field(default=30, ge=1)
    """How many denoising steps a sample video takes."""
    log_every: int = Field(default=10, ge=1)
    """How many steps pass between printed lines."""
    log_with: str | None = None
    """A tracker that accelerate knows, such as wandb."""
