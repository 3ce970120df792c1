"""Latent noise from flows that the caller has."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from flowwarp.flow.fields import FlowPair, compose, shrunk_to
from flowwarp.flow.inverse import with_inverse
from flowwarp.media.arrays import as_tensor
from flowwarp.media.clips import check_size
from flowwarp.noise.latents import GRID, Plan, Progress, Reduction, warp_latents
from flowwarp.noise.seeds import choose_seed
from flowwarp.spec import LatentSpec, spec_of


def checked_flows(flows: Any, name: str) -> Tensor:
    if isinstance(flows, list | tuple) and flows:
        parts = [as_tensor(flow, f"each of {name}") for flow in flows]
        if any(part.shape != parts[0].shape for part in parts):
            raise ValueError(f"{name} must all have the same shape")
        flows = torch.stack(parts)
    tensor = as_tensor(flows, name)
    empty = 0 in (*tensor.shape[:-4], *tensor.shape[-2:])  # no flows at all is a clip of one frame
    if tensor.dim() not in (4, 5) or tensor.shape[-3] != 2 or empty:
        message = f"{name} must be [T-1, 2, H, W] or a batch of those, got {list(tensor.shape)}"
        if tensor.dim() in (4, 5) and tensor.shape[-1] == 2:
            message += f". They look channels-last; pass {name}.movedim(-1, -3)"
        raise ValueError(message)
    return tensor


def motions_of(
    forward: Tensor, backward: Tensor | None, plan: Plan, place: torch.device
) -> Iterator[FlowPair]:
    """The motion of each of the plan's steps, on its noise grid, from checked flows."""
    *batch, _, _, height, width = forward.shape
    items = batch[0] if batch else 1

    def frames_of(tensor: Tensor, steps: range) -> Sequence[Tensor]:
        """A batch for each frame of a step: every item of the first step, then of the next."""
        clips = tensor if batch else tensor[None]
        part = clips[:, steps.start * plan.stride : steps.stop * plan.stride].to(place)
        return torch.unbind(part.unflatten(1, (-1, plan.stride)).transpose(0, 2))

    def composed(frames: Iterable[Tensor]) -> Tensor:
        flows = (frame.flatten(0, 1).float().contiguous() for frame in frames)
        return compose(shrunk_to(flow, plan.noise_size) for flow in flows)

    for steps in plan.chunks(items, (height, width), place):
        ahead = composed(frames_of(forward, steps))
        if backward is None:
            motion = with_inverse(ahead, plan.noise_size)
        else:
            motion = FlowPair(ahead, composed(reversed(frames_of(backward, steps))))
        yield from motion.split(items, plan.noise_size)


def warp_flows(
    flows: Any,
    model: str | LatentSpec = "cogvideox",
    *,
    backward_flows: Any = None,
    degradation: float = 0.0,
    seed: int | None = None,
    device: torch.device | str | None = None,
    size: Sequence[int] | None = None,
    step_per_frame: bool = False,
    grid: int = GRID,
    reduction: Reduction = "nearest",
    progress: Progress | None = None,
) -> Tensor:
    """Latent noise that follows `flows`: float32 [T', C, h, w], or a batch for a batch.

    Args:
        flows: [T-1, 2, H, W], as (dx, dy) in pixels from each frame to the next. NaN is unknown.
        backward_flows: from each next frame back, on its grid. By default `flows` are inverted.
        size: the picture's (height, width), if the flows are on a grid of another size.

    The other arguments are those of `warp_video`.
    """
    spec, forward = spec_of(model), checked_flows(flows, "flows")
    backward = None if backward_flows is None else checked_flows(backward_flows, "backward_flows")
    if backward is not None and backward.shape != forward.shape:
        raise ValueError(
            f"backward_flows must have the shape of flows, {list(forward.shape)}, "
            f"got {list(backward.shape)}"
        )
    *batch, count, _, height, width = forward.shape
    spec.latent_frames(count + 1, given="flows")
    plan = Plan(
        spec,
        (height, width) if size is None else check_size(size),
        count + 1,
        degradation=degradation,
        grid=grid,
        step_per_frame=step_per_frame,
        reduction=reduction,
    )
    place = forward.device if device is None else torch.device(device)
    items = batch[0] if batch else 1
    motions = motions_of(forward, backward, plan, place)
    latents = warp_latents(plan, motions, items, choose_seed(seed), place, progress)
    return latents if batch else latents[0]
