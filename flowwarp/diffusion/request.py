"""What `flowwarp generate` decides: which pipeline, noise, first frame and keyframes to use."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import pydantic
import torch
from pydantic import AfterValidator, BeforeValidator, Field
from torch import Tensor

from flowwarp.diffusion import sampling
from flowwarp.diffusion.family import Family
from flowwarp.diffusion.loading import Placement, Pretrained
from flowwarp.diffusion.lora import Lora, find_lora, load_lora
from flowwarp.media.excerpt import Excerpt, Footage
from flowwarp.motion.base import Motion
from flowwarp.motion.chained import record
from flowwarp.noise import gwtf
from flowwarp.noise.degradation import check_degradation, degrade_in_place
from flowwarp.noise.file import gwtf_array, load_noise, load_noise_settings
from flowwarp.noise.latents import Plan, Reduction, WarpOptions
from flowwarp.noise.seeds import choose_seed
from flowwarp.noise.warp import warp_motion
from flowwarp.settings import Settings, take
from flowwarp.sources import Kind, Source
from flowwarp.steering.flexti2v import FlexTI2V

# The paper's range of degradation for following a clip is 0.2 to 0.5. The more that the result
# should differ from the clip, the more the noise is degraded.
TASKS = {"motion": 0.5, "camera": 0.4, "edit": 0.2}


class Guidance(NamedTuple):
    """What a source gives to steer the model with."""

    footage: Footage
    noise: Tensor | None = None  # [T', C, h, w]
    degradation: float = 1.0  # that the noise has
    motion: Motion | None = None  # what the noise came from, if that is at hand
    flows: Motion | None = None  # the same motion, for keyframes to follow with no new estimate


class Request(Settings):
    """A video to generate. `prepare` checks it and makes its noise, and loads no weights."""

    model: str | Path
    source: Source
    keyframes: dict[int, Any] = Field(default_factory=dict)
    flexti2v: FlexTI2V = Field(default_factory=FlexTI2V)
    loras: tuple[str | Path, ...] = ()
    arguments: dict[str, Any]  # the pipeline's, such as the prompt
    seed: Annotated[int, BeforeValidator(choose_seed)] = Field(default=None, validate_default=True)
    image: Path | None = None
    """The first frame. The default is a scene's image, or a clip's first frame if the model needs
    one."""
    motion_only: bool = False
    """Take a scene's motion, but not its image."""
    low_noise_lora: str | Path | None = None
    """A LoRA for Wan 2.2's low-noise transformer. Those from finetune can go in --lora."""
    lora_scale: float = Field(default=1.0, ge=-10, le=10)
    """How strongly the LoRAs act."""
    motion_adapter: str | Path | None = None
    """A motion adapter, which turns Stable Diffusion into AnimateDiff."""
    task: Literal["motion", "camera", "edit"] = "motion"
    """Copy the clip's motion, copy its camera, or carry an edited first frame through it."""
    degradation: Annotated[float, AfterValidator(check_degradation)] | None = None
    """At 0 the video follows the motion most tightly, and at 1 not at all. The default depends on
    the task: 0.5 for motion, 0.4 for camera and 0.2 for edit."""
    reduction: Reduction | None = None
    """Whether a latent frame takes the noise of one video frame (nearest) or the mean of several.
    The default is what the LoRA was trained with, or else nearest."""
    keep_scheduler: bool = False
    """Keep the model's scheduler, even if it washes the noise out."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def sort_keywords(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Takes `motion` and the options for reading it. Unknown keywords go to the pipeline."""
        flags = {name: value for name, value in given.items() if value is not None}
        source = Source.of(flags.pop("motion", None), **take(flags, Source().flags))
        return {"source": source, "arguments": flags} | take(flags, cls.model_fields)

    @pydantic.model_validator(mode="after")
    def is_consistent(self) -> Self:
        if not (self.source.path or self.source.camera or self.keyframes):
            raise ValueError("give --motion, --camera or --keyframe")
        if self.keyframes and (self.image or self.keep_scheduler):
            raise ValueError("--keyframe goes with neither --image nor --keep-scheduler")
        if self.task == "edit" and self.image is None and 0 not in self.keyframes:
            raise ValueError("--task edit needs --image, the clip's first frame with your edit")
        return self

    def prepare(self) -> "Generation":
        source, image, keyframes = self.source, self.image, dict(self.keyframes)
        loras = [find_lora(lora) for lora in self.loras]
        if self.low_noise_lora:
            loras.append(find_lora(self.low_noise_lora)._replace(denoiser="transformer_2"))
        if source.path is None and source.camera:  # the camera moves over the first frame
            source, image = source.but(path=image or keyframes.get(0)), None
        kind = source.kind  # which reads the disk
        # A scene's first frame suits either kind of model: as its image, or else as a keyframe.
        opens_scene = kind == "scene" and not (self.motion_only or 0 in keyframes)
        opens_scene = opens_scene and bool(image or source.scene(2).image)
        needs_image, prefers_image = bool(image) and not opens_scene, opens_scene and not keyframes
        pretrained = Pretrained(self.model, needs_image, self.motion_adapter, prefers_image)
        family = pretrained.family(pretrained.skeleton())
        check_arguments(family, self.arguments)
        adds_keyframe = opens_scene and not family.takes_image
        if adds_keyframe and self.keep_scheduler:
            raise ValueError("with a text-to-video model, --keep-scheduler needs --motion-only")

        guidance = self.guide(source, kind, family, loras, bool(keyframes) or adds_keyframe)
        (size, num_frames, family.fps), motion = guidance.footage, guidance.motion
        arguments: dict[str, Any] = {"height": size[0], "width": size[1], "num_frames": num_frames}
        arguments |= {**family.rate_arguments(), **self.arguments}
        if motion and adds_keyframe:
            keyframes[0] = image or motion.frame(0)
        if keyframes:
            sampling.fitted_keyframes(keyframes, family, size, num_frames)
            flows = None if guidance.degradation == 1 else guidance.flows or motion
            arguments.update(keyframes=keyframes, flexti2v=self.flexti2v, flows=flows)
        elif image is not None:
            arguments["image"] = sampling.fitted_images(image, size)
        elif family.takes_image:
            if not (motion and (opens_scene or kind in ("clip", "noise"))):
                raise ValueError(f"{self.model} is an image-to-video model; pass --image")
            arguments["image"] = sampling.fitted_images(motion.frame(0), size)
        for lora in loras:  # so that one which does not fit is refused before the weights load
            load_lora(family.pipe, lora.path, denoiser=lora.denoiser)
        return Generation(self, pretrained, loras, guidance, arguments)

    def guide(
        self, source: Source, kind: Kind, family: Family, loras: list[Lora], keeps_flows: bool
    ) -> Guidance:
        usual = TASKS[self.task] if all(lora.knows_degradation for lora in loras) else 0.0
        gamma = usual if self.degradation is None else self.degradation
        reduction = self.reduction or next(
            (lora.reduction for lora in loras if lora.reduction), None
        )
        source.check_suits(kind)
        if kind == "noise":
            return self.from_stored(source, family, gamma, reduction)
        if kind == "nothing":
            return Guidance(family.footage(source.excerpt))
        motion = source.open(spec := family.spec)
        footage = family.footage(source.excerpt.shaped(motion.size, motion.num_frames))
        options = WarpOptions(degradation=gamma, reduction=reduction or "nearest")
        plan, flows = Plan(spec, motion.size, motion.num_frames, options), None
        if keeps_flows:
            flows = record(motion, motion.steps(plan.stride, plan.noise_size))
        noise = warp_motion(flows or motion, spec, seed=self.seed, **dict(options))
        return Guidance(footage, noise, gamma, motion, flows)

    def from_stored(
        self, source: Source, family: Family, gamma: float, reduction: Reduction | None
    ) -> Guidance:
        """Noise that was stored degraded is used as it is."""
        path, excerpt = Path(source.path or ""), source.excerpt
        noise = load_noise(path, model=family.spec, reduction=reduction or "nearest")
        try:
            size, num_frames = family.video_shape(noise)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        if excerpt.size not in (None, size) or excerpt.num_frames not in (None, num_frames):
            raise ValueError("{}: it is for {} frames of {}x{}".format(path, num_frames, *size))
        if not noise.isfinite().all():
            raise ValueError(f"{path}: the noise holds NaN or infinity")
        settings = load_noise_settings(path)
        if reduction and (made := settings.get("reduction", reduction)) != reduction:
            raise ValueError(
                f"{path}: its reduction is {made}, not {reduction}; warp again with --reduction "
                f"{reduction}, or pass --reduction {made} to use it as it is"
            )
        stored = float(settings.get("degradation", 0))
        if stored and self.degradation not in (None, stored):
            raise ValueError(f"{path}: it has degradation {stored:g} already; store it with none")
        if not stored:
            degrade_in_place(noise[None], gamma, self.seed)
        fps: Any = excerpt.fps or settings.get("fps")
        excerpt, motion = Excerpt(size=size, num_frames=num_frames, fps=fps, whole_clip=True), None
        if (array := gwtf_array(path)) and (clip := array.with_name(gwtf.CLIP)).exists():
            motion = source.but(path=clip, excerpt=excerpt).open(family.spec)
        return Guidance(family.footage(excerpt), noise, stored or gamma, motion)


