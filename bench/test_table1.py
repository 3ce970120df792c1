"""Go-with-the-Flow's Table 1: whiteness and time for each kind of noise, and its motion score."""

import pkgutil
from collections.abc import Callable
from typing import Any

import pytest
import torch
from inputs import camera
from timing import Timer

import flowwarp
from flowwarp.flow.fields import Flow, compose
from flowwarp.flow.inverse import invert
from flowwarp.metrics import BASELINES, ks_test, morans_i, motion_score
from flowwarp.noise.latents import pool
from flowwarp.spec import GRID

MOVE = {"pan": 0.6 + 0.2j, "zoom": 1.01, "degrees": 0.3}  # for each frame
CHANNELS, SIZE, FRAMES = 128, (128, 192), 24
TIMED_SHAPE = (1, 1024, 1024)


def add_row(timer: Timer, name: str, make: Callable[..., Any], frames_per_step: int = 1) -> None:
    def flows(size: tuple[int, int]) -> tuple[torch.Tensor, torch.Tensor]:
        forward = compose([Flow(camera(size, **MOVE)[None])] * frames_per_step)
        return forward[0].to(timer.device), invert(Flow(forward))[0].to(timer.device)

    warper, both = make(CHANNELS, *SIZE, seed=0, device=timer.device), flows(SIZE)
    first = pool(warper.noise, GRID)
    for _ in range(FRAMES // frames_per_step):
        warper.step(*both)
    last, motion = warper.noise, camera(SIZE, **MOVE).expand(FRAMES, -1, -1, -1)
    moran, ks = morans_i(last), ks_test(last)
    row = {
        "Noise": name,
        "Moran's I": moran.statistic,
        "Moran p": moran.p_value,
        "K-S": ks.statistic,
        "K-S p": ks.p_value,
        "Motion score": f"{motion_score(first, pool(last, GRID), motion):.2f}",
    }
    large, both = make(*TIMED_SHAPE, seed=0, device=timer.device), flows(TIMED_SHAPE[1:])
    timer("Table 1", row, lambda: large.step(*both), TIMED_SHAPE, peak=lambda: None)


@pytest.mark.parametrize("name", BASELINES)
def test_baseline(timer: Timer, name: str) -> None:
    add_row(timer, name, BASELINES[name])


def test_peer(timer: Timer, peer: str) -> None:
    add_row(timer, peer.rpartition(":")[2], pkgutil.resolve_name(peer))


@pytest.mark.parametrize(("frames", "name"), [(1, "frame"), (4, "latent frame")])
def test_flowwarp(timer: Timer, frames: int, name: str) -> None:
    add_row(timer, f"flowwarp, a step per {name}", flowwarp.NoiseWarper, frames)
