"""The reference against a literal loop over pixels, and the random stream against known values."""

import math
from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import FLOWS

from flowwarp.kernels.philox import Draw, box_muller, normals, philox


def rounded(value):
    """(shift, rest) of a float32, or None if it is unknown."""
    if not abs(value) < 2**22:
        return None
    ticks = math.floor(value * np.float32(256) + np.float32(0.5))
    shift = math.floor((ticks + 128) / 256)
    return shift, ticks - 256 * shift


def literal_step(q, p, flow, seed, step, backward, offset):
    channels, height, width = q.shape
    frame = [(y, x) for y in range(height) for x in range(width)]

    def draw(kind, v):
        return normals(seed, step, 0, kind, channels, torch.tensor([v[0] * width + v[1]]))[:, 0]

    def follow(field, v):
        x, y = (rounded(field[axis][v]) for axis in (0, 1))
        if x and y and 0 <= v[0] + y[0] < height and 0 <= v[1] + x[0] < width:
            return (v[0] + y[0], v[1] + x[0]), (x[1], y[1])
        return None, None

    sent, rests = defaultdict(list), defaultdict(list)
    for v in frame:
        target, rest = follow((flow + offset).numpy(), v)
        if target:
            sent[v].append((target, draw(Draw.LANDED_EDGE, v)))
            rests[target].append(rest)
    for v in frame:
        source, _ = follow((-flow if backward is None else backward).numpy(), v)
        if v not in rests and source:
            sent[source].append((v, draw(Draw.PULLED_EDGE, v)))

    received = defaultdict(list)
    for (y, x), edges in sent.items():
        d, s = len(edges), sum(z for _, z in edges)
        density = 1 if math.isnan(p[y, x]) else min(max(float(p[y, x]), 2**-20), 2**20)
        for target, z in edges:
            received[target].append((density / d, d, q[:, y, x] / d + (z - s / d) / math.sqrt(d)))

    q_next, p_next, offset_next = torch.empty_like(q), torch.ones_like(p), torch.zeros_like(flow)
    for y, x in frame:
        if edges := received[y, x]:
            scale = math.sqrt(sum(a * a / d for a, d, _ in edges))
            q_next[:, y, x] = sum(a * share for a, _, share in edges) / scale
            p_next[y, x] = min(max(sum(a for a, _, _ in edges), 2**-20), 2**20)
        else:
            q_next[:, y, x] = draw(Draw.NEW_PIXEL, (y, x))
        for axis, parts in enumerate(zip(*rests[y, x], strict=True)):
            offset_next[axis, y, x] = sum(parts) // len(parts) / 256
    return q_next, p_next, offset_next


@pytest.mark.parametrize("name", FLOWS)
@pytest.mark.parametrize("shape", [(5, 6, 7), (1, 1, 1), (2, 1, 9)])
def test_reference_equals_the_literal_loop(reference, name, shape):
    noise, density = torch.randn(shape), (3 * torch.randn(shape[1:])).exp()
    density.view(-1)[::5] = math.nan
    density.view(-1)[1::7] = 1e-30
    flow, backward = FLOWS[name](*shape[1:])
    arguments = noise, density, flow, 2**62 + 5, 3, backward, torch.rand(flow.shape) - 0.5
    torch.testing.assert_close(
        reference(*arguments), literal_step(*arguments), rtol=1e-6, atol=1e-6
    )


def philox_by_integers(seed, counter):
    keys = [seed % 2**32, seed // 2**32]
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * counter[0], 2**32)
        high1, low1 = divmod(0xCD9E8D57 * counter[2], 2**32)
        counter = [high1 ^ counter[1] ^ keys[0], low1, high0 ^ counter[3] ^ keys[1], low0]
        keys = [(keys[0] + 0x9E3779B9) % 2**32, (keys[1] + 0xBB67AE85) % 2**32]
    return counter


def test_philox_gives_the_published_first_words():
    words = philox(0, *torch.zeros(4, dtype=torch.long))
    assert [int(word) for word in words] == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@given(st.integers(0, 2**63 - 1), st.lists(st.integers(0, 2**32 - 1), min_size=4, max_size=4))
def test_philox_survives_int64_overflow(seed, counter):
    assert [int(w) for w in philox(seed, *torch.tensor(counter))] == philox_by_integers(
        seed, counter
    )


def test_extreme_words_give_finite_normals():
    cosine, sine = box_muller(torch.tensor([0, 2**32 - 1]), torch.tensor([0, 2**31]))
    assert cosine.tolist() == pytest.approx([math.sqrt(62 * math.log(2)), 0])
    assert sine.tolist() == pytest.approx([0, 0])
