"""`flowwarp warp`: a video becomes a noise file."""

import re
import sys
from pathlib import Path
from typing import Any

import click
import torch

from flowwarp.kernels.backends import backend_for
from flowwarp.media.files import check_output
from flowwarp.media.noise_file import save_noise
from flowwarp.motion.estimators import ESTIMATORS, STILL_THRESHOLD
from flowwarp.noise.field import choose_seed
from flowwarp.noise.from_video import open_clips, warp_video
from flowwarp.noise.latents import GRID, REDUCTIONS
from flowwarp.noise.presets import PRESETS

FILE = click.Path(path_type=Path, readable=False)
PERCENT = 100


def parse_size(_context: object, _option: object, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)[xX×](\d+)", text)):
        raise click.BadParameter(f"expected HEIGHTxWIDTH, such as 480x720, got {text!r}")
    return int(match[1]), int(match[2])


def parse_device(_context: object, _option: object, text: str) -> torch.device:
    try:
        device = torch.empty(0, device=text).device
    except (RuntimeError, AssertionError, ImportError) as error:  # torch's, for one it lacks
        raise click.BadParameter(f"cannot use {text!r}: {str(error).splitlines()[0]}") from error
    return device


@click.command(context_settings={"show_default": True})
@click.argument("video", type=FILE)
@click.option("-o", "--output", type=FILE, required=True, help="The .safetensors file to write.")
@click.option("--preview", type=FILE, help="An .mp4 to write: clip, flow and noise side by side.")
@click.option(
    "--model", type=click.Choice(list(PRESETS)), default="cogvideox", help="Whose latents to make."
)
@click.option("--size", callback=parse_size, metavar="HEIGHTxWIDTH", help="Default: the model's.")
@click.option("--num-frames", type=int, help="Default: the model's.")
@click.option(
    "--whole-clip", is_flag=True, help="Speed a long clip up, instead of using its start."
)
@click.option("--degradation", default=0.0, help="From 0, pure warped noise, to 1, no motion.")
@click.option("--seed", type=int, help="Default: a random one, which the file records.")
@click.option("--flow", type=click.Choice(ESTIMATORS), default="dis", help="The flow estimator.")
@click.option("--raft-weights", type=FILE, help="A local file to use instead of RAFT's download.")
@click.option(
    "--still-threshold",
    default=STILL_THRESHOLD,
    help="The least change, in grey levels, to call motion.",
)
@click.option("--step-per-frame", is_flag=True, help="Step at every frame, not every latent frame.")
@click.option("--grid", default=GRID, help="Noise pixels along each side of a latent cell.")
@click.option(
    "--reduction",
    type=click.Choice(REDUCTIONS),
    default="nearest",
    help="How frames become latent frames.",
)
@click.option("--device", default="cpu", callback=parse_device, help="Where to warp, such as cuda.")
def warp(
    video: Path,
    output: Path,
    preview: Path | None,
    model: str,
    size: tuple[int, int] | None,
    num_frames: int | None,
    whole_clip: bool,
    seed: int | None,
    raft_weights: Path | None,
    device: torch.device,
    **settings: Any,
) -> None:
    """Turn a video into latent noise that follows its motion.

    VIDEO is a video file or a folder of images.
    """
    for path in filter(None, (output, preview)):
        check_output(path, video, raft_weights)
    if output.suffix.lower() != ".safetensors":
        raise click.UsageError(f"{output}: the output's name must end in .safetensors")
    [clip], _ = open_clips(video, PRESETS[model], size, num_frames, whole_clip)
    seed, backend = choose_seed(seed), backend_for(device).name

    with click.progressbar(
        length=PERCENT, label="Warping", file=sys.stderr, hidden=not sys.stderr.isatty()
    ) as bar:
        noise = warp_video(
            clip,
            model,
            seed=seed,
            raft_weights=raft_weights,
            device=device,
            preview=preview,
            progress=lambda done, steps: bar.update(PERCENT * done // max(steps, 1) - bar.pos),
            **settings,
        )
    fitted = "{}x{}".format(*clip.size)
    save_noise(
        output,
        noise,
        model=model,
        seed=seed,
        size=fitted,
        num_frames=clip.count,
        seconds=clip.seconds,
        **settings,
    )

    if clip.trimmed:
        start = f"{clip.count} images" if clip.seconds is None else f"{clip.seconds:.3g} s"
        click.echo(f"Used only the first {start}, the model's length. --whole-clip uses it all.")
    click.echo(f"Fitted to {clip.count} frames of {fitted} for {model}.")
    click.echo(f"Wrote {output}: noise {list(noise.shape)}, seed {seed}, {backend} backend.")
    if preview:
        click.echo(f"Wrote {preview}: the clip, its flow and its noise.")
