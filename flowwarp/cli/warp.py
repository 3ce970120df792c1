"""`flowwarp warp`: motion becomes a noise file, or a folder of videos a folder of them."""

import collections
import os
import sys
from pathlib import Path
from typing import Any

import click
import torch

from flowwarp.cli.options import (
    FILE,
    parse_device,
    preset_option,
    progress_bar,
    reading_options,
    say_how_timed,
    take_reading,
)
from flowwarp.kernels.backends import backend_for
from flowwarp.media.datasets import find_clips
from flowwarp.media.files import check_output
from flowwarp.noise.latents import GRID, REDUCTIONS
from flowwarp.noise.precompute import FORMATS, Job, Precomputation, launch_shard
from flowwarp.noise.seeds import choose_seed

PERCENT = 100


@click.command()
@click.argument("source", type=FILE, required=False)
@click.option(
    "-o", "--output", type=FILE, required=True, help="The .safetensors file, or a folder, to write."
)
@click.option(
    "--format",
    type=click.Choice(FORMATS),
    default=FORMATS[0],
    help="gwtf is the folder that Go-with-the-Flow's scripts read.",
)
@click.option("--preview", type=FILE, help="An .mp4 to write: clip, flow and noise side by side.")
@preset_option
@reading_options
@click.option("--degradation", default=0.0, help="From 0, pure warped noise, to 1, no motion.")
@click.option("--seed", type=int, help="Default: a random one, which the file records.")
@click.option("--step-per-frame", is_flag=True, help="Step at every frame, not every latent frame.")
@click.option("--grid", default=GRID, help="Noise pixels along each side of a latent cell.")
@click.option(
    "--reduction",
    type=click.Choice(REDUCTIONS),
    default="nearest",
    help="How frames become latent frames.",
)
@click.option("--device", default="cpu", callback=parse_device, help="Where to warp, such as cuda.")
@click.option(
    "--workers", type=click.IntRange(0), help="Clips at a time, on a CPU. Default: one per core."
)
def warp(
    source: Path | None,
    output: Path,
    format: str,
    preview: Path | None,
    model: str,
    seed: int | None,
    device: torch.device,
    workers: int | None,
    **options: Any,
) -> None:
    """Turn motion into latent noise that follows it.

    SOURCE is a video, a folder of images, a scene, a flow file or a folder of them. With --camera
    it may be an image, or be left out. If it is a folder of videos, each gets an output in the
    output folder; run it again to resume.
    """
    reading = take_reading(options)
    if source is None and not reading.camera:
        raise click.UsageError("give a source of motion, or --camera")
    job = Job(model, format, reading, device, options)
    is_file = output.suffix.lower() == ".safetensors"
    if source and source.is_dir() and not is_file and find_clips(source):
        if preview:
            raise click.UsageError("--preview shows one clip, not a folder of them")
        return warp_dataset(Precomputation(job, source, output, seed), workers)
    if format == "gwtf" and is_file:
        raise click.UsageError(f"{output}: --format gwtf writes a folder")
    if format != "gwtf" and not is_file:
        if source and source.is_dir():
            raise click.UsageError(
                f"{source}: it holds no videos. For images or flows, name a .safetensors output"
            )
        if not output.is_dir():
            check_output(output, source)
        raise click.UsageError(f"{output}: the output's name must end in .safetensors")
    if preview:
        check_output(preview, source, reading.raft_weights)
        if preview.resolve().parent == output.resolve():
            raise click.UsageError(f"{preview}: the preview must be outside the output folder")
    return warp_one(job, source, output, preview, choose_seed(seed))


def warp_one(job: Job, source: Path | None, output: Path, preview: Path | None, seed: int) -> None:
    backend = backend_for(job.device).name
    with progress_bar(PERCENT, "Warping") as bar:
        clip, noise = job.run(
            source,
            output,
            seed,
            preview=preview,
            progress=lambda done, steps: bar.update(PERCENT * done // max(steps, 1) - bar.pos),
        )
    say_how_timed(clip, job.reading)
    click.echo(f"Fitted to {clip.count} frames of {job.settings['size']} for {job.model}.")
    click.echo(f"Wrote {output}: noise {list(noise.shape)}, seed {seed}, {backend} backend.")
    if preview:
        click.echo(f"Wrote {preview}: the clip, its flow and its noise.")


def warp_dataset(dataset: Precomputation, workers: int | None) -> None:
    (rank, ranks), counts = launch_shard(), collections.Counter[str]()
    if workers is None:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        workers = cores // int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
    with progress_bar(len(dataset), "Warping") as bar:
        for result in dataset.run(workers):
            counts[result.outcome] += 1
            bar.update(1)
    job = dataset.job
    start = f"{job.reading.start:g} s on" if job.reading.start else "the start"
    click.echo(
        (f"Rank {rank} of {ranks}: " if ranks > 1 else "")
        + f"{counts['warped']} clips warped into {dataset.output}, {counts['kept']} there already. "
        f"Each has {job.shape[1]} frames of {job.settings['size']}"
        + ("." if job.reading.whole_clip else f", from {start} of a longer clip.")
    )
    if failed := counts["failed"]:
        message = f"{failed} failed; {dataset.failures} lists them"
        if failed == len(dataset) and ranks == 1:  # one rank's error would stop the others
            raise click.ClickException(message)
        click.echo(f"warning: {message}", err=True)
