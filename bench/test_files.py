"""From video files: warp_video, the command, and a DataLoader."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import pytest
import sample_clip
import torch
from dataloader import ClipsWithNoise
from timing import Timer, megabytes
from torch import Tensor
from torch.utils.data import DataLoader

import flowwarp

pytestmark = pytest.mark.cpu

FRAMES, SIZE = 49, (480, 720)
NOISE_FRAME = (16, *SIZE)
CLIPS_PER_WORKER = 4


@pytest.fixture(scope="module")
def sample(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("bench") / "sample clip.mp4"
    sample_clip.main(str(path))
    return path


def test_file(timer: Timer, each_video: Path | None, sample: Path) -> None:
    path = each_video or sample
    timer(
        "warp_video, from a file",
        {"Clip": path.stem},
        lambda: flowwarp.warp_video(path),
        NOISE_FRAME,
    )


def python(*arguments: object) -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)


def run(*arguments: object) -> None:
    assert python(*arguments).wait() == 0


def peak_of(*arguments: object) -> float | None:
    if sys.platform != "linux":
        return None
    process, peak = python(*arguments), 0.0
    while process.poll() is None:
        peak = max(peak, megabytes("VmHWM", process.pid))
        time.sleep(0.01)
    return peak


@pytest.mark.parametrize("command", ["--help", "warp"])
def test_command(
    timer: Timer, video: Path | None, sample: Path, tmp_path: Path, command: str
) -> None:
    arguments = ["-m", "flowwarp", command]
    if command == "warp":
        arguments += [video or sample, "-o", tmp_path / "noise.safetensors"]
    timer(
        "The command",
        {"Command": f"`flowwarp {command}`"},
        lambda: run(*arguments),
        NOISE_FRAME,
        {"`import torch`": lambda: run("-c", "import torch")},
        peak=lambda: peak_of(*arguments),
    )


class ClipsWithPlainNoise(ClipsWithNoise):
    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        frames = flowwarp.read_video(self.paths[index], size=self.size, num_frames=self.num_frames)
        return frames, torch.randn(13, 16, 60, 90)


def with_peak(samples: Sequence[tuple[Tensor, Tensor]]) -> tuple[object, float]:
    return samples, megabytes("VmHWM") if sys.platform == "linux" else 0


@pytest.mark.parametrize("workers", sorted({1, min(os.cpu_count() or 1, 8)}))
def test_dataloader(timer: Timer, video: Path | None, sample: Path, workers: int) -> None:
    paths = [str(video or sample)] * CLIPS_PER_WORKER * workers
    options = {"num_workers": workers, "persistent_workers": True, "collate_fn": with_peak}
    # Spawned, so that a worker's memory is its own.
    warped, plain = (
        DataLoader(kind(paths, SIZE, FRAMES), multiprocessing_context="spawn", **options)
        for kind in (ClipsWithNoise, ClipsWithPlainNoise)
    )

    def epoch(loader: DataLoader[object]) -> float:
        return max(peak for _, peak in loader)

    row, beside = {"Workers": workers, "Clips": len(paths)}, {"plain noise": lambda: epoch(plain)}
    timer("DataLoader", row, lambda: epoch(warped), NOISE_FRAME, beside, peak=lambda: epoch(warped))
    info = timer.benchmark.extra_info
    info["row"]["Clips a second"] = 1e3 * len(paths) / info["ms"]
