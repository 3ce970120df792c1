"""The noise that a model is to start from, out of a driving clip or out of stored noise."""

from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from flowwarp.diffusion.family import Family
from flowwarp.media.clips import Clip, open_path
from flowwarp.noise import gwtf
from flowwarp.noise.degradation import check_degradation, degrade_in_place
from flowwarp.noise.from_video import warp_video
from flowwarp.noise.latents import Reduction
from flowwarp.noise.presets import Footage, LatentSpec
from flowwarp.noise.stored import gwtf_array, load_noise, load_noise_settings

# The paper's range for following a clip is 0.2 to 0.5. The more that the result should differ from
# the clip, the looser the hold.
TASKS = {"motion": 0.5, "camera": 0.4, "edit": 0.2}


class Direction(NamedTuple):
    noise: Tensor  # [T', C, h, w]
    degradation: float  # that it has
    source: Path | None  # the video that it came from, if that is at hand
    clip: Clip | None = None  # how that was fitted, if it was warped just now


def from_clip(
    path: Path,
    spec: LatentSpec,
    footage: Footage,
    degradation: float,
    reduction: Reduction | None,
    seed: int,
    whole_clip: bool,
    **options: Any,
) -> Direction:
    clip = open_path(path, footage.size, footage.num_frames, None if whole_clip else footage.fps)
    noise = warp_video(
        clip, spec, degradation=degradation, reduction=reduction or "nearest", seed=seed, **options
    )
    return Direction(noise, degradation, path, clip)


def from_stored(
    path: Path,
    family: Family,
    degradation: float | None,
    usual_degradation: float,
    reduction: Reduction | None,
    seed: int,
) -> Direction:
    """Noise that was stored degraded is used as it is."""
    noise = load_noise(path, model=family.spec, reduction=reduction or "nearest")
    try:
        family.video_shape(noise)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if not noise.isfinite().all():
        raise ValueError(f"{path}: the noise holds NaN or infinity")
    settings = load_noise_settings(path)
    if reduction and (made := settings.get("reduction", reduction)) != reduction:
        raise ValueError(
            f"{path}: its reduction is {made}, not {reduction}; warp again with --reduction "
            f"{reduction}, or pass --reduction {made} to use it as it is"
        )
    stored = float(settings.get("degradation", 0))
    if stored and degradation not in (None, stored):
        raise ValueError(f"{path}: it has degradation {stored:g} already; store it with none")
    if not stored:
        stored = check_degradation(usual_degradation if degradation is None else degradation)
        degrade_in_place(noise[None], stored, seed)
    array = gwtf_array(path)
    has_clip = array is not None and array.with_name(gwtf.CLIP).exists()
    return Direction(noise, stored, array.with_name(gwtf.CLIP) if array and has_clip else None)