def check_arguments(family: Family, arguments: Mapping[str, Any]) -> None:
    true_scale = arguments.get("true_cfg_scale")
    if "true_cfg_scale" not in family.parameters:
        if true_scale is not None:
            raise ValueError("this model has no --true-guidance; use --guidance")
    elif arguments.get("negative_prompt") and (true_scale or 1) <= 1:
        raise ValueError("this model heeds --negative-prompt only with --true-guidance over 1")
    if unknown := [name for name in arguments if name not in family.parameters]:
        raise ValueError(f"{unknown[0]} is an argument of neither Request nor the pipeline")


class Generation(NamedTuple):
    """A request that has passed its checks, and needs only the weights."""

    request: Request
    pretrained: Pretrained
    loras: list[Lora]
    guidance: Guidance
    arguments: dict[str, Any]

    def run(self, **placing: Any) -> Tensor:
        """Load the weights and sample, which gives uint8 [T, 3, H, W] frames.

        The keywords are `device`, `dtype`, `offload` and `vae_tiling`, as for the command.
        """
        request, placement = self.request, Placement(**placing)
        pipe = self.pretrained.load(placement.torch_dtype)
        for lora in self.loras:
            load_lora(pipe, lora.path, scale=request.lora_scale, denoiser=lora.denoiser)
        placement.place(pipe)
        pipe.set_progress_bar_config(disable=not sys.stderr.isatty())
        made = sampling.generate(
            pipe,
            noise=self.guidance.noise,
            keep_scheduler=request.keep_scheduler,
            generator=torch.Generator().manual_seed(request.seed),
            output_type="pt",
            **{name: value for name, value in self.arguments.items() if value is not None},
        )
        return sampling.frames_of(made)
