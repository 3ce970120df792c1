import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import assert_white, correlation, panning, uniform, zoom

import flowwarp
from flowwarp import PRESETS, LatentSpec, warp_flows

WIDE = LatentSpec(64, 8, 4)  # enough channels to measure correlations closely


def repeated(flow, count):
    return flow.expand(count, *flow.shape)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        ("cogvideox", (3, 16, 8, 12)),
        ("cogvideox-1.5", (3, 16, 8, 12)),
        ("wan2.1", (3, 16, 8, 12)),
        ("wan2.2-5b", (3, 48, 4, 6)),
        ("hunyuan", (3, 16, 8, 12)),
        ("ltx", (2, 128, 2, 3)),
        ("animatediff", (9, 4, 8, 12)),
        ("modelscope", (9, 4, 8, 12)),
    ],
)
def test_a_cell_per_latent_frame_moves_each_presets_latents_exactly(model, shape):
    spec = PRESETS[model]
    noise = warp_flows(repeated(uniform(spec.spatial / spec.temporal, 0, 64, 96), 8), model, seed=0)
    assert (noise.shape, noise.dtype) == (shape, torch.float32)
    assert torch.equal(noise[1:, ..., 1:], noise[:-1, ..., :-1])
    assert spec.latent_frames(spec.num_frames) > 1
    assert min(spec.latent_size(spec.size)) >= 16


@pytest.mark.parametrize("options", [{}, {"step_per_frame": True}, {"grid": 16}])
def test_slow_motion_shares_noise_between_cells_by_their_overlap(options):
    noise = warp_flows(repeated(uniform(0.125, 0, 64, 96), 16), WIDE, seed=0, **options)
    assert correlation(noise[-1], noise[0]) == pytest.approx(0.75, abs=0.05)
    assert correlation(noise[-1, ..., 1:], noise[0, ..., :-1]) == pytest.approx(0.25, abs=0.05)
    assert_white(noise[-1])


def overlaps(cells, factor):
    """The covariance of cells after and before a zoom about the centre, along one axis."""
    edges = torch.arange(cells + 1) - cells / 2
    shared = torch.minimum(edges[1:, None], factor * edges[1:]) - torch.maximum(
        edges[:-1, None], factor * edges[:-1]
    )
    return shared.clamp(min=0) / factor**0.5


@pytest.mark.parametrize("rate", [1.01, 0.99])
def test_a_zoom_carries_the_noise_as_continuous_noise_would_go(rate):
    noise = warp_flows(repeated(zoom(rate, 128, 128), 24), WIDE, seed=0)
    ideal = overlaps(16, rate**24) @ noise[0] @ overlaps(16, rate**24).T
    assert correlation(noise[-1], ideal) / correlation(ideal, ideal) > 0.85
    assert_white(noise[-1])


def test_numpy_integers_serve_as_sizes():
    spec = LatentSpec(*np.array([4, 8, 2]))
    assert warp_flows(
        torch.zeros(2, 2, 16, 16), spec, grid=np.int64(4), seed=np.int64(1)
    ).shape == (2, 4, 2, 2)


def test_a_finer_grid_catches_motion_that_a_coarse_one_rounds_away():
    flows = repeated(uniform(0.1, 0, 32, 32), 4)
    coarse, fine = (warp_flows(flows, seed=0, grid=grid) for grid in (8, 32))
    assert torch.equal(coarse[0], coarse[1])
    assert 0.8 < correlation(fine[0], fine[1]) / correlation(fine[0], fine[0]) < 0.99


def test_flows_on_a_smaller_grid_give_the_same_noise():
    full = warp_flows(repeated(uniform(2, -1, 64, 96), 8), seed=0)
    assert torch.equal(
        warp_flows(repeated(uniform(0.5, -0.25, 16, 24), 8), size=(64, 96), seed=0), full
    )


def test_unknown_flow_gives_new_noise_and_given_backward_flows_are_used():
    flows = torch.zeros(4, 2, 64, 96)
    flows[2, :, :, 48:] = math.nan
    noise = warp_flows(flows, WIDE, seed=0)
    assert torch.equal(noise[0, ..., :6], noise[1, ..., :6])
    assert abs(correlation(noise[0, ..., 6:], noise[1, ..., 6:])) < 0.06
    pulled = warp_flows(flows, WIDE, backward_flows=torch.zeros_like(flows), seed=0)
    assert torch.equal(pulled[0], pulled[1])


def test_given_backward_flows_are_followed_from_the_last_frame_to_the_first():
    backward = torch.zeros(4, 2, 16, 64)
    backward[3, 0], backward[0, 0, :, 32:] = 8, 16
    noise = warp_flows(backward * math.nan, backward_flows=backward, seed=0)
    assert torch.equal(noise[1, ..., :5], noise[0, ..., [1, 2, 3, 6, 7]])


