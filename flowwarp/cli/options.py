"""The flags, and the messages, that several commands share."""

import functools
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

import click
import torch

from flowwarp.flow.estimators import Estimator
from flowwarp.media.excerpt import Excerpt
from flowwarp.media.files import check_output
from flowwarp.motion.base import Motion
from flowwarp.noise.precompute import launch_shard
from flowwarp.settings import Settings
from flowwarp.sources import Source
from flowwarp.spec import PRESETS, Size

type Decorator = Callable[[Any], Any]

FILE = click.Path(path_type=Path, readable=False)
SIZE = "HEIGHTxWIDTH"


def parse_size(_context: object, _option: object, text: str | None) -> Size | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)[xX×](\d+)", text)):
        raise click.BadParameter(f"expected {SIZE}, such as 480x720, got {text!r}")
    return int(match[1]), int(match[2])


class Seconds(click.ParamType):  # type: ignore[type-arg]
    name = "seconds"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        if not re.fullmatch(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)", str(value)):
            self.fail(f"expected seconds or H:MM:SS, got {value!r}", param, ctx)
        parts = reversed(str(value).split(":"))
        return float(sum(float(part) * 60**place for place, part in enumerate(parts)))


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


def together(*options: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda done, add: add(done), options[::-1], command)


def option_for(name: str, field: Any, prefix: str) -> Decorator:
    """Makes the flag for one field of a `Settings` class. Of a union it offers the first type."""
    flag, kind = prefix + name.replace("_", "-"), field.annotation
    while isinstance(kind, TypeAliasType) or get_origin(kind) in (Union, UnionType, Annotated):
        kind = kind.__value__ if isinstance(kind, TypeAliasType) else get_args(kind)[0]
    how: dict[str, Any] = {"type": FILE if kind is Path else kind}
    if kind is bool:
        flag, how = f"{flag}/--no-{flag}" if field.default else flag, {"is_flag": True}
    elif get_origin(kind) is Literal:
        how = {"type": click.Choice(get_args(kind))}
    elif name == "size":
        how = {"callback": parse_size, "metavar": SIZE}
    elif name in ("start", "duration"):
        how = {"type": Seconds()}
    return click.option(f"--{flag}", name, default=field.default, help=field.description, **how)


def options_of(settings: type[Settings], *names: str, prefix: str = "") -> Decorator:
    """Adds the flags for the named fields, or else for every field that has a description."""
    fields = settings.model_fields
    chosen = names or [name for name, field in fields.items() if field.description]
    return together(*(option_for(name, fields[name], prefix) for name in chosen))


model_option = click.option(
    "--model", required=True, help="The folder of a diffusers pipeline, or its name on the Hub."
)
preset_option = click.option(
    "--model",
    type=click.Choice(list(PRESETS)),
    default="cogvideox",
    help="The model that the noise is for.",
)
video_output_option = click.option(
    "-o", "--output", type=FILE, required=True, help="The .mp4 file to write."
)
source_options = together(options_of(Excerpt), options_of(Estimator), options_of(Source))
sampling_options = together(
    click.option("--negative-prompt", help="What the video should not show."),
    click.option(
        "--steps",
        "num_inference_steps",
        type=click.IntRange(1),
        help="How many denoising steps to take. The default is the pipeline's.",
    ),
    click.option(
        "--guidance",
        "guidance_scale",
        type=float,
        help="The guidance scale. The default is the pipeline's.",
    ),
    click.option(
        "--seed", type=int, help="The seed. The default is a random one, which is printed."
    ),
    click.option(
        "--device", callback=parse_device, help="Where to run. The default is a GPU, if any."
    ),
)


def check_video_output(output: Path, *inputs: object) -> None:
    check_output(output, *inputs)
    if output.suffix.lower() != ".mp4":
        raise click.UsageError(f"{output}: the output's name must end in .mp4")


def progress_bar(length: int, label: str, items: Iterable[Any] | None = None) -> Any:
    hidden = not sys.stderr.isatty() or launch_shard()[0] > 0
    return click.progressbar(items, length=length, label=label, file=sys.stderr, hidden=hidden)


def hide_loading_bars_from_logs() -> None:
    if not sys.stderr.isatty():
        for name in filter(importlib.util.find_spec, ("diffusers", "transformers")):
            importlib.import_module(f"{name}.utils.logging").disable_progress_bar()


def say_how_timed(motion: Motion, excerpt: Excerpt) -> None:
    if motion.trimmed and excerpt.duration is None:
        part = (
            f"{motion.num_frames} frames" if motion.seconds is None else f"{motion.seconds:.3g} s"
        )
        part = f"{part} from {excerpt.start:g} s" if excerpt.start else f"the first {part}"
        click.echo(f"Used only {part}, the model's length. --whole-clip uses it all.")
    elif motion.slowed:
        had = "too few frames" if motion.seconds is None else f"only {motion.seconds:.3g} s"
        click.echo(f"The source has {had}, so it was slowed down to fill the video.")
