"""A step's per-pixel rules, under their names in `csrc/common/step.h`.

q is noise, p density and d a source's number of edges.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from flowwarp.kernels import reference

from .graph import NOWHERE

TICKS, HALF = tl.constexpr(reference.TICKS), tl.constexpr(reference.TICKS // 2)
FLOW_LIMIT = tl.constexpr(reference.FLOW_LIMIT)
MIN_DENSITY, MAX_DENSITY = tl.constexpr(reference.MIN_DENSITY), tl.constexpr(reference.MAX_DENSITY)


class Edge(NamedTuple):
    splits: tl.tensor  # d > 1
    inverse: tl.tensor  # 1 / d
    inverse_root: tl.tensor  # 1 / sqrt(d)
    density: tl.tensor  # a = p / d
    weight: tl.tensor  # a / sqrt(d)


@triton.jit
def ticks_of(length: tl.tensor) -> tl.tensor:
    """A length in ticks, plus HALF. An unknown one becomes long enough to leave any frame."""
    known = tl.where(tl.abs(length) < FLOW_LIMIT, length, FLOW_LIMIT)
    return tl.floor(known * TICKS + 0.5).to(tl.int32) + HALF


@triton.jit
def follow(
    dx: tl.tensor, dy: tl.tensor, pixel: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The pixel that (dx, dy) leads to, or NOWHERE, and the rests plus HALF, y above x."""
    ticks_x, ticks_y = ticks_of(dx), ticks_of(dy)
    x, y = pixel % width + (ticks_x >> 8), pixel // width + (ticks_y >> 8)
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    to = tl.where(inside, y, 0) * width + x
    return tl.where(inside, to, NOWHERE), (ticks_y & 255) << 8 | ticks_x & 255


@triton.jit
def clamp_density(p: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(tl.where(p == p, p, 1), MIN_DENSITY), MAX_DENSITY)


@triton.jit
def edge_from(source_density: tl.tensor, edges: tl.tensor) -> Edge:
    inverse = tl.div_rn(1.0, edges.to(tl.float32))
    inverse_root = tl.sqrt_rn(inverse)
    a = clamp_density(source_density) * inverse
    return Edge(edges > 1, inverse, inverse_root, a, a * inverse_root)


@triton.jit
def share(edge: Edge, q: tl.tensor, s: tl.tensor, z: tl.tensor) -> tl.tensor:
    """X sqrt(d), which has unit variance. A source's only edge carries q bit for bit."""
    return tl.where(edge.splits, q * edge.inverse_root - s * edge.inverse + z, q)


@triton.jit
def carry(rests: tl.tensor, arrivals: tl.tensor) -> tl.tensor:
    """The new offset in pixels, from the sum of the rests of the edges that landed, if any."""
    mean = (rests // tl.maximum(arrivals, 1)).to(tl.int32)
    return tl.where(arrivals > 0, mean - HALF, 0).to(tl.float32) * (1 / TICKS)
