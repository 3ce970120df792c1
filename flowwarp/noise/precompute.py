"""Motion on disk becomes noise on disk: one source, or a whole dataset of clips."""

import dataclasses
import functools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from flowwarp.flow.estimators import make_estimator
from flowwarp.media.clips import Clip
from flowwarp.media.datasets import find_clips
from flowwarp.media.files import atomic_folder, atomic_write, check_output
from flowwarp.noise import gwtf
from flowwarp.noise.driven import warp_driven
from flowwarp.noise.file import read_settings, save_noise
from flowwarp.noise.latents import Plan
from flowwarp.noise.seeds import choose_seed, named_seed
from flowwarp.sources import Reading
from flowwarp.spec import PRESETS

FORMATS = ("safetensors", "gwtf")
A_FILE = "a file"  # as a setting


@dataclasses.dataclass(frozen=True)
class Job:
    """What to make of each clip."""

    model: str
    format: str
    reading: Reading
    device: torch.device
    options: Mapping[str, Any]  # the plan's

    def __post_init__(self) -> None:
        """Refuses now what would fail for every clip."""
        plan = Plan(PRESETS[self.model], *self.shape, **self.options)
        self.reading.excerpt(plan.spec)
        if self.format == "gwtf" and (plan.degradation or plan.reduction != "nearest"):
            raise ValueError(
                "Go-with-the-Flow's folder holds noise that is neither degraded nor reduced; "
                "choose those when you generate"
            )

    @property
    def shape(self) -> tuple[tuple[int, int], int]:
        spec = PRESETS[self.model]
        return spec.footage(self.reading.size, self.reading.length(spec))[:2]

    @property
    def settings(self) -> dict[str, Any]:
        """What a noise file records. A file's name would tell of the machine, and is hidden."""
        size, count = self.shape
        flags = vars(self.reading.shaped(size, count))
        hidden = {name: A_FILE for name, value in flags.items() if isinstance(value, Path)}
        return {
            "model": self.model,
            **flags,
            **hidden,
            "size": "{}x{}".format(*size),
            **self.options,
        }

    def run(
        self, source: Path | None, output: Path, seed: int, **extras: Any
    ) -> tuple[Clip, Tensor]:
        """`extras` are warp_video's `preview` and `progress`."""
        if self.format != "gwtf":
            check_output(output, source, self.reading.raft_weights)
        spec = PRESETS[self.model]
        driver = self.reading.open(source, spec, self.device)
        clip, arguments = driver.clip, {**self.options, **extras}
        warp = functools.partial(warp_driven, driver, spec, seed, self.device, **arguments)
        record: dict[str, Any] = self.settings | {"seed": seed, "seconds": clip.seconds}
        record["num_frames"] = clip.count
        record["source_bytes"] = source.stat().st_size if source and source.is_file() else None
        if self.format != "gwtf":
            save_noise(output, noise := warp()[0], **record)
            return clip, noise
        with atomic_folder(output) as folder:
            noise = warp(gwtf_folder=folder)[0]
            with atomic_write(folder / gwtf.RECORD) as file:
                file.write(
                    json.dumps(
                        {name: str(v) for name, v in record.items() if v is not None}
                    ).encode()
                )
        return clip, noise


class Result(NamedTuple):
    outcome: Literal["warped", "kept", "failed"]
    cause: str = ""  # of a failure, on one line that names the file


def launch_shard() -> tuple[int, int]:
    """This process's rank, and the number of them, under accelerate or torchrun."""
    return int(os.environ.get("RANK") or 0), int(os.environ.get("WORLD_SIZE") or 1)


class Precomputation(Dataset[Result]):
    """This process's share of the clips under `folder`, to go to the same places under `output`."""

    def __init__(self, job: Job, folder: Path, output: Path, seed: int | None) -> None:
        self.job, self.folder, self.output, self.seed = job, folder, output, choose_seed(seed)
        self.is_seeded = seed is not None
        reading = job.reading
        reading.check_suits(folder, "clip")
        make_estimator(reading.flow, reading.raft_weights, reading.still_threshold, job.device)
        clips = find_clips(folder)
        targets: dict[str, Path] = {}
        for clip in clips:
            if (other := targets.setdefault(str(self.target(clip)).casefold(), clip)) != clip:
                raise ValueError(f"{other} and {clip} would share an output; rename one")
        rank, ranks = launch_shard()
        self.clips = clips[rank::ranks]
        self.failures = output / (f"failures-{rank}.txt" if ranks > 1 else "failures.txt")

    def target(self, clip: Path) -> Path:
        suffix = "" if self.job.format == "gwtf" else ".safetensors"
        return self.output / clip.relative_to(self.folder).with_suffix(suffix)

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> Result:
        clip = self.clips[index]
        target = self.target(clip)
        seed = named_seed(self.seed, clip.relative_to(self.folder).as_posix())
        try:
            if self.is_done(clip, target, seed):
                return Result("kept")
            target.parent.mkdir(parents=True, exist_ok=True)
            self.job.run(clip, target, seed)
        except (ValueError, OSError) as error:
            return Result("failed", " ".join(str(error).splitlines()))
        return Result("warped")

    def is_done(self, clip: Path, target: Path, seed: int) -> bool:
        """An output is whole if it exists. One that was made another way is never replaced."""
        if not target.exists():
            return False
        is_folder = self.job.format == "gwtf"
        stored = gwtf.read_record(target) if is_folder else read_settings(target)
        for name, value in (self.job.settings | ({"seed": seed} if self.is_seeded else {})).items():
            if stored.get(name, "None") != str(value):
                raise ValueError(f"{target}: it was made with another {name}; delete it to redo it")
        is_current = stored.get("source_bytes") == str(clip.stat().st_size)
        if is_folder and not is_current:
            raise ValueError(f"{target}: its clip has changed; delete it to redo it")
        return bool(is_current)

    def run(self, workers: int) -> Iterator[Result]:
        """Each clip's result, as it comes. `failures` lists those of this run."""
        self.output.mkdir(parents=True, exist_ok=True)
        self.failures.unlink(missing_ok=True)
        workers = min(workers, len(self)) if self.job.device.type == "cpu" else 0
        for result in DataLoader(self, batch_size=None, num_workers=workers, in_order=False):
            if result.outcome == "failed":
                with self.failures.open("a", encoding="utf-8", errors="surrogateescape") as file:
                    print(result.cause, file=file)
            yield result
