"""Running a stock pipeline from warped noise."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flowwarp.diffusion.families import family_of
from flowwarp.diffusion.family import as_pillow, batch_of
from flowwarp.diffusion.schedulers import noise_kept
from flowwarp.media.files import is_path
from flowwarp.media.frames import Frames, as_tensor


def fitted_images(images: Any, size: tuple[int, int]) -> Tensor:
    """One image or several, as uint8 [B, 3, H, W], fitted as clips are. diffusers would stretch."""
    from flowwarp.media.images import fit_image, read_image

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
    pipe: Any, *, noise: Tensor | None = None, keep_scheduler: bool = False, **arguments: Any
) -> Any:
    """Call a diffusers video pipeline so that it starts from `noise`, and return its own output.

    Args:
        noise: [T', C, h, w], or a batch with an item for each video. It is used as it is, and sets
            the size and the number of frames.
        keep_scheduler: sample as the pipeline would, even if that washes the noise out.
        arguments: the pipeline's own. `image` may also be a path; it is fitted as clips are.
    """
    if noise is None:
        return pipe(**arguments)
    family = family_of(pipe)
    size, num_frames = family.video_shape(noise)
    batch = batch_of(noise, family.spec)
    if arguments.get("latents") is not None:
        raise ValueError("pass noise or latents, not both")
    if len(batch) != (videos := count_videos(arguments)):
        raise ValueError(f"the call makes {videos} videos, and has noise for {len(batch)}")
    if not batch.isfinite().all():
        raise ValueError("the noise holds NaN or infinity")
    for name, value in {"height": size[0], "width": size[1], "num_frames": num_frames}.items():
        if arguments.get(name) not in (None, value):
            raise ValueError(f"{name} is {arguments[name]}, but the noise is for {value}")
        arguments[name] = value

    images = {}
    for name in ("image", "last_image"):
        if (given := arguments.pop(name, None)) is None:
            continue
        if name not in family.parameters:
            raise ValueError(f"a {type(pipe).__name__} takes no {name}")
        images[name] = fitted_images(given, size)
        pictures = as_pillow(images[name])
        arguments[name] = pictures if len(pictures) > 1 else pictures[0]
    arguments["latents"] = family.starting_latents(batch, images.get("image"))
    with contextlib.nullcontext() if keep_scheduler else noise_kept(family, arguments):
        return pipe(**arguments)


def frames_of(output: Any) -> Tensor:
    """The first video of a call with output_type="pt", as uint8 [T, 3, H, W]."""
    frames: Tensor = output.frames[0].float().cpu()
    if not frames.isfinite().all():
        raise RuntimeError("the model gave NaN; it may need a wider dtype, such as bfloat16")
    return frames.mul_(255).round_().byte()
