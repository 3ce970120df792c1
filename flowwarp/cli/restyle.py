"""`flowwarp restyle`: an image model redraws a clip, frame by frame, without flicker."""

from pathlib import Path
from typing import Any

import click

from flowwarp.cli import options
from flowwarp.diffusion.loading import Placement
from flowwarp.diffusion.restyling import framewise
from flowwarp.diffusion.restyling.image_models import (
    ImageModel,
    image_pipeline_for,
    load_image_pipeline,
)
from flowwarp.flow.estimators import Estimator
from flowwarp.media.clips import open_whole, shown_size
from flowwarp.media.video import write_video
from flowwarp.noise.seeds import choose_seed
from flowwarp.settings import take
from flowwarp.spec import check_fps

FOLDER_FPS = 24


@click.command()
@click.argument("video", type=options.FILE)
@options.model_option
@options.video_output_option
@click.option("--prompt", help="What each frame should show.")
@click.option(
    "--strength",
    type=float,
    help="How much of each frame to redraw, over 0 and up to 1. The default is the pipeline's.",
)
@click.option(
    "--size",
    callback=options.parse_size,
    metavar=options.SIZE,
    help="The size of the frames that the model is given. The default has the model's usual "
    "area, or is the clip's own size for an upscaler.",
)
@click.option(
    "--fps",
    type=float,
    help=f"The output's frame rate. The default is the clip's, or {FOLDER_FPS} for a folder.",
)
@options.options_of(Estimator)
@options.sampling_options
@options.options_of(Placement)
def restyle(
    video: Path, model: str, output: Path, fps: float | None, seed: int | None, **flags: Any
) -> None:
    """Redraw or upscale a video with an image model, whose noise follows the video's motion.

    VIDEO is a video file or a folder of images.
    """
    options.check_video_output(output, video)
    placement = Placement(**take(flags, Placement.model_fields))
    own = take(flags, ["size", *Estimator.model_fields])
    seed, clip = choose_seed(seed), open_whole(video, shown_size(video))
    own_rate = clip.seconds and (clip.count - 1) / clip.seconds
    rate = check_fps((own_rate or FOLDER_FPS) if fps is None else fps)
    if any(side % 2 for side in own["size"] or ()):
        raise click.UsageError("--size must be even, because H.264 needs an even height and width")
    arguments = {name: value for name, value in flags.items() if value is not None}
    ImageModel.check_arguments(image_pipeline_for(model), arguments, has_conditions=False)

    options.hide_loading_bars_from_logs()
    pipe = load_image_pipeline(model, dtype=placement.torch_dtype)
    placement.place(pipe)
    pipe.set_progress_bar_config(disable=True)
    frames = framewise.restyle(pipe, video, seed=seed, **own, **arguments)
    with options.progress_bar(clip.count, "Restyling", frames) as shown:
        write_video(output, shown, rate)
    made, given = ("{}x{}".format(*size) for size in (shown_size(output), clip.size))
    click.echo(f"Wrote {output}: {clip.count} frames of {made}, from {given}, seed {seed}.")
