"""Latent noise from any driver, with the outputs that watch it being made."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flowwarp.flow.fields import FlowPair
from flowwarp.media.files import PathLike
from flowwarp.noise.drivers import Driver
from flowwarp.noise.gwtf import writing_folder
from flowwarp.noise.latents import Plan, Progress, warp_latents
from flowwarp.noise.preview import previewing
from flowwarp.spec import LatentSpec


def warp_driven(
    driver: Driver,
    spec: LatentSpec,
    seed: int,
    device: torch.device,
    *,
    preview: PathLike | None = None,
    gwtf_folder: PathLike | None = None,
    progress: Progress | None = None,
    **planning: Any,
) -> Tensor:
    """[items, T', C, h, w]. The keywords are `warp_video`'s."""
    plan = Plan(spec, driver.clip.size, driver.clip.count, **planning)
    if preview is not None and Path(preview).suffix.lower() != ".mp4":
        raise ValueError(f"{preview}: a preview's name must end in .mp4")
    with contextlib.ExitStack() as outputs:
        watchers = []
        if gwtf_folder is not None:
            writing = writing_folder(gwtf_folder, driver.clip, plan, seed, device)
            watchers.append(outputs.enter_context(writing))
        if preview is not None:
            watchers.append(outputs.enter_context(previewing(preview, driver.clip, plan, seed)))

        def motions() -> Iterator[FlowPair]:
            for step in driver.steps(plan, device):
                for watch in watchers:
                    watch(step)
                yield step.motion

        return warp_latents(plan, motions(), driver.items, seed, device, progress)
