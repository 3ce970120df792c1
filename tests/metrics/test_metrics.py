"""The metrics against known answers, and the baselines against the metrics."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import correlation, uniform, zoom
from scipy import stats

import flowwarp
from flowwarp.metrics import BASELINES, ks_test, morans_i, motion_score


def after_a_zoom(make):
    warper = make(4, 96, 128, seed=0)
    for _ in range(12):
        noise = warper.step(zoom(1.03, 96, 128))
    return noise


@pytest.mark.parametrize("name", ["flowwarp", "fixed", "independent", "pyoco", "control-a-video"])
def test_white_noises_pass_both_tests(name):
    noise = after_a_zoom(BASELINES.get(name, flowwarp.NoiseWarper))
    assert morans_i(noise).p_value > 1e-3
    assert ks_test(noise).p_value > 1e-3


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "nearest"])
def test_interpolated_noises_fail(name):
    noise = after_a_zoom(BASELINES[name])
    index, p_value = morans_i(noise)
    assert index > 0.15
    assert p_value < 1e-12
    if name != "nearest":  # which only repeats values that are still normal
        assert ks_test(noise).p_value < 1e-12


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "nearest"])
def test_interpolated_noises_follow_the_flow(name):
    baseline = BASELINES[name](8, 32, 64, seed=0)
    first, second = baseline.noise, baseline.step(uniform(16, 0, 32, 64))
    torch.testing.assert_close(second[..., 16:], first[..., :-16])
    assert abs(correlation(second[..., :16], first[..., :1])) < 0.06


@pytest.mark.parametrize(
    ("name", "still", "moving"),
    [("fixed", 1, 1), ("independent", 0, 0), ("pyoco", 0.894, 0.894), ("control-a-video", 1, 0)],
)
def test_the_other_noises_stay_in_place(name, still, moving):
    baseline, flow = BASELINES[name](8, 64, 64, seed=0), uniform(1, 0, 64, 64)
    flow[:, :32] = 0
    first, second = baseline.noise, baseline.step(flow)
    assert correlation(first[:, :32], second[:, :32]) == pytest.approx(still, abs=0.04)
    assert correlation(first[:, 32:], second[:, 32:]) == pytest.approx(moving, abs=0.04)


@given(st.integers(1, 3), st.integers(1, 6), st.integers(3, 6))
def test_morans_i_is_its_definition_with_a_matrix_of_neighbours(planes, height, width):
    noise = torch.randn(planes, height, width).double() + 3
    places = torch.cartesian_prod(
        2 * torch.arange(planes), torch.arange(height), torch.arange(width)
    )
    weights = ((places[:, None] - places).abs().sum(-1) == 1).double()
    z = (noise - noise.mean()).flatten()
    assert morans_i(noise).statistic == pytest.approx(
        len(z) / weights.sum() * (z @ weights @ z) / (z @ z)
    )


@pytest.mark.parametrize("test", [morans_i, ks_test])
def test_p_values_are_uniform_for_white_noise(test):
    p_values = [test(noise).p_value for noise in torch.randn(1500, 2, 5, 7)]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("cells", "weights", "score"),
    [
        (1, (0, 1, 0), 1),
        (1, (0, 0, 1), 0),
        (1, (1, 0, 0), -1),
        (1, (0, 0.6, 0.8), 0.84),
        (0.25, (0.75, 0.25, 0.61), 1),
    ],
)
def test_the_motion_score_of_known_mixtures(cells, weights, score):
    first = torch.randn(600, 10, 12)
    parts = first, first.roll(1, -1), torch.randn_like(first)
    last = sum(weight * part for weight, part in zip(weights, parts, strict=True))
    flows = uniform(cells, 0, 40, 48).expand(4, -1, -1, -1)
    assert motion_score(first, last, flows) == pytest.approx(score, abs=0.03)


@pytest.mark.parametrize("rate", [1.01, 0.99])
def test_warped_noise_scores_well_on_its_own_motion_only(rate):
    flows = zoom(rate, 96, 128).expand(24, -1, -1, -1)
    noise = flowwarp.warp_flows(flows, flowwarp.LatentSpec(256, 8, 4), seed=0)
    assert motion_score(noise[0], noise[-1], flows) > 0.93
    assert motion_score(noise[0], noise[-1], -flows) < 0


def test_arrays_serve_and_the_default_device_does_not_matter():
    first, last, flows = *torch.randn(2, 4, 8, 8), torch.randn(1, 2, 8, 8) * 0.1
    expected = morans_i(last), ks_test(last), motion_score(first, last, flows)
    first, last, flows = first.numpy(), last.numpy(), flows.numpy()
    with torch.device("meta"):
        assert (morans_i(last), ks_test(last), motion_score(first, last, flows)) == expected
    assert BASELINES["bilinear"](1, 8, 8).step(flows[0]).shape == (1, 8, 8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: morans_i(torch.ones(9)), "several pixels"),
        (lambda: morans_i(torch.ones(4, 4)), "constant"),
        (lambda: ks_test(torch.full((4, 4), math.nan)), "NaN"),
        (lambda: motion_score(*torch.ones(2, 1, 4, 4), torch.ones(1, 2, 8, 8)), "at least 2"),
        (lambda: motion_score(*torch.ones(2, 3, 4, 4), torch.ones(9, 2, 8, 8)), "stays in view"),
        (lambda: BASELINES["fixed"](1, 4, 4).step(torch.ones(4, 4, 2)), r"\[2, 4, 4\]"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
