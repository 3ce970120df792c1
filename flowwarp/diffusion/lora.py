"""Finding a LoRA, loading it, and checking that it takes effect."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch

from flowwarp.diffusion import lora_file
from flowwarp.diffusion.families import family_of
from flowwarp.media.files import PathLike, existing_file
from flowwarp.noise.latents import Reduction

FILE_NAME = "pytorch_lora_weights.safetensors"  # what diffusers looks for in a folder
RELEASED_REPOSITORY, RELEASED_SUFFIX = "Eyeline-Research/Go-with-the-Flow", "_lora_weights"
# Go-with-the-Flow's LoRAs, each with the reduction that it was last trained with, judging by the
# names of its training runs. The 2B LoRA's is unknown, so it gets "nearest", as in their script.
RELEASED: dict[str, Reduction] = {
    "I2V5B_final_i38800_nearest": "nearest",
    "I2V5B_final_i30000": "blend_norm",
    "I2V5B_resum_blendnorm_0degrad_i13600_DATASET": "blend_norm",
    "T2V5B_blendnorm_i18000_DATASET": "blend_norm",
    "T2V5B_blendnorm_i25000_DATASET_nearest": "nearest",
    "T2V2B_RDeg_i30000": "nearest",
}


class Lora(NamedTuple):
    path: Path
    reduction: Reduction | None = None  # of the noise that it was trained on, if that is known
    knows_degradation: bool = True  # it was trained on degraded noise too
    denoiser: str | None = None  # the component that it was trained in, if that is known


def find_lora(source: PathLike) -> Lora:
    """Finds a LoRA and reads how it was trained.

    `source` is a file, a folder that `finetune` wrote, or the name of a LoRA that Go-with-the-Flow
    released, which is downloaded.
    """
    path = Path(source)
    name = path.name.removesuffix(".safetensors").removesuffix(RELEASED_SUFFIX)
    if path.is_dir():
        path /= FILE_NAME
    elif not path.exists() and len(path.parts) == 1:
        if name not in RELEASED:
            raise FileNotFoundError(
                f"{path}: no such file or folder, and not a released LoRA: {', '.join(RELEASED)}"
            )
        from huggingface_hub import hf_hub_download

        path = Path(hf_hub_download(RELEASED_REPOSITORY, f"{name}{RELEASED_SUFFIX}.safetensors"))
    if existing_file(path).suffix != ".safetensors":
        raise ValueError(f"{path}: a LoRA must be a .safetensors file; pickles can run code")
    notes = lora_file.read_notes(path)
    if name in RELEASED and not notes:
        return Lora(path, RELEASED[name], knows_degradation="0degrad" not in name)
    return Lora(path, notes.get("reduction"), denoiser=notes.get("denoiser"))


def load_lora(
    pipe: Any, source: PathLike, *, scale: float = 1.0, denoiser: str | None = None
) -> Lora:
    """Add a LoRA to a pipeline's active ones. It is an error if none of its weights are used.

    Args:
        source: a .safetensors file, a folder that `finetune` wrote, or the name of a LoRA that
            Go-with-the-Flow released, which is downloaded.
        denoiser: the component to load into, such as "transformer_2", Wan 2.2's low-noise
            transformer. Files that `finetune` wrote record this themselves.

    Returns:
        The LoRA's `path`, and the `reduction` to warp with, which is None if it is unknown.
    """
    from peft.tuners.lora import LoraLayer

    lora = find_lora(source)
    family = family_of(pipe, denoiser or lora.denoiser)
    parts = [part for part in pipe.components.values() if isinstance(part, torch.nn.Module)]

    def layers() -> list[Any]:
        return [layer for part in parts for layer in part.modules() if isinstance(layer, LoraLayer)]

    active = {name for layer in layers() for name in layer.active_adapters}
    taken = {name for part in parts for name in getattr(part, "peft_config", ())}
    name = next(name for n in range(len(taken) + 1) if (name := f"flowwarp_{n}") not in taken)
    try:
        with warnings.catch_warnings():
            # Loading several LoRAs is intended.
            warnings.filterwarnings("ignore", "Already found a `peft_config`")
            family.load_lora_weights(lora.path, name)
    except (RuntimeError, ValueError, KeyError, IndexError) as error:
        cause = " ".join(str(error).split())[:300]
        raise ValueError(f"{lora.path}: this LoRA does not fit the model ({cause})") from error
    added = [layer for layer in layers() if name in layer.scaling]
    if not added:
        raise ValueError(
            f"{lora.path}: none of its weights belong to this model's {family.denoiser_name}; "
            f"their names should start with '{family.denoisers[0]}.'"
        )
    # A LoRA layer starts without weights, and stays empty if the file names them differently.
    real = [layer for layer in added if name in layer.lora_B and not layer.weight.is_meta]
    if any(layer.lora_B[name].weight.is_meta for layer in real):
        for layer in added:
            layer.delete_adapter(name)
        raise ValueError(
            f"{lora.path}: its weights' names do not end as diffusers' do, so they cannot be loaded"
        )
    for layer in layers():
        layer.set_adapter([*sorted(active), name])
        layer.set_scale(name, scale)
    return lora
