"""Each rule of docs/algorithm.md, on every backend."""

import itertools
import math

import pytest
import torch
from samples import FLOWS, assert_white, correlation, departures_from_white, to_centre, uniform

from flowwarp.kernels.philox import Draw, normals

NAN = math.nan


def row(*dx):
    """The flow of a frame one pixel high."""
    return torch.tensor([[dx], [[0] * len(dx)]], dtype=torch.float32)


def drawn(kind, pixel, channels):
    """What the `step` fixture's default seed and step draw."""
    return normals(1, 0, 0, kind, channels, torch.tensor([pixel]))[:, 0].float()


def assert_same_bits(a, b):
    assert torch.equal(a.view(torch.int32), b.view(torch.int32))


@pytest.mark.parametrize("channels", [1, 5])
def test_zero_flow_returns_the_input_bit_for_bit(step, channels):
    noise, density = torch.randn(channels, 37, 71), torch.rand(37, 71) + 0.01
    noise[0, 0, :4] = torch.tensor([-0.0, 1e-42, 3e38, math.inf])
    result = step(noise, density, torch.zeros(2, 37, 71))
    assert_same_bits(result[0], noise)
    assert_same_bits(result[1], density)
    assert not result[2].any()


@pytest.mark.parametrize("channels", [1, 5])
def test_whole_pixel_shift_moves_the_input_bit_for_bit(step, channels):
    noise, density = torch.randn(channels, 67, 71), torch.rand(67, 71) + 0.01
    moved, moved_density, _ = step(noise, density, uniform(3, -2, 67, 71))
    assert_same_bits(moved[:, :-2, 3:], noise[:, 2:, :-3])
    assert_same_bits(moved_density[:-2, 3:], density[2:, :-3])
    assert (moved_density[-2:] == 1).all()
    torch.testing.assert_close(moved[:, 1, 2], drawn(Draw.NEW_PIXEL, 73, channels))


@pytest.mark.parametrize(
    ("ticks", "shift", "rest"),
    [
        (127, 0, 127),
        (127.49, 0, 127),
        (127.5, 1, -128),
        (128, 1, -128),
        (-128, 0, -128),
        (-128.5, 0, -128),
        (-128.51, -1, 127),
        (-0.5, 0, 0),
        (-0.51, 0, -1),
        (600, 2, 88),
    ],
)
@pytest.mark.parametrize("axis", [0, 1])
def test_landing_rounds_to_ticks_and_then_to_pixels(step, ticks, shift, rest, axis):
    noise, flow = torch.randn(1, 7, 7), torch.full((2, 7, 7), NAN)
    flow[:, 3, 3] = 0
    flow[axis, 3, 3] = ticks / 256
    moved, _, offset = step(noise, torch.ones(7, 7), flow, backward_flow=flow * NAN)
    y, x = 3 + shift * axis, 3 + shift * (1 - axis)
    assert moved[0, y, x] == noise[0, 3, 3]
    assert offset[axis, y, x] == rest / 256
    assert offset.abs().sum() == abs(rest) / 256


def test_carry_adds_up_slow_motion_that_is_otherwise_lost(step):
    start, flow = torch.randn(1, 3, 20), uniform(0.25, 0, 3, 20)
    state = start, torch.ones(3, 20), None
    for index in range(12):
        state = step(state[0], state[1], flow, step=index, offset=state[2])
    assert torch.equal(state[0][..., 6:], start[..., 3:-3])  # the left edge splits
    assert torch.equal(step(start, torch.ones(3, 20), flow)[0], start)


def test_carry_is_the_floored_mean_over_landed_edges(step):
    flow = row(1 + 5 / 256, -2 / 256, -1 - 4 / 256, 7 / 256, NAN)
    offset = step(
        torch.randn(1, 1, 5), torch.ones(1, 5), flow, backward_flow=row(3.2, 0, NAN, 0, 9)
    )[2]
    assert (offset[0, 0] * 256).tolist() == [0, -1, 0, 7, 0]


