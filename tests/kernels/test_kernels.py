"""The compiled kernels against the reference."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import FLOWS, to_centre, uniform

from flowwarp.kernels import Draw


def assert_agree(result, expected, atol=1e-5):
    """The graph is exact, and so are offsets. Noise and density differ by float32 rounding."""
    assert torch.equal(result[2], expected[2])
    torch.testing.assert_close(result[1], expected[1], rtol=1e-5, atol=0)
    torch.testing.assert_close(result[0], expected[0], rtol=0, atol=atol)


def arguments_for(name, channels, height, width):
    flow, backward = FLOWS[name](height, width)
    noise, density = torch.randn(channels, height, width), (5 * torch.randn(height, width)).exp()
    return noise, density, flow, 2**63 - 1, 2**32 - 1, backward, torch.rand(flow.shape) * 0.1


# Widths around a vector, frames around a chunk, rows longer than a chunk, a partial channel group,
# and more channels than one pass takes.
SHAPES = [
    (1, 1, 1),
    (2, 1, 17),
    (3, 33, 1),
    (1, 32, 64),
    (4, 3, 683),
    (1, 5, 4099),
    (1, 211, 97),
    (22, 75, 83),
]


@pytest.mark.parametrize("name", FLOWS)
def test_kernel_matches_the_reference(kernel, reference, name):
    for shape in SHAPES:
        arguments = arguments_for(name, *shape)
        # A new thread has new scratch memory, of exactly the size that sanitizers should guard.
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(kernel, *arguments).result()
        assert_agree(result, reference(*arguments), 1e-4 if name.endswith("one") else 1e-5)


@given(
    st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 90), st.integers(1, 90)),
    st.sampled_from([0.3, 2.0, 30.0]),
    st.floats(-20, 20),
    st.integers(0, 2**63 - 1),
    st.booleans(),
)
def test_kernel_matches_the_reference_on_any_batch(
    kernel, reference, shape, spread, drift, seed, whole
):
    torch.manual_seed(seed)
    items, _, height, width = shape
    flow, backward, offset = torch.randn(3, items, 2, height, width) * spread
    extras = (backward, offset) if whole else (None, None)
    arguments = torch.randn(shape), torch.rand(items, height, width), flow + drift, seed, 4, *extras
    assert_agree(kernel(*arguments), reference(*arguments))


@given(
    st.lists(st.tuples(st.integers(0, 299), st.integers(-300, 300)), max_size=4), st.integers(1, 4)
)
def test_a_few_long_edges_in_calm_flow(runner, reference, jumps, threads):
    """The CPU sweep's stages keep different distances in different parts of such a frame."""
    torch.set_num_threads(threads)
    flow, backward = torch.randn(2, 2, 300, 256) * 0.5
    for y, dy in jumps:
        flow[1, y, ::3] = dy
        backward[1, -y, ::2] = dy
    arguments = torch.randn(1, 300, 256), torch.ones(300, 256), flow, 1, 0, backward
    assert_agree(runner("cpu")(*arguments), reference(*arguments))


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(-30, 30)), max_size=3), st.booleans())
def test_a_few_moving_pixels_in_a_still_frame(runner, reference, jumps, pulls):
    """The CPU kernel copies chunks that no edge enters or leaves."""
    flow, backward = torch.zeros(2, 2, 100, 256)
    for y, dy in jumps:
        flow[1, y, 7], backward[1, y, 7] = (torch.nan if pulls else dy), -dy
    density, offset = torch.randn(100, 256), torch.rand(flow.shape) * 0.4
    arguments = torch.randn(18, 100, 256), density, flow, 1, 0, backward, offset
    assert_agree(runner("cpu")(*arguments), reference(*arguments))


@given(
    st.sampled_from([1, 5]),
    st.integers(150, 700),
    st.lists(
        st.tuples(st.integers(0, 89), st.integers(0, 149), st.sampled_from([0.5, 40])), max_size=3
    ),
)
def test_moving_patches_in_a_still_frame(runner, reference, channels, width, patches):
    """Their edges land on still chunks and pull from them, on any number of threads."""
    flow, backward = torch.zeros(2, 2, 90, width)
    for y, x, spread in patches:
        for field in (flow, backward):
            field[:, y : y + 30, x : x + 20].normal_(std=spread)
    arguments = torch.randn(channels, 90, width), torch.rand(90, width), flow, 1, 0, backward
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(runner("cpu")(*arguments))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert_agree(results[0], reference(*arguments))


@pytest.mark.parametrize("count", [15, 16, 17, 18, 1023, 1024, 1025])
@pytest.mark.parametrize("rest", [-128, 127])
def test_degrees_where_the_kernels_change_method(kernel, reference, count, rest):
    inward = to_centre(1, count)
    noise, density = torch.randn(5, 1, count), torch.rand(1, count)
    for flow in (inward + rest / 256, uniform(count, 0, 1, count)):
        arguments = noise, density, flow, 1, 0, inward
        assert_agree(kernel(*arguments), reference(*arguments), 3e-5)


def test_the_graph_stays_the_same_along_a_chain(kernel, reference):
    ours = theirs = torch.randn(2, 48, 53), torch.ones(48, 53), None
    for index in range(50):
        flow = FLOWS["zoom out" if index % 2 else "zoom in"](48, 53)[0] * 0.2 + uniform(
            0.3, 0.1, 1, 1
        )
        ours = kernel(ours[0], ours[1], flow, 3, index, None, ours[2])
        theirs = reference(theirs[0], theirs[1], flow, 3, index, None, theirs[2])
    assert_agree(ours, theirs, 5e-5)


def test_draws_match_the_reference(kernel, reference):
    arguments = (2, 7, 190, 201), 2**62 + 1, 9, Draw.DEGRADATION
    torch.testing.assert_close(
        kernel.white_noise(*arguments), reference.white_noise(*arguments), rtol=0, atol=2e-6
    )


@pytest.mark.parametrize("channels", [1, 6])
def test_every_vector_width_gives_the_same_bits(runner, channels):
    arguments = arguments_for("jitter", channels, 77, 131)
    narrow, *wider = (runner(f"cpu-{bits}")(*arguments) for bits in (128, 256, 512))
    for result in wider:
        torch.testing.assert_close(result, narrow, rtol=0, atol=0)


def test_every_kernel_draws_the_same_bits(kernel, runner):
    arguments = (5, 60, 70), 2**40 + 3, 2**31, Draw.NEW_PIXEL
    assert torch.equal(kernel.white_noise(*arguments), runner("cpu").white_noise(*arguments))


def test_the_widest_frame_that_is_allowed(runner):
    noise, width = torch.randn(1, 2, 2**21), 2**21
    moved = runner("cpu")(noise, torch.ones(2, width), uniform(1, 1, 2, width))[0]
    assert torch.equal(moved[0, 1, 1:], noise[0, 0, :-1])


@pytest.mark.parametrize(
    "change",
    [
        {"density": torch.ones(3, 3)},
        {"offset": torch.ones(2, 4, 4).half()},
        {"noise": torch.ones(4)},
    ],
)
def test_the_private_op_guards_its_own_memory(runner, change):
    runner("cpu-128")
    arguments = {
        "noise": torch.ones(1, 4, 4),
        "density": torch.ones(4, 4),
        "flow": torch.ones(2, 4, 4),
    }
    arguments |= {"seed": 0, "step": 0, "backward_flow": None, "offset": None, "vector_bits": 128}
    with pytest.raises(RuntimeError, match=f"{next(iter(change))} must"):
        torch.ops._flowwarp_cpu.warp_step(**arguments | change)
