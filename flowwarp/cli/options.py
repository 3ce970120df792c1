"""The flags, and the wording, that several commands share."""

import importlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import torch

from flowwarp.diffusion.loading import require_libraries
from flowwarp.media.clips import Clip
from flowwarp.motion.estimators import ESTIMATORS, STILL_THRESHOLD

FILE = click.Path(path_type=Path, readable=False)
SIZE = "HEIGHTxWIDTH"


def parse_size(_context: object, _option: object, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)[xX×](\d+)", text)):
        raise click.BadParameter(f"expected {SIZE}, such as 480x720, got {text!r}")
    return int(match[1]), int(match[2])


def parse_device(_context: object, _option: object, text: str | None) -> torch.device:
    """By default, a GPU if there is one. Each process of a launcher takes a GPU of its own."""
    text = text or str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    if text == "cuda" and (rank := os.environ.get("LOCAL_RANK")):
        text = f"cuda:{rank}"
    try:
        device = torch.empty(0, device=text).device
    except (RuntimeError, AssertionError, ImportError) as error:  # torch's, for one it lacks
        raise click.BadParameter(f"cannot use {text!r}: {str(error).splitlines()[0]}") from error
    return device


CLIP_OPTIONS = [
    click.option("--size", callback=parse_size, metavar=SIZE, help="Default: the model's."),
    click.option("--num-frames", type=int, help="Default: the model's."),
    click.option(
        "--whole-clip", is_flag=True, help="Speed a long clip up, instead of using its start."
    ),
    click.option(
        "--flow", type=click.Choice(ESTIMATORS), default="dis", help="The flow estimator."
    ),
    click.option(
        "--raft-weights", type=FILE, help="A local file to use instead of RAFT's download."
    ),
    click.option(
        "--still-threshold",
        default=STILL_THRESHOLD,
        help="The least change, in grey levels, to call motion.",
    ),
]
model_option = click.option(
    "--model", required=True, help="A diffusers pipeline's folder, or its name on the Hub."
)


def clip_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(CLIP_OPTIONS):
        command = option(command)
    return command


def hide_loading_bars_from_logs() -> None:
    require_libraries()
    if not sys.stderr.isatty():
        for name in ("diffusers", "transformers"):
            importlib.import_module(f"{name}.utils.logging").disable_progress_bar()


def say_if_trimmed(clip: Clip) -> None:
    if clip.trimmed:
        start = f"{clip.count} images" if clip.seconds is None else f"{clip.seconds:.3g} s"
        click.echo(f"Used only the first {start}, the model's length. --whole-clip uses it all.")
