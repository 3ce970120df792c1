"""Running a stock pipeline from warped noise, from keyframes, or from both."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flowwarp.diffusion.families import family_of
from flowwarp.diffusion.family import Family, as_pillow
from flowwarp.diffusion.noising import Noising, level_at
from flowwarp.diffusion.schedulers import copy_set_for, noise_kept
from flowwarp.media.arrays import as_tensor
from flowwarp.media.excerpt import Excerpt
from flowwarp.media.files import is_path
from flowwarp.media.images import Frames, fit_image, read_image
from flowwarp.media.limits import check_size
from flowwarp.motion.base import Motion
from flowwarp.motion.given import motion_from_flows
from flowwarp.noise.latents import Plan
from flowwarp.noise.seeds import choose_seed
from flowwarp.spec import Size, batch_of, from_layout, to_layout
from flowwarp.steering.edits import Edit
from flowwarp.steering.flexti2v import FlexTI2V
from flowwarp.steering.keyframes import Keyframes, by_latent_frame

GAVE_NAN = "the model gave NaN; it may need a wider dtype, such as bfloat16"


def fitted_images(images: Any, size: Size) -> Tensor:
    """Loads one image or several as uint8 [B, 3, H, W], scaled and centre-cropped like clips.

    diffusers would stretch them instead.
    """
    several = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
    frames = (
        read_image(Path(image)) if is_path(image) else Frames([image])[0]
        for image in (images if several else [images])
    )
    fitted = [as_tensor(fit_image(frame, size), "image").cpu() for frame in frames]
    return torch.stack(fitted).movedim(-1, 1)


def count_videos(arguments: Mapping[str, Any]) -> int:
    prompts = arguments.get("prompt")
    if prompts is None:
        prompts = arguments.get("prompt_embeds")
    count = len(prompts) if isinstance(prompts, list | Tensor) else 1
    return count * int(arguments.get("num_videos_per_prompt") or 1)


def generate(
    pipe: Any,
    *,
    noise: Tensor | None = None,
    keyframes: Mapping[int, Any] | None = None,
    flows: Any = None,
    flexti2v: FlexTI2V | None = None,
    keep_scheduler: bool = False,
    **arguments: Any,
) -> Any:
    """Call a diffusers video pipeline with noise or keyframes, and return its own output.

    Args:
        noise: [T', C, h, w] to start from, or a batch with an item for each video. It is used as it
            is, and sets the size and the number of frames.
        keyframes: a mapping from frame numbers to the images that those frames should show. Frame
            -1 is the last. Keyframes need a text-to-video pipeline.
        flows: a `Motion`, or [T-1, 2, H, W] flows on any grid, for the keyframes to follow.
        flexti2v: how the keyframes steer the other frames.
        keep_scheduler: sample as the pipeline would, even if that washes the noise out.
        arguments: passed on to the pipeline. An image may also be given as a path. Images are
            scaled and centre-cropped to the video's size.
    """
    if not keyframes and (flows is not None or flexti2v):
        raise ValueError(
            "flows and flexti2v are for keyframes; to make noise from flows, call warp_flows"
        )
    if noise is None and not keyframes:
        return pipe(**arguments)
    if arguments.get("latents") is not None:
        raise ValueError(
            "pass either latents= or noise=, not both; with keyframes, pass the latents as noise="
        )
    family = family_of(pipe)
    motion = flows if flows is None or isinstance(flows, Motion) else motion_from_flows(flows)
    plan = plan_of(family, noise, motion, arguments)
    batch = None if noise is None else checked_noise(noise, family, count_videos(arguments))

    images = {}
    for name in ("image", "last_image"):
        if (given := arguments.pop(name, None)) is None:
            continue
        if name not in family.parameters:
            raise ValueError(f"a {type(pipe).__name__} takes no {name}")
        images[name] = fitted_images(given, plan.size)
        pictures = as_pillow(images[name])
        arguments[name] = pictures if len(pictures) > 1 else pictures[0]
    if keyframes and keep_scheduler:
        raise ValueError("keyframes need their own scheduler, so the pipeline's cannot be kept")
    kept = noise_kept(family, arguments, edits=bool(keyframes))
    with contextlib.nullcontext() if keep_scheduler else kept:
        if keyframes:
            placed = fitted_keyframes(keyframes, family, plan.size, plan.num_frames)
            batch = steer(family, plan, placed, motion, flexti2v, batch, arguments)
        assert batch is not None
        arguments["latents"] = family.starting_latents(batch, images.get("image"))
        return pipe(**arguments)


def plan_of(
    family: Family, noise: Tensor | None, motion: Motion | None, arguments: dict[str, Any]
) -> Plan:
    """Chooses the video's size and number of frames, and writes them into `arguments`."""
    names = "height", "width", "num_frames"
    size, num_frames, _ = Excerpt().footage(family.spec)
    if noise is not None:
        size, num_frames = family.video_shape(noise)
    elif motion:
        num_frames = motion.num_frames
    for name, value in zip(names, (*size, num_frames), strict=True):
        if arguments.get(name) is None:
            arguments[name] = value
        elif noise is not None and arguments[name] != value:
            raise ValueError(f"{name} is {arguments[name]}, but the noise is for {value}")
    *sides, count = (arguments[name] for name in names)
    size, num_frames, _ = family.footage(Excerpt(size=check_size(sides), num_frames=count))
    if motion and (motion.is_batch or motion.num_frames != num_frames):
        raise ValueError(
            f"{num_frames} frames take flows of shape [{num_frames - 1}, 2, H, W], "
            f"got those of {motion}"
        )
    return Plan(family.spec, size, num_frames)


def checked_noise(noise: Tensor, family: Family, videos: int) -> Tensor:
    batch = batch_of(noise, family.spec)
    if len(batch) != videos:
        raise ValueError(f"the call makes {videos} videos, and has noise for {len(batch)}")
    if not batch.isfinite().all():
        raise ValueError("the noise holds NaN or infinity")
    return batch


def fitted_keyframes(
    keyframes: Mapping[int, Any], family: Family, size: Size, num_frames: int
) -> dict[int, Tensor]:
    """Returns the keyframes as uint8 [3, H, W] images, keyed by latent frame."""
    if family.takes_image:
        raise ValueError(
            f"keyframes need a text-to-video pipeline, not {type(family.pipe).__name__}"
        )
    placed = by_latent_frame(keyframes, num_frames, family.spec.temporal)
    fitted = {latent: fitted_images(image, size) for latent, image in placed.items()}
    if any(len(images) != 1 for images in fitted.values()):
        raise ValueError("each keyframe must be one image")
    return {latent: images[0] for latent, images in fitted.items()}


def still_latents(family: Family, image: Tensor, frames: int) -> Tensor:
    """Returns the [F, C, h, w] latents of a clip that shows this image in every frame.

    A causal VAE encodes frame 0 differently from the rest, so both kinds are encoded.
    """
    group = family.spec.temporal
    encoded = family.encode(image.expand(1, 1 + group * (group > 1), -1, -1, -1))[0]
    return encoded[[0] + [-1] * (frames - 1)]


def steer(
    family: Family,
    plan: Plan,
    images: Mapping[int, Tensor],
    motion: Motion | None,
    settings: FlexTI2V | None,
    noise: Tensor | None,
    arguments: dict[str, Any],
) -> Tensor:
    """Hooks the keyframes into the pipeline's `arguments`, and returns the starting latents."""
    if arguments.get("timesteps") is not None or arguments.get("sigmas") is not None:
        raise ValueError("keyframes take num_inference_steps, and not timesteps or sigmas")
    steps = arguments.get("num_inference_steps") or family.parameters["num_inference_steps"].default
    stills = {n: still_latents(family, image, plan.latent_frames) for n, image in images.items()}
    pairs, given = None, arguments.get("generator")
    if motion:
        moves = motion.steps(plan.stride, plan.noise_size, family.device)
        pairs = [move.flows.resized(plan.noise_size) for move in moves]
    seed = choose_seed(None, given[0] if isinstance(given, list) else given)
    edit = Keyframes(
        plan, stills, pairs, settings or FlexTI2V(), steps, count_videos(arguments), seed
    )
    noising = family.noising(edit.first_clean)
    edit_between_steps(family, plan, noising, [edit], arguments)
    level = level_at(noising, copy_set_for(family.pipe.scheduler, steps).timesteps[0])
    return edit(edit.start(level) if noise is None else noise.to(family.device).float(), 0, level)


def edit_between_steps(
    family: Family, plan: Plan, noising: Noising, edits: Sequence[Edit], arguments: dict[str, Any]
) -> None:
    """Makes the pipeline apply `edits` between its denoising steps.

    A pipeline calls back only after a step, so each call prepares the next step.
    """

    def after_step(latents: Tensor, step: int) -> Tensor:
        own = from_layout(latents.float(), plan.spec, plan.latent_frames, plan.cells)
        rest = family.pipe.scheduler.timesteps[step + 1 :]
        for edit in edits:
            own = edit(own, step + 1, level_at(noising, rest[0]) if len(rest) else None)
        return to_layout(own, plan.spec).to(latents.dtype)

    family.edit_after_steps(arguments, after_step)


def frames_of(output: Any) -> Tensor:
    """Returns the first video of a call with output_type="pt", as uint8 [T, 3, H, W]."""
    frames: Tensor = output.frames[0].float().cpu()
    if not frames.isfinite().all():
        raise RuntimeError(GAVE_NAN)
    return frames.mul_(255).round_().byte()
