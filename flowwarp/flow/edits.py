"""Cropping and mirroring flows, which are [B, 2, h, w] on any grid over a picture."""

import torch
from torch import Tensor

from flowwarp.flow.fields import Flow
from flowwarp.media.images import Crop
from flowwarp.spec import Size


def flip_flow(flow: Tensor, vertical: bool) -> Tensor:
    flipped = flow.flip(-2 if vertical else -1)
    flipped[:, int(vertical)].neg_()
    return flipped


def crop_flow(flow: Tensor, box: Crop, picture: Size) -> Tensor:
    """Gives the flow over a box of the picture, on a grid that is at least as fine as before.

    The box is in pixels of the picture, so its edges may fall inside the flow's own pixels.
    """
    axes, scales = [], []
    for cells, side, first, length in zip(flow.shape[2:], picture, box[:2], box[2:], strict=True):
        count = -(-cells * length // side)
        centres = (torch.arange(count, dtype=flow.dtype, device=flow.device) + 0.5) * (
            length / count
        ) + first
        axes.append(centres * (2 / side) - 1)
        scales.append(count * side / (cells * length))
    grid = torch.stack(torch.meshgrid(*axes[::-1], indexing="xy"), -1)
    cropped = Flow(flow).sample(grid.expand(len(flow), -1, -1, -1))
    for plane, scale in zip(cropped.unbind(1), scales[::-1], strict=True):
        plane *= scale
    return cropped
