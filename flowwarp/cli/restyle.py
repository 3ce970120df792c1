"""`flowwarp restyle`: an image model redraws a clip, frame by frame, without flicker."""

from pathlib import Path
from typing import Any

import click
import torch

from flowwarp.cli import options
from flowwarp.diffusion.loading import place
from flowwarp.diffusion.restyling import framewise
from flowwarp.diffusion.restyling.image_models import (
    ImageModel,
    image_pipeline_for,
    load_image_pipeline,
)
from flowwarp.media.clips import check_fps, open_whole, shown_size
from flowwarp.noise.seeds import choose_seed

FOLDER_FPS = 24


@click.command()
@click.argument("video", type=options.FILE)
@options.model_option
@options.video_output_option
@click.option("--prompt", help="What each frame should show.")
@click.option(
    "--strength", type=float, help="Up to 1: how much to redraw. Default: the pipeline's."
)
@click.option(
    "--size",
    callback=options.parse_size,
    metavar=options.SIZE,
    help="Of what the model is given. Default: its usual area; for an upscaler, the clip's.",
)
@click.option("--fps", type=float, help=f"Default: the clip's, or {FOLDER_FPS} for a folder.")
@options.flow_options
@options.sampling_options
def restyle(
    video: Path,
    model: str,
    output: Path,
    size: tuple[int, int] | None,
    fps: float | None,
    flow: str,
    raft_weights: Path | None,
    still_threshold: float,
    seed: int | None,
    device: torch.device,
    dtype: str | None,
    offload: str,
    vae_tiling: bool,
    **given: Any,
) -> None:
    """Redraw or upscale a video with an image model, whose noise follows the video's motion.

    VIDEO is a video file or a folder of images.
    """
    from flowwarp.media.video import write_video

    options.check_video_output(output, video)
    seed, clip = choose_seed(seed), open_whole(video, shown_size(video))
    rate = check_fps((clip.fps or FOLDER_FPS) if fps is None else fps)
    if size and (size[0] % 2 or size[1] % 2):
        raise click.UsageError("--size must be even, as H.264 asks")
    arguments = {name: value for name, value in given.items() if value is not None}
    ImageModel.check_arguments(image_pipeline_for(model), arguments, has_conditions=False)

    options.hide_loading_bars_from_logs()
    pipe = load_image_pipeline(model, dtype=options.dtype_for(dtype, device))
    place(pipe, device, offload, vae_tiling)
    pipe.set_progress_bar_config(disable=True)
    estimator: dict[str, Any] = {"raft_weights": raft_weights, "still_threshold": still_threshold}
    frames = framewise.restyle(
        pipe, video, size=size, seed=seed, flow=flow, **estimator, **arguments
    )
    with options.progress_bar(clip.count, "Restyling", frames) as shown:
        write_video(output, shown, rate)
    sizes = ("{}x{}".format(*size) for size in (shown_size(output), clip.size))
    click.echo(
        "Wrote {}: {} frames of {}, from {}, seed {}.".format(output, clip.count, *sizes, seed)
    )
