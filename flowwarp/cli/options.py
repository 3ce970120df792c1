"""The flags, and the wording, that several commands share."""

import dataclasses
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

import click
import torch

from flowwarp.diffusion.loading import OFFLOADS, require_libraries
from flowwarp.flow.estimators import ESTIMATORS, STILL_THRESHOLD
from flowwarp.flow.files import EXR_VECTORS
from flowwarp.media.clips import Clip
from flowwarp.media.files import check_output
from flowwarp.noise.precompute import launch_shard
from flowwarp.sources import Reading
from flowwarp.spec import PRESETS

Decorator: TypeAlias = Callable[[Any], Any]

FILE = click.Path(path_type=Path, readable=False)
SIZE = "HEIGHTxWIDTH"
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def parse_size(_context: object, _option: object, text: str | None) -> tuple[int, int] | None:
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
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


model_option = click.option(
    "--model", required=True, help="A diffusers pipeline's folder, or its name on the Hub."
)
preset_option = click.option(
    "--model", type=click.Choice(list(PRESETS)), default="cogvideox", help="Whose latents to make."
)
video_output_option = click.option(
    "-o", "--output", type=FILE, required=True, help="The .mp4 file to write."
)
flow_options = together(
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
)
size_option = click.option(
    "--size", callback=parse_size, metavar=SIZE, help="Default: the model's."
)
depth_options = together(
    click.option("--depth", type=FILE, help="The image's depth map, in which far is large."),
    click.option("--inverse-depth", type=FILE, help="A map in which near is large, or bright."),
    click.option("--depth-model", help="A transformers model's folder or Hub name, to make one."),
)
source_options = together(
    click.option(
        "--start", default=0.0, type=Seconds(), help="Where to start, such as 90 or 1:30."
    ),
    click.option(
        "--duration", type=Seconds(), help="How much of the clip to spread over the frames."
    ),
    click.option("--fps", type=float, help="The rate to take frames at. Default: the model's."),
    click.option(
        "--whole-clip", is_flag=True, help="Speed a long clip up, instead of using its start."
    ),
    flow_options,
    click.option(
        "--camera",
        metavar="MOVE",
        help="Such as pan=10,zoom=1.2. Also tilt, roll, orbit, dolly, truck, pedestal, ease, fov.",
    ),
    depth_options,
    click.option("--backward-flows", type=FILE, help="Default: the flows' inverse."),
    click.option(
        "--exr-vectors",
        type=click.Choice(EXR_VECTORS),
        help="What an EXR file's channels mean, if their names do not tell.",
    ),
)
reading_options = together(
    size_option,
    click.option("--num-frames", type=int, help="Default: the model's, or a scene's own."),
    source_options,
)
sampling_options = together(
    click.option("--negative-prompt", help="What the video should not show."),
    click.option(
        "--steps", "num_inference_steps", type=click.IntRange(1), help="Default: the pipeline's."
    ),
    click.option("--guidance", "guidance_scale", type=float, help="Default: the pipeline's."),
    click.option("--seed", type=int, help="Default: a random one, which is printed."),
    click.option("--device", callback=parse_device, help="Default: a GPU, if there is one."),
    click.option("--dtype", type=click.Choice(list(DTYPES)), help="Default: bf16; fp32 on a CPU."),
    click.option(
        "--offload",
        type=click.Choice(OFFLOADS),
        default="none",
        help="Keep idle models, or idle layers, in main memory.",
    ),
    click.option("--vae-tiling", is_flag=True, help="Decode in tiles, to save memory."),
)


def dtype_for(name: str | None, device: torch.device) -> torch.dtype:
    return DTYPES[name or ("fp32" if device.type == "cpu" else "bf16")]


def check_video_output(output: Path, *inputs: object) -> None:
    check_output(output, *inputs)
    if output.suffix.lower() != ".mp4":
        raise click.UsageError(f"{output}: the output's name must end in .mp4")


def progress_bar(length: int, label: str, items: Iterable[Any] | None = None) -> Any:
    hidden = not sys.stderr.isatty() or launch_shard()[0] > 0
    return click.progressbar(items, length=length, label=label, file=sys.stderr, hidden=hidden)


def hide_loading_bars_from_logs() -> None:
    require_libraries()
    if not sys.stderr.isatty():
        for name in ("diffusers", "transformers"):
            importlib.import_module(f"{name}.utils.logging").disable_progress_bar()


def take_reading(arguments: dict[str, Any]) -> Reading:
    """Takes `reading_options` out of a command's arguments."""
    return Reading(
        **{field.name: arguments.pop(field.name) for field in dataclasses.fields(Reading)}
    )


def say_how_timed(clip: Clip, reading: Reading) -> None:
    if clip.trimmed and reading.duration is None:
        part = f"{clip.count} frames" if clip.seconds is None else f"{clip.seconds:.3g} s"
        part = f"{part} from {reading.start:g} s" if reading.start else f"the first {part}"
        click.echo(f"Used only {part}, the model's length. --whole-clip uses it all.")
    elif clip.slowed:
        had = "too few frames" if clip.seconds is None else f"only {clip.seconds:.3g} s"
        click.echo(f"The source has {had}, so it was slowed down to fill the video.")
