"""Composing, inverting and resizing flows, against closed forms."""

import cmath
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from samples import FLOWS, pixels, uniform, zoom

from flowwarp.flow.fields import Flow, bilinear, compose, resize_flow
from flowwarp.flow.inverse import invert, with_inverse

SIZES = st.tuples(st.integers(1, 40), st.integers(1, 40))


def assert_close_inside(flow, expected, atol):
    torch.testing.assert_close(
        flow[0, :, 12:-12, 12:-12], expected[:, 12:-12, 12:-12], rtol=0, atol=atol
    )


def test_composed_zooms_multiply_and_their_inverse_divides():
    size = 120, 180
    motion = with_inverse(compose([Flow(zoom(1.04, *size)[None])] * 4), size).resized(size)
    assert_close_inside(motion.forward, zoom(1.04**4, 120, 180), 1e-4)
    middle = ..., slice(24, -24), slice(24, -24)  # composing holds the border's flow beyond it
    assert_close_inside(motion.backward[middle], zoom(1.04**-4, 120, 180)[middle], 1e-3)


def test_flows_compose_in_order():
    shift, grow = uniform(5, 0, 60, 90), zoom(1.1, 60, 90)
    assert_close_inside(compose([Flow(shift[None]), Flow(grow[None])]), grow + 1.1 * shift, 1e-4)


@given(st.floats(0.6, 2.5), st.floats(-math.pi, math.pi), st.floats(-9, 9))
def test_inverting_is_exact_for_any_turn_and_zoom(factor, angle, shift):
    def similarity(turn, before, after):
        points = torch.complex(*zoom(2, 48, 64))  # measured from the centre
        return torch.view_as_real((points + before) * turn + after - points).movedim(-1, 0)

    turn = cmath.rect(factor, angle)
    expected, backward = (
        similarity(1 / turn, -shift, 0),
        invert(Flow(similarity(turn, 0, shift)[None])),
    )
    x, y = pixels(48, 64) + expected
    was_in_view = (x > 2) & (x < 61) & (y > 2) & (y < 45)
    torch.testing.assert_close(
        backward[0, :, was_in_view], expected[:, was_in_view], rtol=0, atol=1e-3
    )


def test_the_inverse_is_unknown_where_a_shape_uncovers_the_picture():
    flow, expected = torch.zeros(2, 2, 32, 48)
    flow[0, 8:20, 4:16] = 24
    expected[0, 8:20, 28:40] = -24  # the faster is in front
    expected[:, 8:20, 4:16] = math.nan
    torch.testing.assert_close(invert(Flow(flow[None]))[0], expected, equal_nan=True)


@given(SIZES, st.sampled_from(list(FLOWS)))
def test_any_flow_has_an_inverse_of_its_own_whatever_shares_its_batch(size, name):
    flows = torch.stack([FLOWS[name](*size)[0], FLOWS["unknown"](*size)[0]])
    together, alone = invert(Flow(flows))[:1], invert(Flow(flows[:1]))
    assert not together.isinf().any()
    torch.testing.assert_close(together, alone, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("unknown", [math.nan, math.inf, 1e10])
def test_a_point_is_unknown_only_where_its_nearest_sample_is(unknown):
    second = uniform(2, 1, 5, 9)[None]
    second[0, 1, 2, 4] = unknown
    total = compose(
        [Flow(uniform(1.3, 0, 5, 9)[None]), Flow(second), Flow(torch.zeros(1, 2, 5, 9))]
    )
    expected = uniform(3.3, 1, 5, 9)
    expected[:, 2, 3] = math.nan
    torch.testing.assert_close(total[0], expected, equal_nan=True)


@pytest.mark.parametrize("unknown", [math.nan, -1e30])
def test_resizing_scales_each_axis_and_does_not_spread_the_unknown(unknown):
    flow = uniform(1, -2, 4, 6)[None]
    flow[0, 0, 1, 2] = unknown
    expected = uniform(4, -4, 8, 24)
    expected[:, 2:4, 8:12] = math.nan
    torch.testing.assert_close(resize_flow(flow, (8, 24))[0], expected, equal_nan=True)


@given(SIZES, SIZES)
def test_bilinear_equals_torchs(before, after):
    planes = torch.randn(2, 3, *before)
    expected = F.interpolate(planes, after, mode="bilinear")
    torch.testing.assert_close(bilinear(planes, after), expected, rtol=0, atol=1e-4)
