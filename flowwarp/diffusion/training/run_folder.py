"""A run's output folder: its checkpoint, log, sample videos and list of skipped clips."""

import json
import shutil
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from flowwarp.diffusion.lora import FILE_NAME
from flowwarp.media.datasets import CHECKPOINT
from flowwarp.media.files import PARTIAL_NAMES, atomic_write
from flowwarp.media.tensor_files import read_header, versioned, write_tensors

FORMAT_VERSION = 1


class Position(NamedTuple):
    steps: int = 0
    samples: int = 0  # over all processes


class RunFolder:
    """A run's output folder. Every process reads it, and only the main one writes."""

    def __init__(self, path: Path, identity: Mapping[str, Any], data: str) -> None:
        """Checks the folder, and reads how far its run has got.

        `identity` has the settings that a resumed run must share. `data` is a digest of the clips'
        names and captions.
        """
        self.path, self.identity, self.data = path, json.loads(json.dumps(identity)), data
        self.checkpoint, self.lora = path / CHECKPOINT, path / FILE_NAME
        self.log, self.skipped = path / "log.jsonl", path / "skipped.txt"
        self.listed: set[str] = set()
        if path.exists() and not path.is_dir():
            raise ValueError(f"{path}: the path exists, but is not a folder")
        if self.lora.exists() and not self.checkpoint.exists():
            raise ValueError(
                f"{self.lora}: a LoRA exists, with no checkpoint to resume; name another folder"
            )
        if self.log.exists() and not self.checkpoint.parent.is_dir():
            raise ValueError(f"{self.log}: this file is not a run's log; name another folder")
        self.start = self.read_progress() if self.checkpoint.exists() else Position()

    def read_progress(self) -> Position:
        run = json.loads(read_header(self.checkpoint, "checkpoint", FORMAT_VERSION)["run"])
        for name, value in self.identity.items():
            if (before := run["identity"].get(name)) != value:
                raise ValueError(
                    f"{self.path}: its run has {name} {before}, not {value}; resume with the same "
                    "value, or name another folder"
                )
        if run["data"] != self.data:
            warnings.warn("the clips or captions have changed since the checkpoint", stacklevel=2)
        return Position(run["steps"], run["samples"])

    def write_state(self, state: Mapping[str, Tensor], progress: Position) -> None:
        run = {"identity": self.identity, "data": self.data, **progress._asdict()}
        write_tensors(self.checkpoint, state, versioned(FORMAT_VERSION, run=json.dumps(run)))

    def prepare(self) -> None:
        """Clears away what a killed run wrote after its checkpoint."""
        self.checkpoint.parent.mkdir(parents=True, exist_ok=True)
        for pattern in (PARTIAL_NAMES, f"*/{PARTIAL_NAMES}"):
            for partial in self.path.glob(pattern):
                shutil.rmtree(partial)
        kept = (
            self.log.read_bytes().splitlines(True)[: self.start.steps] if self.log.exists() else []
        )
        with atomic_write(self.log) as file:
            file.writelines(kept)
        if self.skipped.exists():
            self.listed = set(self.skipped.read_text("utf-8", "surrogateescape").splitlines())

    def add_to_log(self, record: Mapping[str, float]) -> None:
        with self.log.open("a", encoding="utf-8") as file:
            print(json.dumps(record), file=file)

    def write_sample(self, step: int, frames: Tensor, fps: float) -> None:
        from flowwarp.media.video import write_video

        (self.path / "samples").mkdir(exist_ok=True)
        write_video(self.path / "samples" / f"step-{step:06}.mp4", frames, fps)

    def list_skipped(self, lines: Iterable[str]) -> None:
        for line in lines:
            if line not in self.listed:
                self.listed.add(line)
                warnings.warn(f"skipped {line}", stacklevel=2)
                with self.skipped.open("a", encoding="utf-8", errors="surrogateescape") as file:
                    print(line, file=file)
