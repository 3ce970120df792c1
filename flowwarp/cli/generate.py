"""`flowwarp generate`: a video model follows a clip's motion, passes through keyframes, or both."""

import re
import sys
from pathlib import Path
from typing import Any, Literal

import click
import torch

from flowwarp.cli import options
from flowwarp.cli.options import FILE
from flowwarp.diffusion import sampling
from flowwarp.diffusion.family import Family
from flowwarp.diffusion.loading import Pretrained, place
from flowwarp.diffusion.lora import find_lora, load_lora
from flowwarp.diffusion.request import TASKS, Director
from flowwarp.noise import gwtf
from flowwarp.noise.file import is_stored_noise
from flowwarp.noise.latents import REDUCTIONS, Reduction
from flowwarp.noise.seeds import choose_seed
from flowwarp.sources import kind_of
from flowwarp.steering.flexti2v import FlexTI2V


def parse_keyframes(_context: object, _option: object, texts: tuple[str, ...]) -> dict[int, Path]:
    keyframes: dict[int, Path] = {}
    for text in texts:
        if not (match := re.fullmatch(r"(-?\d+)=(.+)", text)):
            raise click.BadParameter(f"expected FRAME=IMAGE, such as 0=first.png, got {text!r}")
        if int(match[1]) in keyframes:
            raise click.BadParameter(f"frame {match[1]} has two images")
        keyframes[int(match[1])] = Path(match[2]).expanduser()  # no shell does that after "0="
    return keyframes


