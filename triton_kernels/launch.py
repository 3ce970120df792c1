"""Allocating for the Triton kernels and launching them, on the current stream with no sync."""

from collections.abc import Callable
from typing import Any

import torch
import triton
from torch import Tensor

from . import phases
from .graph import CHANNEL_0, COUNT_PLANES, LINK_PLANES

INTERPRETED: bool = triton.knobs.runtime.interpret  # TRITON_INTERPRET=1, which takes CPU tensors
BLOCK = 256  # pixels to a program: two a thread. A program skips work that none of them needs.
INTERPRETED_BLOCK = 2**14  # there a program costs about the same whatever its size
OPTIONS = {"num_warps": 4, "enable_fp_fusion": False}  # unfused, as the other backends are


def launcher(noise: Tensor) -> Callable[..., None]:
    """Launches a kernel on every pixel of every batch item of `noise`."""
    channels, height, width = noise.shape[-3:]
    block = BLOCK
    if INTERPRETED:
        block = min(INTERPRETED_BLOCK, triton.next_power_of_2(height * width))
    programs = noise.shape[:-3].numel() * -(-height * width // block)

    def launch(kernel: Any, *arguments: object) -> None:
        kernel[(programs,)](*arguments, CHANNELS=channels, BLOCK=block, **OPTIONS)

    return launch


def warp_step(
    noise: Tensor,
    density: Tensor,
    flow: Tensor,
    seed: int,
    step: int,
    backward_flow: Tensor | None,
    offset: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """One step, batched or not."""
    noise, density, flow = noise.contiguous(), density.contiguous(), flow.contiguous()
    results = torch.empty_like(noise), torch.empty_like(density), torch.empty_like(flow)
    (channels, height, width), total = noise.shape[-3:], density.numel()
    graph = (
        noise.new_zeros(total * COUNT_PLANES.value, dtype=torch.int32),
        noise.new_empty(total * LINK_PLANES.value, dtype=torch.int32),
        noise.new_empty(total * (CHANNEL_0.value + channels), dtype=torch.int64),
    )
    back, sign = (flow, -1) if backward_flow is None else (backward_flow.contiguous(), 1)
    offset = None if offset is None else offset.contiguous()
    launch, draws = launcher(noise), (height * width, seed, step)
    with torch.cuda.device_of(noise):
        launch(phases.land, *graph, flow, offset, height, width)
        launch(phases.pull, *graph, back, height, width, sign)
        launch(phases.split, *graph, density, *draws)
        launch(phases.join, *graph, noise, density, *draws)
        launch(phases.merge, *graph, noise, density, *results, *draws)
    return results


def fill_normals(out: Tensor, seed: int, step: int, kind: int) -> None:
    """Fill contiguous noise, batched or not, with new draws."""
    with torch.cuda.device_of(out):
        launcher(out)(phases.fill, out, out.shape[-2:].numel(), seed, step, int(kind))
