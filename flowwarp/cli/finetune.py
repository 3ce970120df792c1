"""`flowwarp finetune`: a folder of clips becomes a LoRA that follows warped noise."""

import dataclasses
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

from flowwarp.cli.options import FILE, SIZE, hide_loading_bars_from_logs, model_option, parse_size
from flowwarp.diffusion.training import loop
from flowwarp.diffusion.training.recipe import Recipe, type_of


def option_for(field: dataclasses.Field[Any]) -> click.Option:
    name, kind = field.name.replace("_", "-"), type_of(field)
    common: dict[str, Any] = {"default": field.default, "help": field.metadata["help"]}
    if kind is bool:
        flag = f"--{name}/--no-{name}" if field.default else f"--{name}"
        return click.Option([flag], is_flag=True, **common)
    if get_origin(kind) is tuple:
        return click.Option([f"--{name}"], callback=parse_size, metavar=SIZE, **common)
    choices = click.Choice(get_args(kind)) if get_origin(kind) is Literal else None
    return click.Option([f"--{name}"], type=choices or kind, **common)


@click.command()
@model_option
@click.option(
    "--data",
    type=FILE,
    required=True,
    help="A folder of clips with a .txt beside each, or a CSV or JSON Lines manifest.",
)
@click.option("-o", "--output", type=FILE, required=True, help="The folder to write, or resume.")
def finetune(model: str, data: Path, output: Path, **settings: Any) -> None:
    """Train a LoRA so that a video model follows warped noise.

    Run it again to resume. For several GPUs: accelerate launch -m flowwarp finetune ...
    """
    hide_loading_bars_from_logs()
    loop.finetune(model, data, output, report=click.echo, **settings)


finetune.params += map(option_for, dataclasses.fields(Recipe))
