"""Whole clips in memory. torch.randn and the copy are of one frame of the warped noise."""

from pathlib import Path

import pytest
import torch
from inputs import UHD, frames_of, real_flows
from timing import Timer, threads

import flowwarp
from flowwarp.spec import GRID

STANDARD = ("cogvideox", 1, 49, (480, 720))
CLIPS = [  # model, clips, frames, size
    ("cogvideox", 1, 49, (64, 64)),
    ("cogvideox", 16, 49, (64, 64)),
    ("cogvideox", 4, 49, (480, 720)),
    ("animatediff", 1, 16, (512, 512)),
    ("ltx", 1, 161, (512, 704)),
    ("wan2.2-5b", 1, 49, (704, 1280)),
    ("cogvideox", 1, 5, UHD),
]
Case = tuple[str, int, int, tuple[int, int]]


def describe(case: Case) -> dict[str, object]:
    model, clips, count, (height, width) = case
    return {"Model": model, "Clips": clips, "Frames": f"{count}×{height}×{width}"}


def noise_shape(case: Case) -> tuple[int, ...]:
    spec = flowwarp.PRESETS[case[0]]
    return case[1], spec.channels, *(GRID * cells for cells in spec.latent_size(case[3]))


def cases(*chosen: Case) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("case", chosen, ids=lambda c: f"{c[0]}-{c[1]}x{c[2]}x{c[3][0]}")


def test_standard_clip(
    timer: Timer, backend: str, each_video: Path | None, thread_count: int
) -> None:
    frames = frames_of(each_video, STANDARD[3], STANDARD[2]).to(timer.device)
    name = each_video.stem if each_video else "sample clip"
    row = {"Backend": backend, "Clip": name, "Threads": thread_count}
    with threads(thread_count):
        timer(
            "warp_video, 49×480×720",
            row,
            lambda: flowwarp.warp_video(frames),
            noise_shape(STANDARD),
        )


@cases(*CLIPS)
def test_warp_video(timer: Timer, video: Path | None, case: Case) -> None:
    model, clips, count, size = case
    frames = frames_of(video, size, count).to(timer.device).expand(clips, -1, -1, -1, -1)
    timer(
        "warp_video", describe(case), lambda: flowwarp.warp_video(frames, model), noise_shape(case)
    )


@cases(STANDARD, *CLIPS)
def test_warp_flows(timer: Timer, video: Path | None, case: Case) -> None:
    model, clips, count, size = case
    # Estimating every flow would take longer than the benchmark, so four take turns.
    few = real_flows(video, size, count, 4).to(timer.device)
    flows = few[torch.arange(count - 1) % 4].expand(clips, -1, -1, -1, -1)
    timer(
        "warp_flows", describe(case), lambda: flowwarp.warp_flows(flows, model), noise_shape(case)
    )
