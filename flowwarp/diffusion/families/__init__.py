"""The adapters for families of video models.

Each module here defines one subclass of Family, which is discovered automatically.
"""

import functools
import importlib
import inspect
import pkgutil
from typing import Any

from torch import Tensor

from flowwarp.diffusion.family import Family
from flowwarp.spec import PRESETS, LatentSpec, batch_of, spec_of, to_layout


@functools.cache
def all_families() -> list[type[Family]]:
    names = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)]
    return [
        kind
        for name in names
        for _, kind in inspect.getmembers(importlib.import_module(name), inspect.isclass)
        if issubclass(kind, Family) and kind.__module__ == name
    ]


def family_named(*names: str) -> type[Family] | None:
    """Returns the adapter for the first of these pipeline class names that has one."""
    found = (kind for name in names for kind in all_families() if name.startswith(kind.prefixes))
    return next(found, None)


def family_of(pipe: Any, denoiser: str | None = None) -> Family:
    names = [kind.__name__ for kind in type(pipe).__mro__]
    # Such a pipeline would treat the noise as an encoded video, and ignore the video it was given.
    if any("VideoToVideo" in name for name in names):
        raise ValueError(f"{names[0]} does not treat latents= as starting noise")
    if (kind := family_named(*names)) is None:
        raise ValueError(
            f"cannot tell the latent layout of a {names[0]}; give as_latents a LatentSpec or one "
            f"of {', '.join(PRESETS)}"
        )
    return kind(pipe, denoiser)


def as_latents(noise: Tensor, pipe_or_model_name: Any) -> Tensor:
    """Lay out [T', C, h, w] noise, or a batch of it, as a pipeline's `latents=` takes it.

    Given a preset's name or a LatentSpec, it keeps the dtype. Given a pipeline, it also casts as
    that pipeline needs. The variance stays 1, since pipelines scale the noise themselves.
    """
    if isinstance(pipe_or_model_name, str | LatentSpec):
        spec = spec_of(pipe_or_model_name)
        return to_layout(batch_of(noise, spec), spec)
    family = family_of(pipe_or_model_name)
    family.video_shape(noise)
    return family.starting_latents(batch_of(noise, family.spec), None)
