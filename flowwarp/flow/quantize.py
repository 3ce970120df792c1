"""Flows at about one byte a value, for motion files.

Each square tile of a plane has its own range, so a smooth flow comes back almost exactly, and a
constant one as exactly as float16 allows. An error is at most 1/508 of its tile's range.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

TILE = 8  # values along a side
UNKNOWN = 255  # the code for NaN; the codes below it span a tile's range


def per_value(tiles: Tensor, like: Tensor) -> Tensor:
    """Repeats each tile's number for every value in the tile."""
    spread = tiles.float().repeat_interleave(TILE, -2).repeat_interleave(TILE, -1)
    return spread[..., : like.shape[-2], : like.shape[-1]]


def quantize(flow: Tensor) -> tuple[Tensor, Tensor]:
    """Gives the uint8 codes of [..., h, w] planes, and each tile's lowest and highest value."""
    flow = flow.float().where(flow.isfinite(), torch.nan)
    padded = F.pad(flow, (0, -flow.shape[-1] % TILE, 0, -flow.shape[-2] % TILE), value=torch.nan)
    tiles = padded.unflatten(-1, (-1, TILE)).unflatten(-3, (-1, TILE))
    low, high = (
        tiles.nan_to_num(torch.inf).amin((-3, -1)),
        tiles.nan_to_num(-torch.inf).amax((-3, -1)),
    )
    bounds = torch.stack([low, high]).half().nan_to_num(0, 0, 0)
    low, high = per_value(bounds, flow)
    share = (flow - low) / (high - low).clamp(min=1e-12)
    return (share * (UNKNOWN - 1)).round().nan_to_num(UNKNOWN).byte(), bounds


def dequantize(codes: Tensor, bounds: Tensor) -> Tensor:
    tiles = (-(-side // TILE) for side in codes.shape[-2:])
    if codes.dim() < 2 or bounds.shape != (2, *codes.shape[:-2], *tiles):
        raise ValueError("its bounds do not fit its flows")
    low, high = per_value(bounds, codes).unbind()
    return low.lerp(high, codes.float() / (UNKNOWN - 1)).where(codes != UNKNOWN, torch.nan)
