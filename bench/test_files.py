"""From video files: warp_video, and a DataLoader."""

import functools
import os
import sys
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
from flowwarp.media.clips import open_path
from flowwarp.media.excerpt import Excerpt

pytestmark = pytest.mark.cpu

FRAMES, SIZE = 49, (480, 720)
NOISE_FRAME = (16, *SIZE)
CLIPS_PER_WORKER = 4


@pytest.fixture(scope="module")
def sample(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("bench") / "sample clip.mp4"
    sample_clip.main(str(path))
    return path


def test_stages(timer: Timer, video: Path | None, sample: Path) -> None:
    path = video or sample
    clip = open_path(path, Excerpt(size=SIZE, num_frames=FRAMES, fps=8))
    flow = functools.partial(flowwarp.estimate_motion, list(clip.read()))
    warp = functools.partial(flowwarp.warp_motion, flow())
    beside = {"Decoding": lambda: list(clip.read()), "Flow": flow}
    timer("Stages", {"Clip": path.stem}, warp, None, beside)


def test_file(timer: Timer, each_video: Path | None, sample: Path) -> None:
    path = each_video or sample
    timer(
        "warp_video, from a file",
        {"Clip": path.stem},
        lambda: flowwarp.warp_video(path),
        NOISE_FRAME,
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
