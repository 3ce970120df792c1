"""Loading a pipeline from a folder or the Hugging Face Hub, with or without its weights."""

import importlib.util
import inspect
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import BeforeValidator

from flowwarp.diffusion.families import all_families, family_named
from flowwarp.diffusion.families.animatediff import AnimateDiff
from flowwarp.diffusion.family import Family
from flowwarp.media.files import PathLike
from flowwarp.motion.base import CPU
from flowwarp.settings import Settings

LIBRARIES = ("diffusers", "transformers", "peft", "accelerate")
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def require_libraries() -> None:
    if missing := [name for name in LIBRARIES if not importlib.util.find_spec(name)]:
        raise ImportError(
            f"running a diffusion model needs {', '.join(missing)}: "
            "pip install 'flowwarp[diffusion]'"
        )


def read_index(model: PathLike) -> dict[str, Any]:
    require_libraries()
    import diffusers

    if Path(model).exists() and not Path(model, "model_index.json").is_file():
        raise ValueError(
            f"{model}: not a diffusers pipeline's folder, since it has no model_index.json"
        )
    if not Path(model).exists() and not re.fullmatch(r"\w[^/]*(/[^/]+)?", os.fspath(model)):
        raise FileNotFoundError(f"{model}: no such folder")  # nor can it be a Hub name
    return dict(diffusers.DiffusionPipeline.load_config(os.fspath(model)))


class Pretrained:
    """A model's location and pipeline class, found by reading only its model_index.json."""

    def __init__(
        self,
        model: PathLike,
        image: bool,
        motion_adapter: PathLike | None,
        prefer_image: bool = False,
    ) -> None:
        """Chooses the pipeline class.

        `image` requires image-to-video. `prefer_image` chooses it if the weights work either way.
        """
        self.model, self.index = os.fspath(model), read_index(model)
        self.motion_adapter = motion_adapter and os.fspath(motion_adapter)
        name = AnimateDiff.text_to_video if motion_adapter else str(self.index.get("_class_name"))
        kind = family_named(name)
        if kind is None or name not in (kind.text_to_video, kind.image_to_video):
            known = (n for f in all_families() for n in (f.text_to_video, f.image_to_video) if n)
            raise ValueError(
                f"{model}: it is a {name}, and flowwarp loads {', '.join(known)}, or a Stable "
                "Diffusion model with a motion adapter"
            )
        if motion_adapter and "unet" not in self.index:
            raise ValueError(f"{model}: a motion adapter needs a Stable Diffusion model")
        if kind.image_to_video and kind.serves_both(self.index):
            name = kind.image_to_video if image or prefer_image else kind.text_to_video
        if image and name != kind.image_to_video:
            raise ValueError(
                f"{model}: a text-to-video model takes no image; pass the image as a keyframe"
            )
        self.family: type[Family] = kind
        self.pipeline = getattr(importlib.import_module("diffusers"), name)

    def part_skeleton(self, name: str) -> Any:
        """Builds one component from its config: a model without weights, or a scheduler.

        A plain setting is returned as it is. Tokenizers and similar components give None.
        """
        entry = self.index.get(name)
        if not isinstance(entry, list | tuple):
            return entry
        if entry[0] not in ("diffusers", "transformers"):
            return None
        kind: Any = getattr(importlib.import_module(entry[0]), entry[1], object)
        is_model = torch.nn.Module in kind.__mro__
        with torch.device("meta" if is_model else "cpu"):
            if entry[0] == "diffusers":
                return kind.from_config(kind.load_config(self.model, subfolder=name))
            if is_model:  # a LoRA may have weights for a text encoder
                return kind(kind.config_class.from_pretrained(self.model, subfolder=name))
        return None

    def skeleton(self) -> Any:
        """Builds the pipeline from its configs alone, to check shapes and try a LoRA."""
        from diffusers import MotionAdapter

        wanted = inspect.signature(self.pipeline).parameters.items()
        names = [name for name, p in wanted if name in self.index or p.default is p.empty]
        parts = {name: self.part_skeleton(name) for name in names}
        with torch.device("meta"):
            if self.motion_adapter:
                config = MotionAdapter.load_config(self.motion_adapter)
                parts["motion_adapter"] = MotionAdapter.from_config(config)
            return self.pipeline(**parts)

    def load(self, dtype: torch.dtype, leaving_out: tuple[str, ...] = ()) -> Any:
        from diffusers import MotionAdapter

        parts: dict[str, Any] = dict.fromkeys(leaving_out)
        if self.motion_adapter:
            parts["scheduler"] = AnimateDiff.scheduler_for(self.part_skeleton("scheduler").config)
            parts["motion_adapter"] = MotionAdapter.from_pretrained(
                self.motion_adapter, dtype=dtype, use_safetensors=True
            )
        dtypes = {"default": dtype} | dict.fromkeys(self.family.float32_parts, torch.float32)
        return self.pipeline.from_pretrained(
            self.model, dtype=dtypes, use_safetensors=True, **parts
        )


class Placement(Settings):
    """Where a pipeline runs, and how it saves memory there."""

    device: Annotated[torch.device, BeforeValidator(torch.device)] = CPU
    dtype: Literal["bf16", "fp16", "fp32"] | None = None
    """The weights' precision. The default is bf16, or fp32 on a CPU."""
    offload: Literal["none", "model", "sequential"] = "none"
    """Keep idle models, or idle layers, in main memory."""
    vae_tiling: bool = False
    """Decode in tiles, to save memory."""

    @property
    def torch_dtype(self) -> torch.dtype:
        return DTYPES[self.dtype or ("fp32" if self.device.type == "cpu" else "bf16")]

    def place(self, pipe: Any) -> None:
        if self.offload == "none" or self.device.type == "cpu":
            pipe.to(self.device)
        else:
            getattr(pipe, f"enable_{self.offload}_cpu_offload")(device=self.device)
        if self.vae_tiling and hasattr(pipe, "vae"):
            pipe.vae.enable_tiling()


def load_pipeline(
    model: PathLike,
    *,
    image: bool = False,
    dtype: torch.dtype = torch.float32,
    motion_adapter: PathLike | None = None,
) -> Any:
    """Load a stock diffusers pipeline, from safetensors only.

    Args:
        model: a pipeline's folder, or its name on the Hugging Face Hub.
        image: load the image-to-video pipeline, for weights that work with and without an image
            (LTX-Video and Wan 2.2 TI2V).
        motion_adapter: a motion adapter, which turns a Stable Diffusion `model` into AnimateDiff.
    """
    return Pretrained(model, image, motion_adapter).load(dtype)
