"""Following, composing and resizing flows, as [B, 2, H, W] tensors on any device.

A flow is (dx, dy) in pixels of its own grid. Where it is unknown it holds NaN.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from flowwarp.kernels.reference import FLOW_LIMIT
from flowwarp.media.arrays import as_tensor
from flowwarp.spec import Size


class FlowPair(NamedTuple):
    """The flows between two frames, each [B, 2, h, w] on any grid over the picture.

    `forward` starts from the earlier frame's pixels, and `backward` from the later frame's.
    """

    forward: Tensor
    backward: Tensor
    is_derived: bool = False  # `backward` is a rough inverse, whose NaN may spread a little

    def each(self, change: Callable[[Tensor], Tensor]) -> "FlowPair":
        return FlowPair(change(self.forward), change(self.backward), self.is_derived)

    def to(self, device: torch.device) -> "FlowPair":
        return self.each(lambda flow: flow.to(device))

    def resized(self, size: Size) -> "FlowPair":
        backward = resize_flow(self.backward, size, unknown_spreads=self.is_derived)
        return FlowPair(resize_flow(self.forward, size), backward)

    def split(self, items: int) -> Iterator["FlowPair"]:
        """Divides the batch axis into parts of `items`."""
        for pair in zip(self.forward.split(items), self.backward.split(items), strict=True):
            yield FlowPair(*pair, self.is_derived)


class Flow:
    """A flow that can be read between its pixels. Only its known values count."""

    def __init__(self, flow: Tensor) -> None:
        self.values = flow
        self.weighted: Tensor | None = None  # the known values, and a plane that marks them
        # The test saves most of the work on a CPU; on a GPU it would stall the stream.
        if not (flow.is_cpu and all(abs(bound) < FLOW_LIMIT for bound in flow.aminmax())):
            known = (flow.abs() < FLOW_LIMIT).all(1, keepdim=True)
            self.values = flow.where(known, torch.nan)
            self.weighted = torch.cat([flow.where(known, 0), known], 1)

    def read(self, resample: Callable[[Tensor, bool], Tensor]) -> Tensor:
        """Applies `resample(planes, nearest)` to the known values of the flow.

        The result is NaN wherever the nearest pixel is unknown.
        """
        if self.weighted is None:
            return resample(self.values, False)
        mixed = resample(self.weighted, False)
        return (mixed[:, :2] / mixed[:, 2:]).where(
            resample(self.weighted[:, 2:], True) > 0, torch.nan
        )

    def at(self, moves: Tensor) -> Tensor:
        """Samples the flow at each pixel plus `moves`. Points outside get the border's value."""
        return self.sample(sampling_grid(moves))

    def sample(self, grid: Tensor) -> Tensor:
        return self.read(
            lambda planes, nearest: F.grid_sample(
                planes, grid, "nearest" if nearest else "bilinear", "border", align_corners=False
            )
        )


def sampling_grid(moves: Tensor) -> Tensor:
    """Returns each pixel's position plus `moves`, scaled to [-1, 1] for grid_sample."""
    height, width = moves.shape[-2:]
    points = moves.new_empty(moves.shape)
    for axis, size, shape in ((0, width, (width,)), (1, height, (height, 1))):
        centres = torch.arange(1 - size, size, 2, dtype=moves.dtype, device=moves.device) / size
        torch.add(centres.view(shape), moves[:, axis], alpha=2 / size, out=points[:, axis])
    return points.movedim(1, -1)


def pixel_positions(height: int, width: int, device: torch.device | str) -> Tensor:
    """Returns a [2, H, W] tensor that holds each pixel's own (x, y)."""
    xs, ys = (torch.arange(side, dtype=torch.float32, device=device) for side in (width, height))
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"))


def compose(flows: Iterable[Flow]) -> Tensor:
    """Composes `flows` into one flow that follows each of them in turn."""
    rest = iter(flows)
    total = next(rest).values
    for flow in rest:
        total = flow.at(total).add_(total)
    return total


def shrunk_to(flow: Tensor, limit: Size) -> Flow:
    """Shrinks `flow` along each axis on which it is larger than `limit`."""
    return Flow(resize_flow(flow, (min(flow.shape[2], limit[0]), min(flow.shape[3], limit[1]))))


def resize_flow(flow: Tensor, size: Size, *, unknown_spreads: bool = False) -> Tensor:
    """Resamples `flow` to (height, width), and rescales its values to the new grid's pixels.

    With `unknown_spreads`, a pixel is NaN if any pixel that it is mixed from is NaN, which is
    faster.
    """
    height, width = flow.shape[-2:]
    if (height, width) == size:
        return flow
    scale = flow.new_full((2, 1, 1), size[1] / width)
    scale[1].fill_(size[0] / height)

    def resample(planes: Tensor, nearest: bool) -> Tensor:
        return (
            F.interpolate(planes, size, mode="nearest-exact") if nearest else bilinear(planes, size)
        )

    if unknown_spreads or (known := Flow(flow)).weighted is None:
        return bilinear(flow * scale, size)
    return known.read(resample).mul_(scale)


def bilinear(planes: Tensor, size: Size) -> Tensor:
    """Resizes like bilinear F.interpolate, but enlarges four times as fast on a CPU.

    The speed comes from mixing whole rows at once.
    """
    batch, count, height, _ = planes.shape
    if size[0] <= height or not planes.is_cpu:
        return F.interpolate(planes, size, mode="bilinear")
    rows = F.interpolate(planes.flatten(1, 2), size[1], mode="linear").flatten(0, 1)
    steps = torch.arange(size[0], dtype=planes.dtype, device=planes.device)
    where = ((steps + 0.5) * (height / size[0]) - 0.5).clamp(0, height - 1)
    pairs = torch.stack([where.floor(), where.ceil()], 1).long()
    firsts = torch.arange(0, len(rows), height, device=planes.device)
    weights = torch.stack([1 - where.frac(), where.frac()], 1).repeat(len(firsts), 1)
    bags = (firsts[:, None, None] + pairs).flatten(0, 1)
    mixed = F.embedding_bag(bags, rows, mode="sum", per_sample_weights=weights)
    return mixed.view(batch, count, *size)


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
