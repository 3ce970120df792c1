"""The noise that a model is to start from, out of a driving clip or out of stored noise."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from flowwarp.diffusion.family import Family
from flowwarp.media.clips import Clip, open_path
from flowwarp.motion.estimators import make_estimator
from flowwarp.motion.fields import Motion
from flowwarp.noise import gwtf
from flowwarp.noise.degradation import check_degradation, degrade_in_place
from flowwarp.noise.from_video import estimated_steps, warp_video
from flowwarp.noise.latents import Plan, Reduction
from flowwarp.noise.presets import Footage
from flowwarp.noise.stored import gwtf_array, is_stored_noise, load_noise, load_noise_settings

# The paper's range for following a clip is 0.2 to 0.5. The more that the result should differ from
# the clip, the looser the hold.
TASKS = {"motion": 0.5, "camera": 0.4, "edit": 0.2}


class Direction(NamedTuple):
    footage: Footage
    noise: Tensor | None = None  # [T', C, h, w]
    degradation: float = 1.0  # that it has
    source: Path | None = None  # the video that it came from, if that is at hand
    clip: Clip | None = None  # how that was fitted, if it was warped just now


@dataclass(frozen=True, kw_only=True)
class Director:
    """The command's options. None leaves a choice to the model or to the stored noise."""

    family: Family
    seed: int
    usual_degradation: float
    degradation: float | None
    reduction: Reduction | None
    size: tuple[int, int] | None
    num_frames: int | None
    fps: float | None
    whole_clip: bool
    flow: str
    raft_weights: Path | None
    still_threshold: float

    @property
    def wanted_degradation(self) -> float:
        given = self.degradation
        return check_degradation(self.usual_degradation if given is None else given)

    def direct(self, motion: Path | None) -> Direction:
        if motion is not None and is_stored_noise(motion):
            return self.from_stored(motion)
        footage = self.family.footage(self.size, self.num_frames, self.fps)
        if motion is None:
            return Direction(footage)
        clip = self.opened(motion, footage, self.whole_clip)
        noise = warp_video(
            clip,
            self.family.spec,
            degradation=self.wanted_degradation,
            reduction=self.reduction or "nearest",
            seed=self.seed,
            flow=self.flow,
            raft_weights=self.raft_weights,
            still_threshold=self.still_threshold,
        )
        return Direction(footage, noise, self.wanted_degradation, motion, clip)

    @staticmethod
    def opened(path: Path, footage: Footage, whole: bool) -> Clip:
        return open_path(path, footage.size, footage.num_frames, None if whole else footage.fps)

    def from_stored(self, path: Path) -> Direction:
        """Noise that was stored degraded is used as it is."""
        noise = load_noise(path, model=self.family.spec, reduction=self.reduction or "nearest")
        try:
            size, num_frames = self.family.video_shape(noise)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        if self.size not in (None, size) or self.num_frames not in (None, num_frames):
            raise ValueError("{}: it is for {} frames of {}x{}".format(path, num_frames, *size))
        if not noise.isfinite().all():
            raise ValueError(f"{path}: the noise holds NaN or infinity")
        settings, wanted = load_noise_settings(path), self.reduction
        if wanted and (made := settings.get("reduction", wanted)) != wanted:
            raise ValueError(
                f"{path}: its reduction is {made}, not {wanted}; warp again with --reduction "
                f"{wanted}, or pass --reduction {made} to use it as it is"
            )
        stored = float(settings.get("degradation", 0))
        if stored and self.degradation not in (None, stored):
            raise ValueError(f"{path}: it has degradation {stored:g} already; store it with none")
        if not stored:
            degrade_in_place(noise[None], self.wanted_degradation, self.seed)
        array = gwtf_array(path)
        clip = array and array.with_name(gwtf.CLIP)
        return Direction(
            self.family.footage(size, num_frames, self.fps),
            noise,
            stored or self.wanted_degradation,
            clip if clip and clip.exists() else None,
        )

    def motions(self, direction: Direction) -> list[Motion] | None:
        """Between latent frames, for keyframes to follow. A noise file does not tell."""
        if direction.source is None or direction.degradation == 1:
            return None
        footage, cpu = direction.footage, torch.device("cpu")
        clip = self.opened(direction.source, footage, self.whole_clip or direction.clip is None)
        estimate = make_estimator(self.flow, self.raft_weights, self.still_threshold, cpu)
        plan = Plan(self.family.spec, footage.size, footage.num_frames)
        return [motion for _, motion in estimated_steps([clip], plan, estimate, cpu)]
