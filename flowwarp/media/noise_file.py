"""Noise files: safetensors with the tensor `noise`, and the format version and settings as text."""

from torch import Tensor

from flowwarp.media.files import PathLike
from flowwarp.media.tensor_files import opened, write_tensors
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
    check_noise(noise, "noise")
    metadata = {name: str(value) for name, value in settings.items() if value is not None} | {
        "format_version": str(FORMAT_VERSION),
        "flowwarp_version": __version__,
        "layout": "TCHW",
        "degradation": str(float(degradation)),
    }
    write_tensors(path, {"noise": noise.float()}, metadata)


def read_noise(path: PathLike) -> Tensor:
    with opened(path, "noise", FORMAT_VERSION) as file:
        noise: Tensor = file.get_tensor("noise")
    check_noise(noise, f"{path}: its noise")
    return noise.float().clone()  # the original maps the file, which may change


def read_settings(path: PathLike) -> dict[str, str]:
    with opened(path, "noise", FORMAT_VERSION) as file:
        return dict(file.metadata() or {})
