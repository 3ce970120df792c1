"""`flowwarp finetune`: a folder of clips becomes a LoRA that follows warped noise."""

from pathlib import Path
from typing import Any

import click

from flowwarp.cli.options import (
    FILE,
    hide_loading_bars_from_logs,
    model_option,
    options_of,
)
from flowwarp.diffusion.training import loop
from flowwarp.diffusion.training.recipe import Recipe


@click.command()
@model_option
@click.option(
    "--data",
    type=FILE,
    required=True,
    help="A folder of clips with a .txt caption beside each, or a CSV or JSON Lines manifest.",
)
@click.option(
    "-o",
    "--output",
    type=FILE,
    required=True,
    help="The folder to write the run to. If it holds an earlier run, that run is resumed.",
)
@options_of(Recipe)
def finetune(model: str, data: Path, output: Path, **settings: Any) -> None:
    """Train a LoRA so that a video model follows warped noise.

    Run the same command again to resume. To train on several GPUs, start it with
    `accelerate launch -m flowwarp finetune ...`.
    """
    hide_loading_bars_from_logs()
    loop.finetune(model, data, output, report=click.echo, **settings)
