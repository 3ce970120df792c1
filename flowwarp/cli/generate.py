"""`flowwarp generate`: a video model follows a motion, passes through keyframes, or both."""

import re
from pathlib import Path
from typing import Any

import click

from flowwarp.cli import options
from flowwarp.diffusion.loading import Placement
from flowwarp.diffusion.request import Request
from flowwarp.media.video import write_video
from flowwarp.noise import gwtf
from flowwarp.settings import take
from flowwarp.steering.flexti2v import FlexTI2V


def parse_keyframes(_context: object, _option: object, texts: tuple[str, ...]) -> dict[int, Path]:
    keyframes: dict[int, Path] = {}
    for text in texts:
        if not (match := re.fullmatch(r"(-?\d+)=(.+)", text)):
            raise click.BadParameter(f"expected FRAME=IMAGE, such as 0=first.png, got {text!r}")
        if int(match[1]) in keyframes:
            raise click.BadParameter(f"frame {match[1]} has two images")
        keyframes[int(match[1])] = Path(match[2]).expanduser()  # no shell expands ~ after "0="
    return keyframes


@click.command()
@options.model_option
@click.option("--prompt", required=True, help="What the video should show.")
@options.video_output_option
@click.option(
    "--motion",
    type=options.FILE,
    help="The motion to follow: a clip, a scene, flows, a motion file, a noise file or "
    "a Go-with-the-Flow output folder.",
)
@click.option(
    "--keyframe",
    "keyframes",
    multiple=True,
    callback=parse_keyframes,
    metavar="FRAME=IMAGE",
    help="An image for a text-to-video model to pass through. Frame -1 is the last. "
    "Repeat the flag for more.",
)
@options.options_of(FlexTI2V, "share", "steps", "window", prefix="swap-")
@click.option(
    "--lora",
    "loras",
    multiple=True,
    help="A LoRA's file, a folder that finetune wrote, or the name of a LoRA that "
    "Go-with-the-Flow released. Repeat the flag for more.",
)
@options.options_of(Request)
@options.source_options
@click.option(
    "--true-guidance",
    "true_cfg_scale",
    type=float,
    help="The scale of true classifier-free guidance. HunyuanVideo ignores a negative prompt "
    "unless this is over 1.",
)
@options.sampling_options
@options.options_of(Placement)
def generate(output: Path, **flags: Any) -> None:
    """Generate a video that follows a clip or a scene, passes through given images, or both."""
    motion, images = flags["motion"], [flags["image"], *flags["keyframes"].values()]
    options.check_video_output(output, motion, motion and motion / gwtf.CLIP, *images)
    flexti2v = FlexTI2V(**take(flags, FlexTI2V.model_fields))
    placing = take(flags, Placement.model_fields)
    request = Request(flexti2v=flexti2v, **flags)

    generation = request.prepare()
    (size, num_frames, fps), noise, degradation, followed, _ = generation.guidance
    if followed:
        options.say_how_timed(followed, request.source.excerpt)
    held = "" if noise is None else f"degradation {degradation:g} and "
    click.echo(
        f"Generating {num_frames} frames of {size[0]}x{size[1]}, with {held}seed {request.seed}."
    )
    options.hide_loading_bars_from_logs()
    write_video(output, generation.run(**placing), fps)
    click.echo(f"Wrote {output}.")
