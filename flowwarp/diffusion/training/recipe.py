"""The settings of a fine-tuning run. The command's flags and their help are made from these."""

import dataclasses
import math
from typing import Any, Literal, get_args, get_origin

from flowwarp.kernels.checks import SEED_END, check_count
from flowwarp.noise.latents import Reduction


def setting(default: Any, text: str, least: float = -math.inf, most: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"help": text, "range": (least, most)})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    image_to_video: bool = setting(False, "For weights that work either way: LTX, Wan 2.2 TI2V.")
    motion_adapter: str | None = setting(None, "Makes AnimateDiff of a Stable Diffusion model.")
    denoiser: str | None = setting(None, "transformer_2 trains Wan 2.2's low-noise transformer.")

    size: tuple[int, int] | None = setting(None, "Default: the model's.")
    num_frames: int | None = setting(None, "In a window. Default: the model's.", 1)
    fps: float | None = setting(None, "The rate to take frames at. Default: the model's.")
    reduction: Reduction = setting("nearest", "How frames become latent frames.")
    caption_dropout: float = setting(0.1, "The share of samples with an empty caption.", 0, 1)
    seed: int = setting(0, "Fixes the order, windows, noise and first weights.")
    workers: int = setting(2, "Processes that decode and warp, for each that trains.", 0)

    rank: int = setting(128, "The LoRA's.", 1)
    alpha: float | None = setting(None, "The LoRA is scaled by alpha / rank. Default: rank.", 1e-6)
    steps: int = setting(30_000, "Optimiser steps in all, counting those before a resume.", 1)
    batch_size: int = setting(1, "Clips at a time in each process.", 1)
    accumulate: int = setting(1, "Batches whose gradients make one step.", 1)
    learning_rate: float = setting(1e-4, "AdamW's, constant after the warm-up.", 0)
    warmup_steps: int = setting(100, "Over which the learning rate rises from 0.", 0)
    mixed_precision: Literal["no", "bf16", "fp16"] | None = setting(
        None, "Default: accelerate's, or bf16 on a GPU that has it."
    )
    gradient_checkpointing: bool = setting(True, "Recompute activations, to save memory.")
    vae_tiling: bool = setting(False, "Encode and decode in tiles, to save memory.")

    checkpoint_every: int = setting(250, "Steps between saves of the checkpoint and the LoRA.", 1)
    sample_every: int = setting(1000, "Steps between sample videos. 0 makes none.", 0)
    sample_steps: int = setting(30, "Denoising steps of a sample video.", 1)
    log_every: int = setting(10, "Steps between printed lines. log.jsonl has every step.", 1)
    log_with: str | None = setting(None, "A tracker of accelerate's, such as tensorboard or wandb.")

    def __post_init__(self) -> None:
        check_count("seed", self.seed, SEED_END)
        for field in dataclasses.fields(self):
            value, kind = getattr(self, field.name), type_of(field)
            least, most = field.metadata["range"]
            if value is None and field.default is None:
                continue
            if get_origin(kind) is Literal and value not in get_args(kind):
                choices = ", ".join(get_args(kind))
                raise ValueError(f"{field.name} must be one of {choices}, got {value!r}")
            if kind is int and not hasattr(value, "__index__"):
                raise TypeError(f"{field.name} must be a whole number, got {value!r}")
            if kind in (int, float) and not (least <= value <= most and math.isfinite(value)):
                limits = f"at least {least}" if most == math.inf else f"from {least} to {most}"
                raise ValueError(f"{field.name} must be finite and {limits}, got {value}")


def type_of(field: dataclasses.Field[Any]) -> Any:
    """Without its `| None`."""
    return get_args(field.type)[0] if field.default is None else field.type