@click.command()
@options.model_option
@click.option("--prompt", required=True, help="What the video should show.")
@options.video_output_option
@click.option(
    "--motion", type=FILE, help="A clip, a scene, flows, a noise file or Go-with-the-Flow's folder."
)
@click.option(
    "--image", type=FILE, help="The first frame. Default: a scene's; if needed, a clip's."
)
@click.option("--motion-only", is_flag=True, help="Do not start from a scene's image.")
@click.option(
    "--keyframe",
    "keyframes",
    multiple=True,
    callback=parse_keyframes,
    metavar="FRAME=IMAGE",
    help="An image for a text-to-video model to pass through; -1 is the end. May be repeated.",
)
@click.option(
    "--swap-share", default=FlexTI2V.share, help="Of other frames' cells, for a keyframe's."
)
@click.option(
    "--swap-steps", default=FlexTI2V.steps, type=float, help="In which to swap, out of 20."
)
@click.option(
    "--swap-window",
    type=click.Choice(["early", "late"]),
    help="Late holds the image more rigidly. Default: late if its motion is known.",
)
@click.option(
    "--lora",
    "loras",
    multiple=True,
    help="A file, finetune's folder, or the name of one of Go-with-the-Flow's. May be repeated.",
)
@click.option("--low-noise-lora", help="Someone else's LoRA for Wan 2.2's second transformer.")
@click.option("--lora-scale", default=1.0, type=click.FloatRange(-10, 10), help="Their strength.")
@click.option("--motion-adapter", help="Makes AnimateDiff of a Stable Diffusion model.")
@click.option(
    "--task",
    type=click.Choice(list(TASKS)),
    default="motion",
    help="Copy the clip's motion or its camera, or carry an edited first frame through it.",
)
@click.option(
    "--degradation",
    type=float,
    help="From 0, the tightest hold, to 1, none. Default: "
    + ", ".join(f"{gamma} for {task}" for task, gamma in TASKS.items())
    + ".",
)
@click.option(
    "--reduction", type=click.Choice(REDUCTIONS), help="Default: the LoRA's, or else nearest."
)
@options.reading_options
@click.option(
    "--true-guidance", "true_cfg_scale", type=float, help="HunyuanVideo's, for a negative prompt."
)
@click.option("--keep-scheduler", is_flag=True, help="Even if it would wash the noise out.")
@options.sampling_options
def generate(
    model: str,
    output: Path,
    motion: Path | None,
    image: Path | None,
    motion_only: bool,
    keyframes: dict[int, Any],
    swap_share: float,
    swap_steps: float,
    swap_window: Literal["early", "late"] | None,
    loras: tuple[str, ...],
    low_noise_lora: str | None,
    lora_scale: float,
    motion_adapter: str | None,
    task: str,
    degradation: float | None,
    reduction: Reduction | None,
    seed: int | None,
    device: torch.device,
    dtype: str | None,
    offload: str,
    vae_tiling: bool,
    **arguments: Any,
) -> None:
    """Generate a video that follows a clip or a scene, passes through given images, or both."""
    from flowwarp.media.video import write_video

    options.check_video_output(
        output, motion, motion and motion / gwtf.CLIP, image, *keyframes.values()
    )
    reading = options.take_reading(arguments)
    if motion is None and not keyframes and not reading.camera:
        raise click.UsageError("give --motion, --camera or --keyframe")
    if keyframes and (image or arguments["keep_scheduler"]):
        raise click.UsageError("--keyframe goes with neither --image nor --keep-scheduler")
    if task == "edit" and image is None and 0 not in keyframes:
        raise click.UsageError("--task edit needs --image, the clip's first frame with your edit")
    seed, found = choose_seed(seed), [find_lora(lora) for lora in loras]
    if low_noise_lora:
        found.append(find_lora(low_noise_lora)._replace(denoiser="transformer_2"))

    if motion is None and reading.camera:  # the image is the scene's, which a depth model needs
        motion, image = image or keyframes.get(0), None
    kind = "noise" if motion and is_stored_noise(motion) else kind_of(motion)
    # A scene's first frame suits either kind of model: as its image, or else as a keyframe.
    opens_scene = motion is not None and kind == "scene" and not (motion_only or 0 in keyframes)
    opens_scene = opens_scene and bool(image or reading.scene(motion, 2).image)

    # All that can be refused is, before the weights load.
    needs_image, prefers_image = bool(image) and not opens_scene, opens_scene and not keyframes
    source = Pretrained(model, needs_image, motion_adapter, prefers_image)
    skeleton = source.family(source.skeleton())
    check_guidance(skeleton, arguments["negative_prompt"], arguments["true_cfg_scale"])
    director = Director(
        family=skeleton,
        seed=seed,
        usual_degradation=TASKS[task] if all(lora.knows_degradation for lora in found) else 0.0,
        degradation=degradation,
        reduction=reduction or next((lora.reduction for lora in found if lora.reduction), None),
        reading=reading,
    )
    direction = director.direct(motion)
    (size, num_frames, skeleton.fps), driver = direction.footage, direction.driver
    if driver and opens_scene and not skeleton.takes_image:
        if arguments["keep_scheduler"]:
            raise click.UsageError(
                "with a text-to-video model, --keep-scheduler needs --motion-only"
            )
        keyframes[0] = image or next(driver.clip.read())
    if keyframes:
        sampling.fitted_keyframes(keyframes, skeleton, size, num_frames)
        settings = FlexTI2V(share=swap_share, steps=swap_steps, window=swap_window)
        arguments.update(keyframes=keyframes, flexti2v=settings, flows=director.motions(direction))
    elif image is not None:
        arguments["image"] = sampling.fitted_images(image, size)
    elif skeleton.takes_image:
        if driver is None or not (opens_scene or kind in ("clip", "noise")):
            raise click.UsageError(f"{model} is an image-to-video model; pass --image")
        arguments["image"] = sampling.fitted_images(next(driver.clip.read()), size)
    for lora in found:
        load_lora(skeleton.pipe, lora.path, denoiser=lora.denoiser)
    if driver:
        options.say_how_timed(driver.clip, reading)
    held = "" if direction.noise is None else f"degradation {direction.degradation:g} and "
    click.echo(f"Generating {num_frames} frames of {size[0]}x{size[1]}, with {held}seed {seed}.")

    options.hide_loading_bars_from_logs()
    pipe = source.load(options.dtype_for(dtype, device))
    for lora in found:
        load_lora(pipe, lora.path, scale=lora_scale, denoiser=lora.denoiser)
    place(pipe, device, offload, vae_tiling)
    pipe.set_progress_bar_config(disable=not sys.stderr.isatty())
    arguments.update(height=size[0], width=size[1], num_frames=num_frames, noise=direction.noise)
    made = sampling.generate(
        pipe,
        generator=torch.Generator().manual_seed(seed),
        output_type="pt",
        **skeleton.rate_arguments(),
        **{name: value for name, value in arguments.items() if value is not None},
    )
    write_video(output, sampling.frames_of(made), skeleton.fps)
    click.echo(f"Wrote {output}.")


def check_guidance(family: Family, negative_prompt: str | None, true_scale: float | None) -> None:
    if "true_cfg_scale" not in family.parameters:
        if true_scale is not None:
            raise click.UsageError("this model has no --true-guidance; use --guidance")
    elif negative_prompt and (true_scale or 1) <= 1:
        raise click.UsageError(
            "this model heeds --negative-prompt only with --true-guidance over 1"
        )
