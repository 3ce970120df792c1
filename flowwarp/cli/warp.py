"""`flowwarp warp`: make a noise file from a motion, or one for each video in a folder."""

import collections
import os
from pathlib import Path
from typing import Any, get_args

import click
import torch

from flowwarp.cli.options import (
    FILE,
    options_of,
    parse_device,
    preset_option,
    progress_bar,
    say_how_timed,
    source_options,
)
from flowwarp.kernels.backends import backend_for
from flowwarp.media.datasets import find_clips
from flowwarp.media.files import check_output
from flowwarp.noise.latents import WarpOptions
from flowwarp.noise.precompute import Format, Job, Precomputation, launch_shard
from flowwarp.noise.seeds import choose_seed
from flowwarp.settings import take
from flowwarp.sources import Source
from flowwarp.spec import PRESETS

PERCENT = 100


@click.command()
@click.argument("source", type=FILE, required=False)
@click.option(
    "-o", "--output", type=FILE, required=True, help="The .safetensors file, or a folder, to write."
)
@click.option(
    "--format",
    type=click.Choice(get_args(Format.__value__)),
    default="safetensors",
    help="Write a noise file, a motion file to draw noise from later, or the folder that "
    "Go-with-the-Flow's scripts read.",
)
@click.option(
    "--preview", type=FILE, help="An .mp4 to write, which shows the clip, flow and noise."
)
@preset_option
@source_options
@options_of(WarpOptions)
@click.option(
    "--seed",
    type=int,
    help="The seed of the noise. The default is a random seed, which a noise file records.",
)
@click.option(
    "--device", default="cpu", callback=parse_device, help="The device to warp on, such as cuda."
)
@click.option(
    "--workers",
    type=click.IntRange(0),
    help="How many clips to work on at a time, on a CPU. The default is one for each core, "
    "and 0 uses no other process.",
)
def warp(
    source: Path | None,
    output: Path,
    format: Format,
    preview: Path | None,
    model: str,
    seed: int | None,
    device: torch.device,
    workers: int | None,
    **flags: Any,
) -> None:
    """Turn motion into latent noise that follows it, or store the motion itself.

    SOURCE is a video, a folder of images, a scene, a motion file, a flow file or a folder of flow
    files. With --camera it may be an image, or be left out. If it is a folder of videos, each one
    gets an output in the output folder, and running the command again resumes the work.
    """
    if source is None and not flags["camera"]:
        raise click.UsageError("give a source of motion, or --camera")
    options = WarpOptions(**take(flags, WarpOptions.model_fields))
    job = Job(model, format, Source.of(source, **flags), options, device)
    is_file = output.suffix.lower() == ".safetensors"
    if source and source.is_dir() and not is_file and find_clips(source):
        if preview:
            raise click.UsageError("--preview shows one clip, not a folder of clips")
        return warp_dataset(Precomputation(job, source, output, seed), workers)
    if format == "gwtf" and is_file:
        raise click.UsageError(f"{output}: --format gwtf writes a folder")
    if format != "gwtf" and not is_file:
        if source and source.is_dir():
            raise click.UsageError(
                f"{source}: the folder holds no videos. If it holds images or flows, name a "
                ".safetensors output"
            )
        if not output.is_dir():
            check_output(output, source)
        raise click.UsageError(f"{output}: the output's name must end in .safetensors")
    if preview:
        check_output(preview, source, flags["raft_weights"])
        if preview.resolve().parent == output.resolve():
            raise click.UsageError(f"{preview}: the preview must be outside the output folder")
    return warp_one(job, source, output, preview, choose_seed(seed))


def warp_one(job: Job, source: Path | None, output: Path, preview: Path | None, seed: int) -> None:
    with progress_bar(PERCENT, "Warping") as bar:
        motion = job.run(
            source,
            output,
            seed,
            preview=preview,
            progress=lambda done, steps: bar.update(PERCENT * done // max(steps, 1) - bar.pos),
        )
    say_how_timed(motion, job.source.excerpt)
    spec, size, count = PRESETS[job.model], motion.size, motion.num_frames
    click.echo(f"Fitted to {count} frames of {size[0]}x{size[1]} for {job.model}.")
    shape = [spec.latent_frames(count), spec.channels, *spec.latent_size(size)]
    made = f"noise {shape}, seed {seed}, {backend_for(job.device).name} backend"
    click.echo(f"Wrote {output}: {'the motion' if job.format == 'motion' else made}.")
    if preview:
        click.echo(f"Wrote {preview}: the clip, its flow and its noise.")


def warp_dataset(dataset: Precomputation, workers: int | None) -> None:
    (rank, ranks), counts = launch_shard(), collections.Counter[str]()
    if workers is None:
        workers = (os.process_cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
    with progress_bar(len(dataset), "Warping") as bar:
        for result in dataset.run(workers):
            counts[result.outcome] += 1
            bar.update(1)
    excerpt, (size, count) = dataset.job.source.excerpt, dataset.job.shape
    start = f"{excerpt.start:g} s on" if excerpt.start else "the start"
    click.echo(
        (f"Rank {rank} of {ranks}: " if ranks > 1 else "")
        + f"{counts['warped']} clips warped into {dataset.output}, {counts['kept']} there already. "
        f"Each has {count} frames of {size[0]}x{size[1]}"
        + ("." if excerpt.whole_clip else f", from {start} of a longer clip.")
    )
    if failed := counts["failed"]:
        message = f"{failed} failed; {dataset.failures} lists them"
        if failed == len(dataset) and ranks == 1:  # one rank's error would stop the others
            raise click.ClickException(message)
        click.echo(f"warning: {message}", err=True)
