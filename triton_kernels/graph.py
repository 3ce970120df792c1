"""A step's graph in scratch memory, and the part of a frame that one program works on."""

from typing import NamedTuple

import triton
import triton.language as tl

NOWHERE = tl.constexpr(-1)
COUNT_PLANES, LINK_PLANES = tl.constexpr(2), tl.constexpr(4)

# Each pixel has a row of 64-bit sums. A target that several edges land on merges them in its own
# row. A source that splits keeps S in the row of a hole that pulls from it, which merges nothing.
MOST_WEIGHT, DENSITY, VARIANCE = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
RESTS_X, RESTS_Y, CHANNEL_0 = tl.constexpr(3), tl.constexpr(4), tl.constexpr(5)

# Sums are in fixed point, where order does not matter, and hold about 2^32. Terms are even, so
# that the lowest bit can mark a sum as NaN.
FIXED_ONE = tl.constexpr(2.0**31)
FIXED_LIMIT = tl.constexpr(2.0**30)


class Block(NamedTuple):
    """Some neighbouring pixels of one batch item."""

    item: tl.tensor  # int64, as is the next
    plane: tl.tensor  # pixels in a frame
    pixel: tl.tensor
    live: tl.tensor  # whether the pixel is in the frame


class Graph(NamedTuple):
    """Pointers to one batch item's arrays."""

    arrivals: tl.tensor  # by target: edges that landed; starts at zero
    pulls: tl.tensor  # by source: holes that pull from it; starts at zero
    target: tl.tensor  # by source: where it lands, or NOWHERE
    rests: tl.tensor  # by source: y above x, a byte each
    source: tl.tensor  # by target: one of its sources, or NOWHERE
    keeper: tl.tensor  # by source that is pulled from: the hole whose row has its S
    sums: tl.tensor
    row_length: tl.tensor


@triton.jit
def own_block(pixels: tl.tensor, BLOCK: tl.constexpr) -> Block:
    blocks = (pixels + BLOCK - 1) // BLOCK
    pixel = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    item = tl.program_id(0) // blocks
    return Block(item.to(tl.int64), pixels.to(tl.int64), pixel, pixel < pixels)


@triton.jit
def of_item(tensor: tl.tensor, at: Block, planes: tl.constexpr) -> tl.tensor:
    return tensor + at.item * at.plane * planes


@triton.jit
def own_graph(
    at: Block, counts: tl.tensor, links: tl.tensor, sums: tl.tensor, CHANNELS: tl.constexpr
) -> Graph:
    counts, links = of_item(counts, at, COUNT_PLANES), of_item(links, at, LINK_PLANES)
    return Graph(
        counts,
        counts + at.plane,
        links,
        links + at.plane,
        links + 2 * at.plane,
        links + 3 * at.plane,
        of_item(sums, at, CHANNEL_0 + CHANNELS),
        tl.cast(CHANNEL_0 + CHANNELS, tl.int64),
    )


@triton.jit
def any_of(mask: tl.tensor) -> tl.tensor:
    return tl.max(mask.to(tl.int32), 0) > 0


@triton.jit
def edges_of(graph: Graph, source: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """A source's degree, and 1 where masked."""
    lands = tl.load(graph.target + source, mask, other=0) != NOWHERE
    return tl.load(graph.pulls + source, mask, other=0) + lands.to(tl.int32)


@triton.jit
def row_of(graph: Graph, pixel: tl.tensor) -> tl.tensor:
    return graph.sums + pixel * graph.row_length


@triton.jit
def s_of(graph: Graph, source: tl.tensor, splits: tl.tensor) -> tl.tensor:
    """Where a source's S begins."""
    return row_of(graph, tl.load(graph.keeper + source, splits, other=0)) + CHANNEL_0


@triton.jit
def add_fixed(total: tl.tensor, term: tl.tensor, mask: tl.tensor) -> None:
    fits = tl.abs(term) < FIXED_LIMIT
    fixed = tl.floor(tl.where(fits, term, 0) * (FIXED_ONE / 2) + 0.5).to(tl.int64) << 1
    tl.atomic_add(total, fixed, mask & fits, sem="relaxed")
    tl.atomic_or(total, 1, mask & ~fits, sem="relaxed")


@triton.jit
def load_fixed(total: tl.tensor, mask: tl.tensor) -> tl.tensor:
    fixed = tl.load(total, mask, other=0)
    return tl.where((fixed & 1) == 0, fixed.to(tl.float32) * (1 / FIXED_ONE), float("nan"))


@triton.jit
def most_weight(row: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Weights span 2^83, so a target sums them as fractions of its greatest. 1 where masked."""
    bits = tl.load(row + MOST_WEIGHT, mask, other=0).to(tl.int32)
    return tl.where(mask, bits.to(tl.float32, bitcast=True), 1)
