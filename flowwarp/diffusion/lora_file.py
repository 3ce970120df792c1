"""LoRA files in diffusers' format, with flowwarp's own notes added to the header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from flowwarp.media.tensor_files import read_header, write_tensors
from flowwarp.version import __version__

SETTINGS_KEY = "lora_adapter_metadata"  # without it, alpha would load as the rank
NOTES_KEY = "flowwarp"


def write_lora(
    path: Path,
    component: str,
    weights: Mapping[str, Tensor],
    settings: Mapping[str, Any],
    notes: Mapping[str, Any],
) -> None:
    """Writes peft's `weights` and `settings` as a LoRA file.

    Each name is prefixed with `component`, because diffusers loads only names with that prefix.
    """
    header = {
        "format": "pt",
        SETTINGS_KEY: json.dumps({f"{component}.{name}": v for name, v in settings.items()}),
        NOTES_KEY: json.dumps({"flowwarp_version": __version__, **notes}),
    }
    write_tensors(path, {f"{component}.{name}": w for name, w in weights.items()}, header)


def read_notes(path: Path) -> dict[str, Any]:
    header = read_header(path, "LoRA")
    if not any("lora" in name.lower() for name in safe_open(path, "pt").offset_keys()):
        raise ValueError(f"{path}: the file holds no LoRA weights")
    return dict(json.loads(header.get(NOTES_KEY, "{}")))


def read_lora(path: Path, component: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Reads one component's weights, and the settings that peft needs for them.

    Alpha equals the rank unless the file says otherwise.
    """

    def own(named: Mapping[str, Any]) -> dict[str, Any]:
        prefix = f"{component}."
        return {k.removeprefix(prefix): v for k, v in named.items() if k.startswith(prefix)}

    stored = own(json.loads(read_header(path, "LoRA").get(SETTINGS_KEY, "{}")))
    weights = own(load_file(path))
    ranks = {k.split(".lora_A")[0]: len(weight) for k, weight in weights.items() if ".lora_A" in k}
    implied = {"target_modules": list(ranks), "rank_pattern": ranks, "alpha_pattern": ranks}
    return (weights if ranks else {}), stored or implied