@pytest.mark.parametrize(
    "unknown", [NAN, math.inf, -math.inf, 1e30, 2.0**22, 2.0**24, -(2.0**32), 3, -1]
)
@pytest.mark.parametrize("axis", [0, 1])
def test_a_pixel_with_no_edge_is_new_with_density_one(step, unknown, axis):
    flow = row(0, 0, 0)
    flow[axis, 0, 0] = unknown
    noise, density, offset = step(
        torch.randn(5, 1, 3), torch.full((1, 3), 7.0), flow, backward_flow=flow
    )
    torch.testing.assert_close(noise[:, 0, 0], drawn(Draw.NEW_PIXEL, 0, 5))
    assert density.tolist() == [[1, 7, 7]]
    assert not offset.any()


@pytest.mark.parametrize("channels", [1, 5])
def test_only_holes_pull_and_without_the_offset(step, channels):
    noise = torch.randn(channels, 1, 4)
    flow, offset = row(NAN, 0, NAN, NAN), row(0.4, 0, 0.4, 0.4)
    moved, density, _ = step(
        noise,
        torch.tensor([[3.0, 4, 5, 6]]),
        flow,
        backward_flow=row(2.4, 2, NAN, -3),
        offset=offset,
    )
    assert_same_bits(moved[..., [0, 1, 3]], noise[..., [2, 1, 0]])
    assert density.tolist() == [[5, 4, 1, 3]]


def test_the_default_backward_flow_is_minus_the_flow(step):
    arguments = torch.randn(2, 9, 11), torch.ones(9, 11), torch.randn(2, 9, 11)
    torch.testing.assert_close(
        step(*arguments), step(*arguments, backward_flow=-arguments[2]), rtol=0, atol=0
    )


@pytest.mark.parametrize("channels", [1, 6])
def test_split_follows_the_formula(step, channels):
    noise = torch.randn(channels, 1, 3)
    split, density, _ = step(
        noise, torch.full((1, 3), 6.0), row(NAN, 1, NAN), backward_flow=row(1, 0, 0)
    )
    kinds = Draw.PULLED_EDGE, Draw.PULLED_EDGE, Draw.LANDED_EDGE
    z = torch.stack(
        [drawn(kind, at, channels) for kind, at in zip(kinds, (0, 1, 1), strict=True)], 1
    )
    shares = noise[:, 0, 1:2] / 3 + (z - z.sum(1, keepdim=True) / 3) / 3**0.5
    torch.testing.assert_close(split[:, 0], shares * 3**0.5)
    torch.testing.assert_close(density, torch.full((1, 3), 2.0))


@pytest.mark.parametrize("channels", [1, 6])
def test_merge_weighs_by_density(step, channels):
    noise = torch.randn(channels, 1, 2)
    merged, density, _ = step(noise, torch.tensor([[3.0, 4]]), row(0, -1))
    torch.testing.assert_close(merged[..., 0], (3 * noise[..., 0] + 4 * noise[..., 1]) / 5)
    assert density[0, 0] == 7


@pytest.mark.parametrize("side", [2, 5, 40])
def test_splitting_and_merging_gives_back_noise_and_density(step, side):
    noise, density, at = torch.randn(3, side, side), torch.rand(side, side) + 1, side // 2
    nowhere, centre = uniform(NAN, NAN, side, side), to_centre(side, side)
    parts, part_density, _ = step(noise, density, nowhere, backward_flow=centre)
    assert parts.std() > 0.3
    whole, whole_density, _ = step(parts, part_density, centre, step=1, backward_flow=nowhere)
    # The rounding of up to 1600 float32 terms.
    torch.testing.assert_close(whole[:, at, at], noise[:, at, at], rtol=0, atol=1e-4)
    torch.testing.assert_close(whole_density[at, at], density[at, at])


