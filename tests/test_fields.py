"""Composing, inverting and resizing flows, against closed forms."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scenes import uniform, zoom

from flowwarp.motion.fields import Flow, bilinear, compose, compose_motion, resize_flow

SIZES = st.tuples(st.integers(1, 40), st.integers(1, 40))


def assert_close_inside(flow, expected, atol):
    torch.testing.assert_close(
        flow[0, :, 12:-12, 12:-12], expected[:, 12:-12, 12:-12], rtol=0, atol=atol
    )


def test_composed_zooms_multiply_and_their_inverse_divides():
    motion = compose_motion([zoom(1.04, 60, 90)[None]] * 4, None, (60, 90))
    assert_close_inside(motion.forward, zoom(1.04**4, 60, 90), 1e-4)
    assert_close_inside(motion.backward, zoom(1.04**-4, 60, 90), 1e-3)


def test_flows_compose_in_order_and_backward_ones_in_reverse():
    shift, grow, shrink = uniform(5, 0, 60, 90), zoom(1.1, 60, 90), zoom(1 / 1.1, 60, 90)
    motion = compose_motion([shift[None], grow[None]], [-shift[None], shrink[None]], (60, 90))
    assert_close_inside(motion.forward, grow + 1.1 * shift, 1e-4)
    assert_close_inside(motion.backward, shrink - shift, 1e-4)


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