def test_a_dragged_shape_keeps_its_noise_and_uncovers_new_noise():
    flows = torch.zeros(1, 2, 128, 256)
    flows[0, 0, 24:88, 40:104] = 96
    flows[0, :, 24:88, 136:200] = math.nan  # what it comes to cover
    first, last = warp_flows(flows, LatentSpec(64, 8, 1), seed=0)
    assert torch.equal(last[:, 3:11, 17:25], first[:, 3:11, 5:13])
    assert abs(correlation(last[:, 3:11, 5:13], first[:, 3:11, 5:13])) < 0.06
    assert torch.equal(last[..., :5], first[..., :5])


@pytest.mark.parametrize("budget", [1, 2 * 3 * 48 * 64])
def test_the_result_does_not_depend_on_how_steps_are_chunked(monkeypatch, budget):
    flows, frames = torch.randn(2, 20, 2, 48, 64), panning(21, 48, 64, 1)
    flows[1, 5, :, :9] = math.nan
    clips = torch.stack([frames, frames.flip(0)])
    expected = warp_flows(flows, seed=0), flowwarp.warp_video(clips, seed=0)
    monkeypatch.setattr("flowwarp.motion.base.CPU_CHUNK", budget)
    result = warp_flows(flows, seed=0), flowwarp.warp_video(clips, seed=0)
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


@given(st.integers(0, 6))
def test_blend_averages_the_originals_groups_of_frames(groups):
    flows = torch.randn(4 * groups, 2, 16, 16)
    frames = warp_flows(flows, LatentSpec(16, 8, 1), seed=0)
    edges = [i * len(frames) // (groups + 1) for i in range(groups + 2)]
    blend = torch.stack([frames[a:b].mean(0) for a, b in itertools.pairwise(edges)])
    torch.testing.assert_close(warp_flows(flows, seed=0, reduction="blend"), blend)
    torch.testing.assert_close(warp_flows(flows, seed=0, step_per_frame=True), frames[::4])
    normed = warp_flows(flows, seed=0, reduction="blend_norm")
    torch.testing.assert_close(normed * blend.std(2, keepdim=True), blend, rtol=1e-3, atol=1e-4)


def test_degradation_is_independent_in_each_frame_and_repeats_with_the_seed():
    flows = torch.zeros(8, 2, 96, 96)
    pure, degraded = (warp_flows(flows, WIDE, seed=5, degradation=gamma) for gamma in (0, 0.5))
    assert correlation(pure, degraded) == pytest.approx(0.707, abs=0.04)
    assert correlation(degraded[0], degraded[1]) == pytest.approx(0.5, abs=0.04)
    assert_white(degraded[1])
    assert torch.equal(degraded, warp_flows(flows, WIDE, seed=5, degradation=0.5))


def test_a_batch_has_noise_of_its_own_for_each_clip():
    flows = torch.randn(4, 2, 64, 64)
    batch = warp_flows(repeated(flows, 2), WIDE, seed=0, degradation=0.3)
    assert torch.equal(batch[0], warp_flows(flows, WIDE, seed=0, degradation=0.3))
    assert abs(correlation(batch[0], batch[1])) < 0.06


def test_every_form_of_flows_and_every_thread_count_gives_the_same_bits():
    flows = torch.randn(8, 2, 200, 264).half()
    results = []
    for threads, form in enumerate([flows, flows.double().numpy(), list(flows)], 1):
        torch.set_num_threads(threads)
        results.append(warp_flows(form, seed=0))
    assert all(torch.equal(results[0], result) for result in results)


def test_whole_clips_agree_between_backends(kernel):
    flows = repeated(zoom(1.03, 32, 48), 8)
    with flowwarp.backend("reference"):
        expected = warp_flows(flows, seed=0, degradation=0.2)
    with flowwarp.backend(kernel.name):
        result = warp_flows(flows, seed=0, degradation=0.2, device=kernel.device).cpu()
    # Composing on a GPU may round a few pixels the other way.
    assert (result - expected).abs().median() < 1e-5


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((6, 2, 16, 16), {}, "4k flows, got 6; the nearest valid counts are 4 and 8"),
        (
            (4, 2, 20, 32),
            {},
            "multiples of 8, got 20x32; the nearest valid sizes are 16x32 and 24x32",
        ),
        ((0, 4, 2, 16, 16), {}, r"got \[0, 4, 2, 16, 16\]"),
        ((2, 4, 2, 16, 16), {"degradation": torch.zeros(3)}, "one number"),
        ((4, 16, 16, 2), {}, "channels-last"),
        ((4, 2, 16, 16), {"backward_flows": torch.zeros(3, 2, 16, 16)}, "the shape of flows"),
        ((4, 2, 16, 16), {"model": "sora"}, "unknown model 'sora'.*cogvideox"),
        ((4, 2, 16, 16), {"reduction": "mean"}, "'blend' or 'blend_norm'"),
        ((4, 2, 8, 16), {"reduction": "blend_norm"}, "at least 2 cells high"),
        ((4, 2, 16, 16), {"grid": 0}, "grid must be"),
        ((4, 2, 16, 16), {"size": (80000, 80000)}, "134,217,728 pixels"),
        ((4, 2, 16, 16), {"degradation": 2}, "from 0 to 1"),
    ],
)
def test_bad_input_is_explained(shape, options, message):
    with pytest.raises(ValueError, match=message):
        warp_flows(torch.zeros(shape), **options)
