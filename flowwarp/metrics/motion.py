"""The motion score: how closely latent noise moves as continuous white noise would."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

from flowwarp.flow.fields import Flow, checked_flows, pixel_positions, resize_flow
from flowwarp.media.arrays import Array, as_tensor
from flowwarp.spec import Size

POINTS = 16  # along each side of a cell; each stands for an equal area of the first frame


class NothingInViewError(ValueError):
    pass


def motion_score(
    first: Tensor | Array, last: Tensor | Array, flows: Tensor | Array, reach: int | None = None
) -> float:
    """Score how closely noise follows the flows from one latent frame to another.

    1 is ideal, 0 is unrelated noise, and below 0 the noise is correlated in the wrong place.

    The score is 1 - |C - A|² / |A|², where C is the covariance between the cells of the two frames,
    and A is what C would be if the flows carried continuous white noise exactly. Cells of `last`
    that hold anything from outside the first frame are left out.

    Args:
        first, last: [N, h, w], with N independent samples: channels, of one seed or several. The
            standard error is about 2 / N for any number of cells.
        flows: [T-1, 2, H, W], which lead from `first` to `last` over the same picture.
        reach: count only the covariance within this many cells of where it belongs. That makes
            the error fall with the number of cells too; noise that is further off scores 0.
    """
    first, last = as_tensor(first, "first"), as_tensor(last, "last")
    flows = checked_flows(flows, "flows")
    if first.dim() != 3 or first.shape != last.shape or len(first) < 2 or flows.dim() != 4:
        raise ValueError(
            "first and last must both be [N, h, w] with N at least 2, and flows [T-1, 2, H, W]; "
            f"got {list(first.shape)}, {list(last.shape)} and {list(flows.shape)}"
        )
    start, end, ideal = ideal_covariance(flows, (first.shape[1], first.shape[2]))
    if len(ideal) == 0:
        raise NothingInViewError("too little of the first frame stays in view; score fewer frames")
    x, y = (frame.to("cpu", torch.float64).flatten(1) for frame in (first, last))
    samples = len(x)
    along_ideal = sum(float((a[start] * b[end]) @ ideal) for a, b in zip(x, y, strict=True))
    # |C|² from pairs of different samples: a sample paired with itself would add its own noise.
    cells, entry = end.unique(return_inverse=True)
    scored = y[:, cells]
    if reach is None:
        pairs = ((x @ x.T) * (scored @ scored.T)).fill_diagonal_(0).sum()
    else:
        sources = torch.zeros_like(cells).scatter_reduce_(0, entry, start, "amax")
        rows, columns = sources // first.shape[2], sources % first.shape[2]
        padded, pairs = F.pad(x.view(first.shape), [reach] * 4), x.new_zeros(())
        for down, across in itertools.product(range(2 * reach + 1), repeat=2):
            products = padded[:, rows + down, columns + across] * scored
            pairs += products.sum(0).square().sum() - products.square().sum()
    agreement = pairs / (samples - 1)
    return float((2 * along_ideal - agreement) / samples / ideal.square().sum())


def ideal_covariance(flows: Tensor, cells: Size) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the ideal covariance's non-zero entries, as first cells, last cells and values."""
    rows, columns = cells
    size = height, width = rows * POINTS, columns * POINTS
    starts = pixel_positions(height, width, "cpu")

    def cell_of(points: Tensor) -> Tensor:
        x, y = points.add(0.5).div_(POINTS).floor_().int().unbind()
        return y.mul_(columns).add_(x)

    # A cell that the first frame's edge lands in also holds something from beyond that edge.
    pure = torch.zeros(size, dtype=torch.bool, device="cpu")
    pure[1:-1, 1:-1] = True
    ends, in_view = starts, torch.ones_like(pure)
    for index, flow in enumerate(flows[:, None]):
        fine = Flow(resize_flow(flow.to("cpu", torch.float32), size))
        ends = ends + (fine.at((ends - starts)[None]) if index else fine.values)[0]
        x, y = ends
        in_view = (x >= -0.5) & (x < width - 0.5) & (y >= -0.5) & (y < height - 0.5)
        pure &= in_view
    count = rows * columns
    end = cell_of(ends.nan_to_num()).where(in_view, count).flatten()
    is_spoilt = torch.zeros(count + 1, dtype=torch.bool, device="cpu")
    is_spoilt[end[~pure.flatten()]] = True
    # Neighbouring points mostly share their two cells, so runs are counted first.
    keys = cell_of(starts).flatten().long().mul_(count + 1).add_(end)
    runs, lengths = keys.unique_consecutive(return_counts=True)
    kept = ~is_spoilt[runs % (count + 1)]
    pairs, pair = runs[kept].unique(return_inverse=True)
    shared = torch.zeros_like(pairs).index_add_(0, pair, lengths[kept])
    start_cell, end_cell = pairs // (count + 1), pairs % (count + 1)
    gathered = torch.bincount(end, minlength=count + 1)[end_cell]
    return start_cell, end_cell, shared / (gathered * POINTS**2).double().sqrt()
