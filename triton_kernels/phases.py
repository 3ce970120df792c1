"""One step as five kernels, each a function of one pixel that may run in any order.

A target with one edge gathers it. Every other sum is made of integer atomics, so no list is kept,
no loop depends on a degree, and the result does not depend on the order.
"""

import triton
import triton.language as tl

from .draws import GROUP, LANDED_EDGE, NEW_PIXEL, PULLED_EDGE, Stream, normals
from .graph import (
    CHANNEL_0,
    DENSITY,
    MOST_WEIGHT,
    NOWHERE,
    RESTS_X,
    RESTS_Y,
    VARIANCE,
    Block,
    Graph,
    add_fixed,
    any_of,
    edges_of,
    load_fixed,
    most_weight,
    of_item,
    own_block,
    own_graph,
    row_of,
    s_of,
)
from .rules import Edge, carry, clamp_density, edge_from, follow, share

# Triton would otherwise compile anew when one of these is 1, or a multiple of 16.
on_flows = triton.jit(do_not_specialize=["height", "width"])
on_noise = triton.jit(do_not_specialize=["pixels", "seed", "step", "kind"])


@triton.jit
def load_flow(flow: tl.tensor, at: Block, mask: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    dx = of_item(flow, at, 2) + at.pixel
    return tl.load(dx, mask, other=0), tl.load(dx + at.plane, mask, other=0)


@triton.jit
def edge_of(
    graph: Graph, at: Block, density: tl.tensor, source: tl.tensor, mask: tl.tensor
) -> Edge:
    p = tl.load(of_item(density, at, 1) + source, mask, other=1)
    return edge_from(p, edges_of(graph, source, mask))


@triton.jit
def merge_joined(graph: Graph, at: Block) -> tuple[tl.tensor, tl.tensor]:
    """Whether each source lands in company, and its target's row."""
    target = tl.load(graph.target + at.pixel, at.live, other=NOWHERE)
    return tl.load(graph.arrivals + target, target != NOWHERE, other=0) > 1, row_of(graph, target)


@on_flows
def land(
    counts: tl.tensor,
    links: tl.tensor,
    sums: tl.tensor,
    flow: tl.tensor,
    offset: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`offset` may be None."""
    at = own_block(height * width, BLOCK)
    graph = own_graph(at, counts, links, sums, CHANNELS)
    dx, dy = load_flow(flow, at, at.live)
    if offset is not None:
        offset_x, offset_y = load_flow(offset, at, at.live)
        dx, dy = dx + offset_x, dy + offset_y
    target, rests = follow(dx, dy, at.pixel, height, width)
    tl.store(graph.target + at.pixel, target, at.live)
    tl.store(graph.rests + at.pixel, rests, at.live)
    lands = at.live & (target != NOWHERE)
    tl.atomic_add(graph.arrivals + target, 1, lands, sem="relaxed")
    tl.store(graph.source + target, at.pixel, lands)  # of several, it does not matter which wins


@on_flows
def pull(
    counts: tl.tensor,
    links: tl.tensor,
    sums: tl.tensor,
    flow: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    SIGN: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Holes pull along SIGN * flow. It also clears the rows that will be used."""
    at = own_block(height * width, BLOCK)
    graph = own_graph(at, counts, links, sums, CHANNELS)
    arrivals = tl.load(graph.arrivals + at.pixel, at.live, other=1)
    if any_of(arrivals != 1):
        hole = arrivals == 0
        dx, dy = load_flow(flow, at, hole)
        source, _ = follow(SIGN * dx, SIGN * dy, at.pixel, height, width)
        tl.store(graph.source + at.pixel, source, hole)
        pulls = hole & (source != NOWHERE)
        keeps = pulls & (tl.atomic_add(graph.pulls + source, 1, pulls, sem="relaxed") == 0)
        tl.store(graph.keeper + source, at.pixel, keeps)
        row = row_of(graph, at.pixel)
        for field in range(CHANNEL_0 + CHANNELS):
            tl.store(row + field, 0, keeps | (arrivals > 1))


@triton.jit
def add_z(
    graph: Graph,
    at: Block,
    stream: Stream,
    kind: tl.constexpr,
    source: tl.tensor,
    splits: tl.tensor,
    CHANNELS: tl.constexpr,
) -> None:
    """Adds to each source's S the Z that (kind, this block's pixel) counts."""
    if any_of(splits):
        s = s_of(graph, source, splits)
        for first in range(0, CHANNELS, GROUP):
            z = normals(stream, kind, first // GROUP, at.pixel, True)
            for c in tl.static_range(min(GROUP, CHANNELS)):
                add_fixed(s + first + c, z[c], splits & (first + c < CHANNELS))


@on_noise
def split(
    counts: tl.tensor,
    links: tl.tensor,
    sums: tl.tensor,
    density: tl.tensor,
    pixels: tl.int32,
    seed: tl.int64,
    step: tl.int64,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Finds S for every source that splits, and the greatest weight in every merge."""
    at = own_block(pixels, BLOCK)
    graph, stream = own_graph(at, counts, links, sums, CHANNELS), Stream(seed, step, at.item)
    lands = tl.load(graph.target + at.pixel, at.live, other=NOWHERE) != NOWHERE
    add_z(graph, at, stream, LANDED_EDGE, at.pixel, edges_of(graph, at.pixel, lands) > 1, CHANNELS)

    hole = tl.load(graph.arrivals + at.pixel, at.live, other=1) == 0
    source = tl.load(graph.source + at.pixel, hole, other=NOWHERE)
    splits = edges_of(graph, source, source != NOWHERE) > 1
    add_z(graph, at, stream, PULLED_EDGE, source, splits, CHANNELS)

    joins, row = merge_joined(graph, at)
    weight = edge_of(graph, at, density, at.pixel, joins).weight
    bits = weight.to(tl.int32, bitcast=True).to(tl.int64)  # positive floats order as their bits do
    tl.atomic_max(row + MOST_WEIGHT, bits, joins, sem="relaxed")


@on_noise
def join(
    counts: tl.tensor,
    links: tl.tensor,
    sums: tl.tensor,
    noise: tl.tensor,
    density: tl.tensor,
    pixels: tl.int32,
    seed: tl.int64,
    step: tl.int64,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Adds each edge that lands in company to its target's sums."""
    at = own_block(pixels, BLOCK)
    graph, stream = own_graph(at, counts, links, sums, CHANNELS), Stream(seed, step, at.item)
    joins, row = merge_joined(graph, at)
    if any_of(joins):
        edge, most = edge_of(graph, at, density, at.pixel, joins), most_weight(row, joins)
        weight = tl.div_rn(edge.weight, most)
        add_fixed(row + DENSITY, tl.div_rn(edge.density, most), joins)
        add_fixed(row + VARIANCE, weight * weight, joins)
        rests = tl.load(graph.rests + at.pixel, joins, other=0).to(tl.int64)
        tl.atomic_add(row + RESTS_X, rests & 255, joins, sem="relaxed")
        tl.atomic_add(row + RESTS_Y, rests >> 8, joins, sem="relaxed")

        sources = of_item(noise, at, CHANNELS) + at.pixel
        s, draws = s_of(graph, at.pixel, edge.splits), any_of(edge.splits)
        for first in range(0, CHANNELS, GROUP):
            z = normals(stream, LANDED_EDGE, first // GROUP, at.pixel, draws)
            for c in tl.static_range(min(GROUP, CHANNELS)):
                channel, exists = first + c, first + c < CHANNELS
                q = tl.load(sources + channel * at.plane, joins & exists, other=0)
                sent = share(edge, q, load_fixed(s + channel, edge.splits & exists), z[c])
                add_fixed(row + CHANNEL_0 + channel, weight * sent, joins & exists)


@on_noise
def merge(
    counts: tl.tensor,
    links: tl.tensor,
    sums: tl.tensor,
    noise: tl.tensor,
    density: tl.tensor,
    next_noise: tl.tensor,
    next_density: tl.tensor,
    next_offset: tl.tensor,
    pixels: tl.int32,
    seed: tl.int64,
    step: tl.int64,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Writes each target: from its one edge, from its sums, or anew."""
    at = own_block(pixels, BLOCK)
    graph, stream = own_graph(at, counts, links, sums, CHANNELS), Stream(seed, step, at.item)
    arrivals = tl.load(graph.arrivals + at.pixel, at.live, other=0)
    source = tl.load(graph.source + at.pixel, at.live, other=NOWHERE)
    merged, new = arrivals > 1, at.live & (source == NOWHERE)
    lone = ~merged & (source != NOWHERE)
    edge, row = edge_of(graph, at, density, source, lone), row_of(graph, at.pixel)

    # For a new pixel, edge_of() gave density 1.
    total = load_fixed(row + DENSITY, merged) * most_weight(row, merged)
    p = clamp_density(tl.where(merged, total, edge.density))
    tl.store(of_item(next_density, at, 1) + at.pixel, p, at.live)
    rests = tl.load(graph.rests + source, arrivals == 1, other=0)
    rests_x = tl.load(row + RESTS_X, merged, other=0) + (rests & 255)
    rests_y = tl.load(row + RESTS_Y, merged, other=0) + (rests >> 8)
    offsets = of_item(next_offset, at, 2) + at.pixel
    tl.store(offsets, carry(rests_x, arrivals), at.live)
    tl.store(offsets + at.plane, carry(rests_y, arrivals), at.live)

    scale = tl.div_rn(1.0, tl.sqrt_rn(tl.where(merged, load_fixed(row + VARIANCE, merged), 1)))
    kind = tl.where(arrivals > 0, LANDED_EDGE, tl.where(new, NEW_PIXEL, PULLED_EDGE))
    counted = tl.where(arrivals > 0, source, at.pixel)
    sources = of_item(noise, at, CHANNELS) + source
    targets = of_item(next_noise, at, CHANNELS) + at.pixel
    # A target needs its own sums or its source's S, never both.
    keeper = tl.load(graph.keeper + source, edge.splits, other=0)
    totals = row_of(graph, tl.where(merged, at.pixel, keeper)) + CHANNEL_0
    draws = any_of(edge.splits | new)
    for first in range(0, CHANNELS, GROUP):
        z = normals(stream, kind, first // GROUP, counted, draws)
        for c in tl.static_range(min(GROUP, CHANNELS)):
            channel, exists = first + c, first + c < CHANNELS
            q = tl.load(sources + channel * at.plane, lone & exists, other=0)
            summed = load_fixed(totals + channel, (merged | edge.splits) & exists)
            q = tl.where(lone, share(edge, q, summed, z[c]), tl.where(new, z[c], summed * scale))
            tl.store(targets + channel * at.plane, q, at.live & exists)


@on_noise
def fill(
    out: tl.tensor,
    pixels: tl.int32,
    seed: tl.int64,
    step: tl.int64,
    kind: tl.int32,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at = own_block(pixels, BLOCK)
    targets = of_item(out, at, CHANNELS) + at.pixel
    for first in range(0, CHANNELS, GROUP):
        z = normals(Stream(seed, step, at.item), kind, first // GROUP, at.pixel, True)
        for c in tl.static_range(min(GROUP, CHANNELS)):
            tl.store(targets + (first + c) * at.plane, z[c], at.live & (first + c < CHANNELS))
