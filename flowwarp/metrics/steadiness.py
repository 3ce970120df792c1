"""How steady a video is along its motion."""

import math

import torch.nn.functional as F
from torch import Tensor

from flowwarp.flow.fields import sampling_grid


def warping_error(frames: Tensor, backward_flows: Tensor) -> float:
    """Measure the mean squared difference between each frame and the warped previous frame.

    `frames` are [T, C, H, W], and the result is in their units, squared. `backward_flows` are
    [T-1, 2, H, W]. Pixels whose flow is unknown, or leads out of the frame, are left out.
    """
    if frames.dim() != 4 or backward_flows.shape != (len(frames) - 1, 2, *frames.shape[2:]):
        raise ValueError(
            "expected [T, C, H, W] frames and [T-1, 2, H, W] flows, got "
            f"{list(frames.shape)} and {list(backward_flows.shape)}"
        )
    total = count = 0.0
    for before, after, flow in zip(frames, frames[1:], backward_flows, strict=False):
        grid = sampling_grid(flow[None].float()).nan_to_num_(2, 2, 2)
        # Only points between the outermost pixels' centres count, so that no value is made up.
        (x, y), (height, width) = grid[0].unbind(-1), frames.shape[2:]
        counted = (x.abs() <= 1 - 1 / width + 1e-6) & (y.abs() <= 1 - 1 / height + 1e-6)
        moved = F.grid_sample(
            before[None].float(), grid, padding_mode="border", align_corners=False
        )
        total += float(moved[0].sub_(after).square_().sum(0).mul_(counted).sum())
        count += int(counted.count_nonzero()) * len(after)
    return total / count if count else math.nan
