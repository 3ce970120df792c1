"""The step in plain PyTorch: Go-with-the-Flow's Algorithm 1, as `docs/algorithm.md` states it.

q is noise and p density. It works on the CPU in float64, where sums keep their order, and so
serves tensors on any device.
"""

import torch
from torch import Tensor

from flowwarp.kernels.philox import Draw, normals

TICKS = 256  # to a pixel
FLOW_LIMIT = 2.0**22  # pixels; a flow this long or longer is unknown
MIN_DENSITY, MAX_DENSITY = 2.0**-20, 2.0**20


def follow(flow: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's destination as a flat index, or -1, and the ticks that rounding left over."""
    _, height, width = flow.shape
    finite = (flow.abs() < FLOW_LIMIT).all(0)
    ticks = torch.floor(flow.where(finite, 0) * TICKS + 0.5).long()
    shift = (ticks + TICKS // 2) // TICKS
    x, y = shift[0] + torch.arange(width), shift[1] + torch.arange(height)[:, None]
    inside = finite & (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return (y * width + x).where(inside, -1).flatten(), (ticks - TICKS * shift).flatten(1)


def warp_item(
    seed: int,
    step: int,
    item: int,
    noise: Tensor,
    density: Tensor,
    flow: Tensor,
    backward_flow: Tensor | None,
    offset: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """One step of one batch item."""
    channels, pixels = len(noise), torch.arange(density.numel())
    q = noise.flatten(1).double()
    p = density.flatten().nan_to_num(nan=1).clamp(MIN_DENSITY, MAX_DENSITY).double()

    def total(index: Tensor, values: Tensor) -> Tensor:
        return values.new_zeros(*values.shape[:-1], len(pixels)).index_add_(-1, index, values)

    def count(index: Tensor) -> Tensor:
        return torch.bincount(index, minlength=len(pixels))

    # Land.
    lands_on, rest = follow(flow if offset is None else flow + offset)
    landed = pixels[lands_on >= 0]
    arrivals = count(lands_on[landed])

    # Pull.
    pulls_from, _ = follow(-flow if backward_flow is None else backward_flow)
    pulled = pixels[(arrivals == 0) & (pulls_from >= 0)]
    source = torch.cat([landed, pulls_from[pulled]])
    target = torch.cat([lands_on[landed], pulled])

    # Split.
    d = count(source)[source].double()
    kind = torch.where(torch.arange(len(d)) < len(landed), Draw.LANDED_EDGE, Draw.PULLED_EDGE)
    x, split = q[:, source], d > 1
    z = normals(seed, step, item, kind[split], channels, torch.cat([landed, pulled])[split])
    s = total(source[split], z)[:, source[split]]
    x[:, split] = x[:, split] / d[split] + (z - s / d[split]) / d[split].sqrt()

    # Merge.
    a, edges = p[source] / d, count(target)
    q_next = total(target, a * x) / total(target, a * a / d).sqrt()
    alone, new = edges[target] == 1, edges == 0
    q_next[:, target[alone]] = (x * d.sqrt())[:, alone]
    q_next[:, new] = normals(seed, step, item, Draw.NEW_PIXEL, channels, pixels[new])
    p_next = total(target, a).clamp(MIN_DENSITY, MAX_DENSITY).where(~new, 1)

    # Carry.
    carried = total(lands_on[landed], rest[:, landed]) // arrivals.clamp(min=1)
    return (
        q_next.float().view(noise.shape),
        p_next.float().view(density.shape),
        carried.float().view(flow.shape) / TICKS,
    )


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
    inputs = noise, density, flow, backward_flow, offset
    outputs = (
        noise.new_empty(noise.shape),
        noise.new_empty(density.shape),
        noise.new_empty(flow.shape),
    )
    with torch.device("cpu"):
        for item, at in enumerate(items_of(noise)):
            frames = [None if tensor is None else tensor[at].cpu() for tensor in inputs]
            results = warp_item(seed, step, item, *frames)  # type: ignore[arg-type]
            for output, result in zip(outputs, results, strict=True):
                output[at] = result
    return outputs


def fill_normals(out: Tensor, seed: int, step: int, kind: int) -> None:
    """Fill noise, batched or not, with new draws."""
    channels, height, width = out.shape[-3:]
    pixels = torch.arange(height * width, device="cpu")
    for item, at in enumerate(items_of(out)):
        out[at] = normals(seed, step, item, Draw(kind), channels, pixels).float().view_as(out[at])


def items_of(noise: Tensor) -> list[tuple[int, ...]]:
    """The index of each batch item. Noise with no batch axis is item 0."""
    return [(item,) for item in range(len(noise))] if noise.dim() == 4 else [()]
