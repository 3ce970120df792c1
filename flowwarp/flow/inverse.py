"""Deriving the backward flow from the forward one, on any device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from flowwarp.flow.fields import Flow, FlowPair, pixel_positions, shrunk_to
from flowwarp.spec import Size

SHRINK = 4  # a backward flow only fills gaps, so it is derived this much coarser than the noise
MIN_SIDE = 32  # but on no fewer pixels than this, if the noise has them
TILE = 4  # where nothing lands, a source comes from within the same tile: enough for a 4× zoom
# The error allowed in a round trip, in pixels of the coarse grid. Estimators blur an outline into
# a stretch, and a strict test would cut holes in it.
TOLERANCE = 2


def with_inverse(forward: Tensor, size: Size) -> FlowPair:
    """Pairs a [B, 2, h, w] flow with an inverse that is fine enough for noise of `size`."""
    height, width = (max(side // SHRINK, min(side, MIN_SIDE)) for side in size)
    return FlowPair(forward, invert(shrunk_to(forward, (height, width))), is_derived=True)


def invert(flow: Flow) -> Tensor:
    """Returns the backward flow, with NaN where the picture was uncovered or came into view.

    Each pixel takes one Newton step from a source that lands near it. That is exact for affine
    motion and holds at any speed, where iterating b(y) = -f(y + b(y)) diverges.
    """
    batch, _, height, width = flow.values.shape
    pixels = pixel_positions(height, width, flow.values.device)
    ends = pixels + flow.values
    source = nearby_source(flow.values, ends).flatten(1)[:, None]

    def at_source(planes: Tensor) -> Tensor:
        planes = planes.flatten(2)
        return planes.gather(2, source.expand(-1, 2, -1)).view(batch, 2, height, width)

    miss = pixels - at_source(ends)
    a, c = at_source(slope(flow.values, 3)).unbind(1)
    b, d = at_source(slope(flow.values, 2)).unbind(1)
    # Solves (I + J) step = miss, for the Jacobian J = [[a, b], [c, d]].
    a, d = a + 1, d + 1
    step = torch.stack([d * miss[:, 0] - b * miss[:, 1], a * miss[:, 1] - c * miss[:, 0]], 1)
    backward = step.div_((a * d - b * c)[:, None]).sub_(miss).sub_(at_source(flow.values))
    error = flow.at(backward.nan_to_num(0, 0, 0)).add_(backward).abs_()
    return backward.where(error.amax(1, keepdim=True) < TOLERANCE, torch.nan)


def slope(flow: Tensor, axis: int) -> Tensor:
    """Returns the gentler of the two one-sided differences, so as not to cross an outline."""
    if flow.shape[axis] == 1:
        return torch.zeros_like(flow)
    steps = flow.diff(dim=axis).nan_to_num_(0, 0, 0)
    before = torch.cat([steps.narrow(axis, 0, 1), steps], axis)
    after = torch.cat([steps, steps.narrow(axis, -1, 1)], axis)
    return before.clamp(after.clamp(max=0), after.clamp(min=0))


def nearby_source(flow: Tensor, ends: Tensor) -> Tensor:
    """Finds the flat index of the fastest source that lands on each pixel, or else in its tile.

    What moves faster is taken to be in front. A pixel with no such source gets its own index.
    """
    batch, _, height, width = flow.shape
    count, (x, y) = height * width, ends.round().nan_to_num_(-1).unbind(1)
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    target = (y.long() * width + x.long()).where(inside, count)
    own = torch.arange(count, device=flow.device).view(height, width)
    # One maximum picks the fastest, and settles ties the same way on every run.
    key = flow.abs().sum(1).long() << 32 | own
    best = key.new_full((batch, count + 1), -1)
    best.scatter_reduce_(1, target.flatten(1), key.flatten(1), "amax")
    best = best[:, :count].view(batch, height, width)

    tiles = F.pad(best, (0, -width % TILE, 0, -height % TILE), value=-1)
    tiles = tiles.unflatten(1, (-1, TILE)).amax(2).unflatten(2, (-1, TILE)).amax(3)
    near = tiles[:, :, None, :, None].expand(-1, -1, TILE, -1, TILE).flatten(3).flatten(1, 2)
    best = best.where(best >= 0, near[:, :height, :width])
    return (best & 0xFFFFFFFF).where(best >= 0, own)
