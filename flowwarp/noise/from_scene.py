"""Latent noise from a scene."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from flowwarp.media.arrays import Array
from flowwarp.media.files import PathLike, is_path
from flowwarp.media.images import keep_to_worker_thread
from flowwarp.noise.driven import warp_driven
from flowwarp.noise.drivers import Known
from flowwarp.noise.seeds import choose_seed
from flowwarp.scenes import Renderer, Scene
from flowwarp.spec import LatentSpec, spec_of


def warp_scene(
    scene: Scene | PathLike,
    model: str | LatentSpec = "cogvideox",
    *,
    size: Sequence[int] | None = None,
    num_frames: int | None = None,
    inverse_depth: Array | None = None,
    seed: int | None = None,
    device: torch.device | str = "cpu",
    **options: Any,
) -> Tensor:
    """Latent noise that moves as a scene does: float32 [T', C, h, w].

    Args:
        scene: a `flowwarp.scenes.Scene`, or its file.
        size: (height, width) to fit its image to. By default, the model's.
        num_frames: play it over this many frames, instead of its own number.
        inverse_depth: [H, W], in place of the scene's depth map. `estimate_depth` gives one.
        options: `warp_video`'s degradation, step_per_frame, grid, reduction, preview, gwtf_folder
            and progress.
    """
    keep_to_worker_thread()
    spec, loaded = spec_of(model), Scene.load(scene) if is_path(scene) else scene
    if not isinstance(loaded, Scene):
        raise TypeError(f"scene must be a Scene or a path, got {type(scene).__name__}")
    if (size := spec.size if size is None else size) is None:
        raise ValueError("this LatentSpec has no size of its own; pass size")
    driver = Known(Renderer(loaded, size, num_frames, inverse_depth=inverse_depth))
    return warp_driven(driver, spec, choose_seed(seed), torch.device(device), **options)[0]
