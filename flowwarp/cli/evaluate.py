"""`flowwarp evaluate`: how white noise is, and how well noise or a video follows its motion."""

import json
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from flowwarp.cli import options
from flowwarp.flow.estimators import Estimator
from flowwarp.media.excerpt import Excerpt
from flowwarp.metrics import evaluation
from flowwarp.metrics.learned import LPIPS_NETWORKS
from flowwarp.sources import Source
from flowwarp.spec import PRESETS

MEANINGS = {
    "mean": "0 for white noise",
    "variance": "1 for white noise",
    "morans_i": "correlation of neighbours, in the worst frame",
    "morans_i_p": "under 0.01 suggests that it is not white",
    "ks": "distance from the normal distribution, in the worst frame",
    "ks_p": "under 0.01 suggests that it is not normal",
    "motion_score_step": "from each latent frame to the next; 1 is ideal, 0 is unrelated",
    "motion_score": "from the first latent frame to the last",
    "flow_error": "pixels a frame; lower is better",
    "flow_size": "the flow error that a still video would have",
    "warping_error": "squared grey levels; lower is steadier",
    "psnr": "dB; higher is closer",
    "ssim": "1 is the same",
    "lpips": "0 is the same",
    "clip_text": "likeness to the prompt",
    "clip_frames": "likeness of each frame to the next",
    "clip_image": "likeness to the driving frames",
}


@click.command()
@click.argument("result", type=options.FILE)
@click.option(
    "--motion",
    type=options.FILE,
    help="The clip, scene, flows or motion file that RESULT should follow.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of a table.")
@click.option(
    "--model",
    type=click.Choice(list(PRESETS)),
    help="The model that RESULT is for. The default is the one that a noise file records, "
    "or else cogvideox.",
)
@click.option(
    "--lpips",
    type=click.Choice(LPIPS_NETWORKS),
    help="Add the LPIPS score, using this network. Its weights are downloaded on first use.",
)
@click.option(
    "--clip-model", help="Add CLIP scores, using the model in this folder or of this Hub name."
)
@click.option("--prompt", help="The text that CLIP compares the video with.")
@options.options_of(Excerpt, "start", "duration", "fps", "whole_clip")
@options.options_of(Estimator)
@options.options_of(Source)
@click.option(
    "--device",
    default="cpu",
    callback=options.parse_device,
    help="The device that runs RAFT, LPIPS and CLIP, such as cuda.",
)
@click.pass_context
def evaluate(context: click.Context, /, result: Path, as_json: bool, **flags: Any) -> None:
    """Score noise for whiteness and motion, or a generated video against its driving motion.

    RESULT is a noise file, a video or a folder of images. With --motion, repeat the flags that
    RESULT was generated with. A noise file records its flags, except those that name files.
    """
    given = (n for n in flags if context.get_parameter_source(n) != ParameterSource.DEFAULT)
    scores = evaluation.evaluate(result, **{name: flags[name] for name in given})
    ordered = {name: scores[name] for name in MEANINGS if name in scores}
    if as_json:
        return click.echo(json.dumps(ordered))
    for name, value in ordered.items():
        click.echo(f"{name:<18}{value:>10.4g}  {MEANINGS[name]}")
