"""Noise files: safetensors with the tensor `noise`, and the format version and settings as text."""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from flowwarp.media.files import PathLike, atomic_write, existing_file
from flowwarp.version import __version__

FORMAT_VERSION = 1


def check_noise(noise: Tensor, name: str) -> None:
    if noise.dim() != 4 or not noise.is_floating_point():
        raise ValueError(
            f"{name} must be floating point with shape [T, C, h, w], "
            f"got {noise.dtype} {list(noise.shape)}"
        )


def save_noise(
    path: PathLike, noise: Tensor, *, degradation: float = 0.0, **settings: object
) -> None:
    """Write [T', C, h, w] noise as float32. The file appears only once it is complete.

    `degradation` records what the noise already has; it is not applied. Other keywords, such as
    `model` and `seed`, are stored as text unless they are None.
    """
    import safetensors.torch

    check_noise(noise, "noise")
    metadata = {name: str(value) for name, value in settings.items() if value is not None} | {
        "format_version": str(FORMAT_VERSION),
        "flowwarp_version": __version__,
        "layout": "TCHW",
        "degradation": str(float(degradation)),
    }
    content = safetensors.torch.save({"noise": noise.detach().float().cpu().contiguous()}, metadata)
    with atomic_write(path) as file:
        file.write(content)


@contextlib.contextmanager
def opened(name: PathLike) -> Iterator[Any]:
    import safetensors

    path = existing_file(name)
    try:
        with safetensors.safe_open(path, "pt") as file:
            version = (file.metadata() or {}).get("format_version", "1")
            if version != str(FORMAT_VERSION):
                raise ValueError(
                    f"{path}: its format version is {version}, and this flowwarp reads "
                    f"{FORMAT_VERSION}; upgrade flowwarp"
                )
            yield file
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path}: not a whole safetensors noise file ({error})") from error


def load_noise(path: PathLike) -> Tensor:
    """Read a noise file as float32 [T', C, h, w]."""
    with opened(path) as file:
        noise: Tensor = file.get_tensor("noise")
    check_noise(noise, f"{path}: its noise")
    return noise.float().clone()  # the original maps the file, which may change


def load_noise_settings(path: PathLike) -> dict[str, str]:
    """Read the settings stored with a noise file, such as "degradation" and "seed"."""
    with opened(path) as file:
        return dict(file.metadata() or {})
