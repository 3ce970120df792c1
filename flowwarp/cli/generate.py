"""`flowwarp generate`: a video model follows the motion of a clip or of stored noise."""

import sys
from pathlib import Path
from typing import Any

import click
import torch

from flowwarp.cli.options import (
    FILE,
    clip_options,
    hide_loading_bars_from_logs,
    model_option,
    parse_device,
    say_if_trimmed,
)
from flowwarp.diffusion import sampling
from flowwarp.diffusion.direction import TASKS, from_clip, from_stored
from flowwarp.diffusion.loading import OFFLOADS, Source, place
from flowwarp.diffusion.lora import find_lora, load_lora
from flowwarp.media.clips import read_video
from flowwarp.media.files import check_output
from flowwarp.noise.field import choose_seed
from flowwarp.noise.latents import REDUCTIONS, Reduction
from flowwarp.noise.stored import is_stored_noise

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


@click.command(context_settings={"show_default": True})
@model_option
@click.option(
    "--motion",
    type=FILE,
    required=True,
    help="A clip, a noise file, or an output folder of Go-with-the-Flow's.",
)
@click.option("--prompt", required=True, help="What the video should show.")
@click.option("-o", "--output", type=FILE, required=True, help="The .mp4 file to write.")
@click.option("--image", type=FILE, help="The first frame. Default, if one is needed: the clip's.")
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
@clip_options
@click.option(
    "--fps", type=float, help="Of the clip's window and the output. Default: the model's."
)
@click.option("--negative-prompt", help="What the video should not show.")
@click.option(
    "--steps", "num_inference_steps", type=click.IntRange(1), help="Default: the pipeline's."
)
@click.option("--guidance", "guidance_scale", type=float, help="Default: the pipeline's.")
@click.option(
    "--true-guidance", "true_cfg_scale", type=float, help="HunyuanVideo's, for a negative prompt."
)
@click.option("--seed", type=int, help="Default: a random one, which is printed.")
@click.option("--keep-scheduler", is_flag=True, help="Even if it would wash the noise out.")
@click.option("--device", callback=parse_device, help="Default: a GPU, if there is one.")
@click.option("--dtype", type=click.Choice(list(DTYPES)), help="Default: bf16; fp32 on a CPU.")
@click.option(
    "--offload",
    type=click.Choice(OFFLOADS),
    default="none",
    help="Keep idle models, or idle layers, in main memory.",
)
@click.option("--vae-tiling", is_flag=True, help="Decode in tiles, to save memory.")
def generate(
    model: str,
    motion: Path,
    output: Path,
    image: Path | None,
    loras: tuple[str, ...],
    low_noise_lora: str | None,
    lora_scale: float,
    motion_adapter: str | None,
    task: str,
    degradation: float | None,
    reduction: Reduction | None,
    size: tuple[int, int] | None,
    num_frames: int | None,
    fps: float | None,
    whole_clip: bool,
    flow: str,
    raft_weights: Path | None,
    still_threshold: float,
    seed: int | None,
    device: torch.device,
    dtype: str | None,
    offload: str,
    vae_tiling: bool,
    **arguments: Any,
) -> None:
    """Generate a video that moves as a clip does."""
    from flowwarp.media.video import write_video

    check_output(output, motion, motion / "input.mp4", image)
    if output.suffix.lower() != ".mp4":
        raise click.UsageError(f"{output}: the output's name must end in .mp4")
    if task == "edit" and image is None:
        raise click.UsageError("--task edit needs --image, the clip's first frame with your edit")
    seed, found = choose_seed(seed), [find_lora(lora) for lora in loras]
    if low_noise_lora:
        found.append(find_lora(low_noise_lora)._replace(denoiser="transformer_2"))
    reduction = reduction or next((lora.reduction for lora in found if lora.reduction), None)
    usual = TASKS[task] if all(lora.knows_degradation for lora in found) else 0.0

    # All that can be refused is, before the weights load.
    source = Source(model, image is not None, motion_adapter)
    outline = source.family(source.outline())
    if "true_cfg_scale" not in outline.parameters:
        if arguments["true_cfg_scale"] is not None:
            raise click.UsageError("this model has no --true-guidance; use --guidance")
    elif arguments["negative_prompt"] and (arguments["true_cfg_scale"] or 1) <= 1:
        raise click.UsageError(
            "this model heeds --negative-prompt only with --true-guidance over 1"
        )
    if is_stored_noise(motion):
        direction = from_stored(motion, outline, degradation, usual, reduction, seed)
        shape = outline.video_shape(direction.noise)
        if (size or shape[0], num_frames or shape[1]) != shape:
            raise ValueError("{}: it is for {} frames of {}x{}".format(motion, shape[1], *shape[0]))
        footage = outline.footage(*shape, fps)
    else:
        footage = outline.footage(size, num_frames, fps)
        gamma = usual if degradation is None else degradation
        estimator = {"flow": flow, "raft_weights": raft_weights, "still_threshold": still_threshold}
        direction = from_clip(
            motion, outline.spec, footage, gamma, reduction, seed, whole_clip, **estimator
        )
    size, num_frames, outline.fps = footage
    if image is not None:
        arguments["image"] = sampling.fitted_images(image, size)
    elif outline.takes_image:
        if direction.source is None:
            raise click.UsageError(f"{model} is an image-to-video model; pass --image")
        arguments["image"] = read_video(direction.source, size=size, num_frames=1)
    for lora in found:
        load_lora(outline.pipe, lora.path, denoiser=lora.denoiser)
    if direction.clip:
        say_if_trimmed(direction.clip)
    click.echo(
        f"Generating {num_frames} frames of {size[0]}x{size[1]}, with degradation "
        f"{direction.degradation:g} and seed {seed}."
    )

    hide_loading_bars_from_logs()
    pipe = source.load(DTYPES[dtype or ("fp32" if device.type == "cpu" else "bf16")])
    for lora in found:
        load_lora(pipe, lora.path, scale=lora_scale, denoiser=lora.denoiser)
    place(pipe, device, offload, vae_tiling)
    pipe.set_progress_bar_config(disable=not sys.stderr.isatty())
    made = sampling.generate(
        pipe,
        noise=direction.noise,
        generator=torch.Generator().manual_seed(seed),
        output_type="pt",
        **outline.rate_arguments(),
        **{name: value for name, value in arguments.items() if value is not None},
    )
    write_video(output, sampling.frames_of(made), footage.fps)
    click.echo(f"Wrote {output}.")