@pytest.mark.parametrize("count", [2, 20, 2000])
def test_nan_noise_is_not_hidden_by_a_merge(step, count):
    noise = torch.randn(1, 1, count)
    noise[0, 0, 0] = NAN
    assert step(noise, torch.ones(1, count), to_centre(1, count))[0][0, 0, count // 2].isnan()


def test_density_is_clamped_and_nan_counts_as_one(step):
    density = torch.tensor([[NAN, -NAN, 0, -5, -math.inf, 1e-30, 1e30, math.inf]])
    low, high = 2.0**-20, 2.0**20
    assert step(torch.randn(1, 1, 8), density, row(*[0] * 8))[1].tolist() == [
        [1, 1, low, low, low, low, high, high]
    ]
    flow, backward = row(0, -1, 0, NAN), row(0, NAN, 0, -1)
    result = step(
        torch.randn(1, 1, 4), torch.tensor([[high, high, low, 1]]), flow, backward_flow=backward
    )
    assert result[1].tolist() == [[high, 1, low, low]]


@pytest.mark.parametrize("name", FLOWS)
def test_white_noise_stays_white(step, name):
    state = torch.randn(4, 64, 61), torch.ones(64, 61), None
    for index in range(6):
        flow, backward = FLOWS[name](64, 61)
        state = step(state[0], state[1], flow, 7, index, backward, state[2])
    assert_white(state[0])


def test_the_whiteness_check_notices_copied_pixels():
    copied = torch.randn(4, 64, 32).repeat_interleave(2, -1)
    assert departures_from_white(copied)["across"] > 20


def test_no_two_draws_share_a_counter(step):
    shape = (2, 9, 64, 64)
    settings = [(5, 0, kind) for kind in Draw] + [
        (5, 1, 0),
        (6, 0, 0),
        (5 + 2**32, 0, 0),
        (5, 2**31, 0),
    ]
    planes = torch.cat([step.white_noise(shape, *setting).flatten(0, 1) for setting in settings])
    assert_white(planes)
    products = planes.flatten(1) @ planes.flatten(1).T / 64  # in standard errors
    assert products.fill_diagonal_(0).abs().max() < 5.5


def test_batch_items_draw_their_own_noise_and_item_zero_is_the_unbatched_one(step):
    single = torch.randn(5, 40, 33), torch.ones(40, 33), uniform(NAN, 0, 40, 33)
    batch = step(*(tensor.expand(3, *tensor.shape) for tensor in single))[0]
    assert_same_bits(batch[0], step(*single)[0])
    assert all(abs(correlation(a, b)) < 0.06 for a, b in itertools.combinations(batch, 2))


def test_strided_views_give_the_same_result_and_inputs_stay_untouched(step):
    noise, density = torch.randn(13, 9, 6).movedim(-1, 0)[::2], torch.rand(9, 26).T[::2]
    flow, backward = torch.randn(13, 9, 2).movedim(-1, 0), torch.randn(2, 15, 12)[:, 1:-1, 3:]
    offset = torch.tensor(0.3).expand(2, 13, 9)
    views = noise, density, flow, backward, offset
    copies = [view.contiguous() for view in views]
    results = step(*views[:3], 1, 0, *views[3:])
    assert all(result.is_contiguous() for result in results)
    torch.testing.assert_close(results, step(*copies[:3], 1, 0, *copies[3:]), rtol=0, atol=0)
    assert all(map(torch.equal, views, copies))


@pytest.mark.parametrize("name", FLOWS)
@pytest.mark.parametrize("channels", [1, 9])
def test_a_backend_repeats_itself_on_any_number_of_threads(step, name, channels):
    size = (301, 221) if step.name.startswith("cpu") else (41, 47)  # enough for several bands
    flow, backward = FLOWS[name](*size)
    arguments = torch.randn(channels, *size), torch.rand(size), flow, 1, 0, backward
    results = []
    for threads in (1, 2, 4):
        torch.set_num_threads(threads)
        results.append(step(*arguments))
    for first, *others in zip(*results, strict=True):
        for other in others:
            assert_same_bits(first, other)


def test_a_whole_frame_can_land_on_one_pixel_and_be_pulled_from_it(step):
    """At this size, work that grows with the square of a degree would not end."""
    side, at = 700, 350
    noise, centre = torch.randn(1, side, side), to_centre(side, side)
    merged, density, offset = step(
        noise, torch.full((side, side), 0.3), centre + 0.25, backward_flow=centre * NAN
    )
    assert abs(merged[0, at, at] - noise.double().sum() / side) < 1e-3
    assert density[at, at].item() == pytest.approx(0.3 * side**2, rel=1e-6)
    assert offset[:, at, at].tolist() == [0.25, 0.25]
    split = step(noise, torch.ones(side, side), centre * NAN, backward_flow=centre)[0]
    assert abs(split.double().sum() / side - noise[0, at, at]) < 1e-3
