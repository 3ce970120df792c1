"""Following, composing, inverting and resizing flows, as [B, 2, H, W] tensors on any device.

A flow is (dx, dy) in pixels of its own grid. Where it is unknown it holds NaN.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from flowwarp.kernels.reference import FLOW_LIMIT

INVERSION_ROUNDS = 3


class Motion(NamedTuple):
    """The flows between two frames. `backward` lies on the later frame's grid."""

    forward: Tensor
    backward: Tensor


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
        """`resample(planes, nearest)`, unknown wherever the nearest pixel is."""
        if self.weighted is None:
            return resample(self.values, False)
        mixed = resample(self.weighted, False)
        return (mixed[:, :2] / mixed[:, 2:]).where(
            resample(self.weighted[:, 2:], True) > 0, torch.nan
        )

    def at(self, moves: Tensor, sign: float = 1.0) -> Tensor:
        """Its value at each pixel plus `sign * moves`. The border holds beyond the frame."""
        height, width = moves.shape[-2:]
        points = moves.new_empty(moves.shape)  # from -1 to 1 across the frame
        for axis, size, shape in ((0, width, (width,)), (1, height, (height, 1))):
            centres = torch.arange(1 - size, size, 2, dtype=moves.dtype, device=moves.device) / size
            torch.add(
                centres.view(shape), moves[:, axis], alpha=2 * sign / size, out=points[:, axis]
            )
        grid = points.movedim(1, -1)
        return self.read(
            lambda planes, nearest: F.grid_sample(
                planes, grid, "nearest" if nearest else "bilinear", "border", align_corners=False
            )
        )

    def inverted(self) -> "Flow":
        """By iterating b(y) = -f(y + b(y)), which suits one frame's motion but no more."""
        ahead = self.values
        for _ in range(INVERSION_ROUNDS):
            # Where it is unknown, the next round starts from the pixel itself.
            ahead = self.at(ahead if self.weighted is None else ahead.nan_to_num(0), -1)
        return Flow(-ahead)


def compose(flows: Sequence[Flow]) -> Tensor:
    """The flow of following each of `flows` in turn."""
    total = flows[0].values
    for flow in flows[1:]:
        total = flow.at(total).add_(total)
    return total


def compose_motion(
    forward: Sequence[Tensor], backward: Sequence[Tensor] | None, size: tuple[int, int]
) -> Motion:
    """The motion over several frames on a grid of `size`, from the flows of each frame.

    Flows are composed on their own grid if that is the coarser. Missing backward flows only fill
    gaps, and inverting is most of the work, so they are derived at half of `size`.
    """

    def within(limit: tuple[int, int], flow: Tensor) -> Flow:
        return Flow(resize_flow(flow, (min(flow.shape[2], limit[0]), min(flow.shape[3], limit[1]))))

    if backward is None:
        half = (size[0] + 1) // 2, (size[1] + 1) // 2
        back = [within(half, flow).inverted() for flow in forward]
    else:
        back = [within(size, flow) for flow in backward]
    ahead = [within(size, flow) for flow in forward]
    return resize_motion(Motion(compose(ahead), compose(back[::-1])), size)


def resize_flow(flow: Tensor, size: tuple[int, int]) -> Tensor:
    """`flow` on a grid of (height, width) over the same picture, in that grid's pixels."""
    height, width = flow.shape[-2:]
    if (height, width) == size:
        return flow
    scale = flow.new_full((2, 1, 1), size[1] / width)
    scale[1] = size[0] / height
    resized = Flow(flow).read(
        lambda planes, nearest: (
            F.interpolate(planes, size, mode="nearest-exact") if nearest else bilinear(planes, size)
        )
    )
    return resized.mul_(scale)


def bilinear(planes: Tensor, size: tuple[int, int]) -> Tensor:
    """F.interpolate's result. Enlarging mixes whole rows, which on a CPU is four times as fast."""
    batch, count, height, _ = planes.shape
    if size[0] <= height:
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


def resize_motion(motion: Motion, size: tuple[int, int]) -> Motion:
    return Motion(resize_flow(motion.forward, size), resize_flow(motion.backward, size))
