"""One step, through the op and through NoiseWarper, and beside the peers."""

import functools
import math
import pkgutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytest
import torch
from inputs import FLOWS, UHD, Size, real_flow
from timing import Job, Timer, threads
from torch import Tensor

import flowwarp

HEADLINE_SHAPES = [(1, 1024, 1024), (16, 480, 720)]
FLOW_SHAPES = [*HEADLINE_SHAPES, (4, 768, 768)]
SIZES = [(64, 64), (256, 256), (512, 512), (1024, 1024), UHD]
MOST_VALUES = 2**27  # 128 channels of 4K would take 4 GB a frame
FRAME_MS = 1000 / 30


def label(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def shapes(*cases: Sequence[int]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("shape", cases, ids=lambda shape: "x".join(map(str, shape)))


def fourth_step(
    shape: Sequence[int], device: torch.device, flow: Tensor, backward: Tensor | None = None
) -> Job:
    """By then the carried offsets differ between neighbours, so more pixels split and merge."""
    *batch, _, height, width = shape
    flow, backward = (
        None if f is None else f.to(device).expand(*batch, -1, -1, -1).contiguous()
        for f in (flow, backward)
    )
    noise, density = torch.randn(shape, device=device), flow.new_ones(*batch, height, width)
    warp_step, offset = torch.ops.flowwarp.warp_step, None
    for step in range(3):
        noise, density, offset = warp_step(noise, density, flow, 0, step, backward, offset)
    return lambda: warp_step(noise, density, flow, 0, 3, backward, offset)


def test_real_time(timer: Timer, backend: str, video: Path | None) -> None:
    """The headline: a 1×1024×1024 step takes less than a frame at 30 fps."""
    shape = (1, 1024, 1024)
    job = fourth_step(shape, timer.device, real_flow(video, shape[1:]))
    timer("Real time", {"Backend": backend, "Noise": label(shape)}, job, shape)
    assert timer.benchmark.extra_info["median_ms"] < FRAME_MS


@shapes(
    *[(c, *size) for c in (1, 4, 16, 128) for size in SIZES if c * math.prod(size) <= MOST_VALUES]
)
def test_sizes(timer: Timer, backend: str, video: Path | None, shape: tuple[int, ...]) -> None:
    job = fourth_step(shape, timer.device, real_flow(video, shape[1:]))
    timer("Sizes", {"Backend": backend, "Noise": label(shape)}, job, shape)


@pytest.mark.parametrize("flow", FLOWS)
@shapes(*FLOW_SHAPES)
def test_flows(timer: Timer, backend: str, shape: tuple[int, ...], flow: str) -> None:
    job = fourth_step(shape, timer.device, *FLOWS[flow](shape[1:]))
    timer("Flows", {"Backend": backend, "Noise": label(shape), "Flow": flow}, job, shape)


@shapes(*FLOW_SHAPES)
def test_real_flows(
    timer: Timer, backend: str, each_video: Path | None, shape: tuple[int, ...]
) -> None:
    job = fourth_step(shape, timer.device, real_flow(each_video, shape[1:]))
    name = each_video.stem if each_video else "sample clip"
    timer("Real flows", {"Backend": backend, "Noise": label(shape), "Clip": name}, job, shape)


@shapes((64, 4, 64, 64), (8, 4, 256, 256), (4, 16, 480, 720))
def test_batches(timer: Timer, backend: str, video: Path | None, shape: tuple[int, ...]) -> None:
    job = fourth_step(shape, timer.device, real_flow(video, shape[2:]))
    timer("Batches", {"Backend": backend, "Noise": label(shape)}, job, shape)


def flows_named(name: str, video: Path | None, size: Size) -> tuple[Tensor, Tensor | None]:
    return (real_flow(video, size), None) if name == "real" else FLOWS[name](size)


@pytest.mark.cpu
@pytest.mark.parametrize("flow", ["pan", "zoom", "real"])
@pytest.mark.parametrize("channels", [1, 4, 16])
def test_scaling(timer: Timer, video: Path | None, channels: int, flow: str) -> None:
    """Both sides take about as long, so that neither can slip into a machine's quiet moment."""
    large, small = (
        fourth_step((channels, *size), timer.device, *flows_named(flow, video, size))
        for size in (UHD, (512, 512))
    )

    def as_many_pixels() -> None:
        for _ in range(round(math.prod(UHD) / 512**2)):
            small()

    row = {"Channels": channels, "Flow": flow}
    timer("4K against 512×512", row, large, (channels, *UHD), {"512×512": as_many_pixels})


@pytest.mark.cpu
@pytest.mark.parametrize("flow", ["zoom", "real"])
@shapes(*[(c, *size) for size in ((1024, 1024), UHD) for c in (1, 4, 16)])
def test_threads(
    timer: Timer, all_threads: int, video: Path | None, shape: tuple[int, ...], flow: str
) -> None:
    job = fourth_step(shape, timer.device, *flows_named(flow, video, shape[1:]))
    source = torch.randn(shape)
    copy = functools.partial(source.clone().copy_, source)
    beside = {"1 thread": threads(1)(job), "copy on 1 thread": threads(1)(copy)}
    with threads(all_threads):
        timer(
            "Threads",
            {"Noise": label(shape), "Flow": flow, "Threads": all_threads},
            job,
            shape,
            beside,
        )


@pytest.mark.gpu
@shapes((1, 1024, 1024), (16, 1024, 1024))
def test_graph_replay(
    timer: Timer, backend: str, video: Path | None, shape: tuple[int, ...]
) -> None:
    """The GPU's own time, with no Python between launches."""
    job, graph = (
        fourth_step(shape, timer.device, real_flow(video, shape[1:])),
        torch.cuda.CUDAGraph(),
    )
    with torch.cuda.graph(graph):
        job()
    row = {"Backend": backend, "Noise": label(shape)}
    timer("CUDA graph", row, graph.replay, shape, {"eager": job}, peak=lambda: None)


def stepping(
    make: Callable[..., Any], shape: Sequence[int], device: torch.device, flow: Tensor
) -> Job:
    return functools.partial(make(*shape, seed=0, device=device).step, flow.to(device))


@shapes((4, 64, 64), *HEADLINE_SHAPES, (16, 1024, 1024), (4, *UHD))
def test_warper(timer: Timer, backend: str, video: Path | None, shape: tuple[int, ...]) -> None:
    job = stepping(flowwarp.NoiseWarper, shape, timer.device, real_flow(video, shape[1:]))
    timer("NoiseWarper", {"Backend": backend, "Noise": label(shape)}, job, shape)


@shapes(*FLOW_SHAPES)
def test_peers(
    timer: Timer, peer: str, thread_count: int, video: Path | None, shape: tuple[int, ...]
) -> None:
    flow = real_flow(video, shape[1:])
    row = {"Peer": peer.rpartition(":")[2], "Noise": label(shape), "Threads": thread_count}
    with threads(thread_count):
        theirs = stepping(pkgutil.resolve_name(peer), shape, timer.device, flow)
        ours = stepping(flowwarp.NoiseWarper, shape, timer.device, flow)
        # A peer may have set memory aside before its first step, so its peak is not comparable.
        timer("Peers", row, theirs, shape, {"flowwarp": ours}, peak=lambda: None)
