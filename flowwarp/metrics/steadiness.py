"""How steady a video is along its motion."""

import torch
import torch.nn.functional as F
from torch import Tensor

from flowwarp.motion.fields import sampling_grid


def warping_error(frames: Tensor, backward_flows: Tensor) -> float:
    """The mean squared difference between each frame and the one before, moved onto it.

    `frames` are [T, C, H, W], and the result is in their units, squared. `backward_flows` are
    [T-1, 2, H, W]. Pixels whose flow is unknown, or leads out of the frame, are left out.
    """
    if frames.dim() != 4 or backward_flows.shape != (len(frames) - 1, 2, *frames.shape[2:]):
        raise ValueError(
            "expected [T, C, H, W] frames and [T-1, 2, H, W] flows, got "
            f"{list(frames.shape)} and {list(backward_flows.shape)}"
        )
    pictures, flows = frames.float(), backward_flows.float()
    grid = sampling_grid(flows.nan_to_num())
    # Between the outermost pixels' centres, so that no value is made up.
    limits = 1 - 1 / grid.new_tensor([frames.shape[3], frames.shape[2]]) + 1e-6
    counted = (grid.abs() <= limits).all(-1) & flows.isfinite().all(1)
    moved = F.grid_sample(pictures[:-1], grid, padding_mode="border", align_corners=False)
    return float(torch.square(pictures[1:] - moved).mean(1)[counted].mean())
