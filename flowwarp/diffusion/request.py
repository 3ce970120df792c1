"""The noise that a model is to start from, out of a source of motion or out of stored noise."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from flowwarp.diffusion.family import Family
from flowwarp.flow.fields import FlowPair
from flowwarp.noise import gwtf
from flowwarp.noise.degradation import check_degradation, degrade_in_place
from flowwarp.noise.driven import warp_driven
from flowwarp.noise.drivers import Driver
from flowwarp.noise.file import gwtf_array, is_stored_noise, load_noise, load_noise_settings
from flowwarp.noise.latents import Plan, Reduction
from flowwarp.sources import Reading
from flowwarp.spec import Footage

# The paper's range for following a clip is 0.2 to 0.5. The more that the result should differ from
# the clip, the looser the hold.
TASKS = {"motion": 0.5, "camera": 0.4, "edit": 0.2}
CPU = torch.device("cpu")


class Direction(NamedTuple):
    footage: Footage
    noise: Tensor | None = None  # [T', C, h, w]
    degradation: float = 1.0  # that it has
    driver: Driver | None = None  # what it came from, if that is at hand


@dataclass(frozen=True, kw_only=True)
class Director:
    """The command's options. None leaves a choice to the model or to the stored noise."""

    family: Family
    seed: int
    usual_degradation: float
    degradation: float | None
    reduction: Reduction | None
    reading: Reading

    @property
    def wanted_degradation(self) -> float:
        given = self.degradation
        return check_degradation(self.usual_degradation if given is None else given)

    def direct(self, motion: Path | None) -> Direction:
        if motion is not None and is_stored_noise(motion):
            return self.from_stored(motion)
        reading, spec = self.reading, self.family.spec
        footage = self.family.footage(reading.size, reading.length(spec), reading.fps)
        if motion is None and not reading.camera:
            reading.check_suits("with no --motion or --camera", "nothing")
            return Direction(footage)
        driver = reading.open(motion, spec, CPU)
        footage = self.family.footage(footage.size, driver.clip.count, footage.fps)
        degradation, reduction = self.wanted_degradation, self.reduction or "nearest"
        noise = warp_driven(
            driver, spec, self.seed, CPU, degradation=degradation, reduction=reduction
        )
        return Direction(footage, noise[0], degradation, driver)

    def from_stored(self, path: Path) -> Direction:
        """Noise that was stored degraded is used as it is."""
        reading = self.reading
        reading.check_suits(path, "noise")
        noise = load_noise(path, model=self.family.spec, reduction=self.reduction or "nearest")
        try:
            size, num_frames = self.family.video_shape(noise)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        if reading.size not in (None, size) or reading.num_frames not in (None, num_frames):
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
        array, driver = gwtf_array(path), None
        if array and (clip := array.with_name(gwtf.CLIP)).exists():
            whole = replace(reading.shaped(size, num_frames), whole_clip=True)
            driver = whole.open(clip, self.family.spec, CPU)
        fps = float(settings["fps"]) if "fps" in settings and not reading.fps else reading.fps
        footage = self.family.footage(size, num_frames, fps)
        return Direction(footage, noise, stored or self.wanted_degradation, driver)

    def motions(self, direction: Direction) -> list[FlowPair] | None:
        """Between latent frames, for keyframes to follow. A noise file does not tell."""
        if direction.driver is None or direction.degradation == 1:
            return None
        plan = Plan(self.family.spec, *direction.footage[:2])
        return [step.motion for step in direction.driver.steps(plan, CPU)]
