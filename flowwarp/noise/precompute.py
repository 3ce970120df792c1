"""Writing noise or motion to disk, for one source or for a whole dataset of clips."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset

from flowwarp.media.datasets import find_clips, worker_options
from flowwarp.media.files import atomic_folder, atomic_write, check_output
from flowwarp.media.tensor_files import as_text
from flowwarp.motion.base import Motion
from flowwarp.motion.chained import record
from flowwarp.motion.file import load_motion, load_motion_settings, save_motion, shrunk_steps
from flowwarp.noise import gwtf
from flowwarp.noise.file import load_noise_settings, save_noise
from flowwarp.noise.latents import Plan, WarpOptions
from flowwarp.noise.seeds import choose_seed, named_seed
from flowwarp.noise.warp import warp_motion, watched_steps
from flowwarp.sources import A_FILE, Source
from flowwarp.spec import PRESETS, Size

type Format = Literal["safetensors", "motion", "gwtf"]


@dataclass(frozen=True)
class Job:
    """What to make of a source. For a dataset, each clip in turn takes the place of its path."""

    model: str
    format: Format
    source: Source
    options: WarpOptions
    device: torch.device

    def __post_init__(self) -> None:
        """Refuses now what would fail for every clip."""
        Plan(PRESETS[self.model], *self.shape, self.options)
        is_reduced = self.options.reduction != "nearest"
        if self.format != "safetensors" and (self.options.degradation or is_reduced):
            raise ValueError(
                f"--format {self.format} is neither degraded nor reduced; choose those options "
                "when you generate"
            )

    @property
    def shape(self) -> tuple[Size, int]:
        return self.source.excerpt.footage(PRESETS[self.model])[:2]

    def settings(self, size: Size, num_frames: int) -> dict[str, Any]:
        """Gives what an output records of how it was made."""
        flags = self.source.shaped(size, num_frames).flags | {"size": "{}x{}".format(*size)}
        shown = {name: A_FILE if isinstance(v, Path) else v for name, v in flags.items()}
        return {"model": self.model, **shown, **dict(self.options)}

    def run(self, path: Path | None, output: Path, seed: int, **extras: Any) -> Motion:
        """`extras` are the `preview` and `progress` of `warp_motion`."""
        if self.format != "gwtf":
            check_output(output, path, self.source.estimator.raft_weights)
        spec = PRESETS[self.model]
        motion = self.source.but(path=path).open(spec, self.device)
        notes = self.settings(motion.size, motion.num_frames)
        notes["seconds"] = motion.seconds
        notes["source_bytes"] = path.stat().st_size if path and path.is_file() else None
        arguments = {"seed": seed, "device": self.device, **dict(self.options), **extras}
        if self.format == "motion":
            plan = Plan(spec, motion.size, motion.num_frames, self.options)
            with watched_steps(motion, plan, seed, self.device, **extras) as steps:
                save_motion(output, record(motion, shrunk_steps(steps, motion.size)), **notes)
        elif self.format == "gwtf":
            with atomic_folder(output) as folder:
                warp_motion(motion, spec, gwtf_folder=folder, **arguments)
                with atomic_write(folder / gwtf.RECORD) as file:
                    file.write(json.dumps(as_text(notes | {"seed": seed})).encode())
        else:
            save_noise(output, warp_motion(motion, spec, **arguments), seed=seed, **notes)
        return motion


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
        self.is_seeded = seed is not None and job.format != "motion"
        job.source.check_suits("clip")
        job.source.estimator.build(job.device)  # so that missing weights are refused only once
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
        job, is_folder = self.job, self.job.format == "gwtf"
        read = load_motion_settings if job.format == "motion" else load_noise_settings
        stored = gwtf.read_record(target) if is_folder else read(target)
        wanted = job.settings(*job.shape) | ({"seed": seed} if self.is_seeded else {})
        for name, value in wanted.items():
            if stored.get(name, "None") != str(value):
                raise ValueError(f"{target}: it was made with another {name}; delete it to redo it")
        if job.format == "motion":
            load_motion(target)  # which checks its contents too
        is_current = stored.get("source_bytes") == str(clip.stat().st_size)
        if is_folder and not is_current:
            raise ValueError(f"{target}: its clip has changed; delete it to redo it")
        return bool(is_current)

    def run(self, workers: int) -> Iterator[Result]:
        """Each clip's result, as it comes. `failures` lists those of this run."""
        self.output.mkdir(parents=True, exist_ok=True)
        self.failures.unlink(missing_ok=True)
        workers = min(workers, len(self)) if self.job.device.type == "cpu" else 0
        for result in DataLoader(self, batch_size=None, in_order=False, **worker_options(workers)):
            if result.outcome == "failed":
                with self.failures.open("a", encoding="utf-8", errors="surrogateescape") as file:
                    print(result.cause, file=file)
            yield result
