"""Noise on disk: a safetensors noise file, or the folder that Go-with-the-Flow's script writes."""

from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from flowwarp.media.datasets import NOISES
from flowwarp.media.files import PathLike, existing_file
from flowwarp.media.tensor_files import read_header, versioned, write_tensors
from flowwarp.noise import gwtf
from flowwarp.noise.latents import Reduction
from flowwarp.sources import PICKLE_SUFFIXES
from flowwarp.spec import LatentSpec, spec_of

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
    settings |= {"layout": "TCHW", "degradation": float(degradation)}
    write_tensors(path, {"noise": noise.float()}, versioned(FORMAT_VERSION, **settings))


def gwtf_array(path: Path) -> Path | None:
    """Returns the path of a Go-with-the-Flow folder's noise array, or None for a noise file."""
    if path.is_dir():
        return path / NOISES
    if path.suffix.lower() in PICKLE_SUFFIXES:
        raise ValueError(
            f"{path}: a pickle can run code, so flowwarp opens none. In place of a "
            f"Go-with-the-Flow cartridge, give the folder with {NOISES} that its "
            "make_warped_noise.py or `flowwarp warp --format gwtf` writes"
        )
    return path if path.suffix.lower() == ".npy" else None


def load_noise(
    path: PathLike, *, model: str | LatentSpec = "cogvideox", reduction: Reduction = "nearest"
) -> Tensor:
    """Read a noise file, or a Go-with-the-Flow folder, as float32 [T', C, h, w].

    A folder has noise for every video frame, which `reduction` turns into `model`'s latent frames.
    A noise file has latent frames already.
    """
    if array := gwtf_array(Path(path)):
        return gwtf.read_noises(array, spec_of(model), reduction)
    load_noise_settings(path)  # refuses a motion file, or a later version
    if (noise := load_file(path).get("noise")) is None:
        raise ValueError(f"{path}: not a whole safetensors noise file; it has no tensor noise")
    check_noise(noise, f"{path}: its noise")
    return noise.float().clone()  # the original maps the file, which may change


def load_noise_settings(path: PathLike) -> dict[str, str]:
    """Read the settings stored with noise, such as "degradation" and "seed"."""
    if array := gwtf_array(Path(path)):
        existing_file(array)
        settings = gwtf.read_record(array.parent) | {"degradation": "0.0"}
        settings.pop("reduction", None)  # it has every frame, so any can be chosen
        return settings
    if (settings := read_header(path, "noise", FORMAT_VERSION)).get("content") == "motion":
        raise ValueError(f"{path}: it is a motion file, not noise; read it with load_motion")
    return settings
