"""What only a GPU can show: streams, graphs, races and waits."""

import contextlib

import pytest
import safetensors.torch
import torch
from samples import FLOWS, correlation, panning, zoom

import flowwarp
from flowwarp.kernels import Draw, backends, white_noise

pytestmark = pytest.mark.gpu
warp_step = torch.ops.flowwarp.warp_step


@pytest.fixture(params=["cuda", "triton"], autouse=True)
def name(request):
    with flowwarp.backend(request.param):
        yield request.param


def inputs(flow="jitter", shape=(5, 211, 333), device="cuda"):
    forward, backward = FLOWS[flow](*shape[1:])
    arguments = torch.randn(shape), torch.rand(shape[1:]), forward, 1, 0, backward
    return [a.to(device) if torch.is_tensor(a) else a for a in arguments]


def assert_same(result, expected):
    torch.testing.assert_close(result, expected, rtol=0, atol=0, check_device=False)


@contextlib.contextmanager
def no_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_it_runs_on_the_current_stream():
    noise, *rest = inputs()
    expected, late = warp_step(noise, *rest), torch.zeros_like(noise)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # cycles; a kernel on another stream would read the zeros
        result = warp_step(late.copy_(noise), *rest)
    torch.cuda.synchronize()
    assert_same(result, expected)


def test_a_captured_step_replays_on_new_input():
    captured, graph = inputs("scatter"), torch.cuda.CUDAGraph()
    warp_step(*captured)  # loads or compiles the kernels
    with torch.cuda.graph(graph):
        result = warp_step(*captured)
    for flow in ("zoom in", "both on one", "unknown"):
        new = inputs(flow)
        for held, value in zip(captured, new, strict=True):
            if torch.is_tensor(held):
                held.copy_(value)
        graph.replay()
        assert_same(result, warp_step(*new))


def test_it_follows_the_tensors_device_and_leaves_the_current_one():
    arguments = inputs()
    last = torch.device("cuda", torch.cuda.device_count() - 1)
    result = warp_step(*(a.to(last) if torch.is_tensor(a) else a for a in arguments))
    assert (result[0].device, torch.cuda.current_device()) == (last, 0)
    assert_same(result, warp_step(*arguments))


@pytest.mark.parametrize("flow", FLOWS)
def test_a_frame_that_fills_the_gpu_repeats_itself_and_matches_the_cpu(flow):
    arguments = inputs(flow, (5, 1000, 1001))
    first = warp_step(*arguments)
    for _ in range(20):
        assert all(map(torch.equal, warp_step(*arguments), first))
    with flowwarp.backend("cpu"):
        expected = warp_step(*(a.cpu() if torch.is_tensor(a) else a for a in arguments))
    # Up to a million float32 terms go into one of the CPU's sums.
    torch.testing.assert_close(first, expected, rtol=1e-5, atol=5e-4, check_device=False)


def test_every_path_once():
    """Small enough for compute-sanitizer."""
    for channels in (1, 5):
        assert white_noise((channels, 9, 31), 0, 0, Draw.FIRST_FRAME, "cuda").isfinite().all()
        for flow in FLOWS:
            results = warp_step(*inputs(flow, (channels, 23, 37)))
            assert all(result.isfinite().all() for result in results)


def test_a_batch_of_flows_is_warped_without_a_wait():
    flows = torch.stack([zoom(rate, 96, 128).expand(16, -1, -1, -1) for rate in (1.01, 0.99)])
    with flowwarp.backend("cpu"):
        expected = flowwarp.warp_flows(flows, seed=0, degradation=0.3)
    flows = flows.cuda()
    first = flowwarp.warp_flows(flows, seed=0, degradation=0.3)
    with no_waiting():
        result = flowwarp.warp_flows(flows, seed=0, degradation=0.3)
    assert_same(result, first)
    assert result.is_cuda
    # Composing on a GPU may round a few pixels the other way.
    assert (result.cpu() - expected).abs().median() < 1e-5


@pytest.mark.parametrize("start", ["cpu", "cuda"])
def test_a_batch_of_clips_gives_the_cpus_noise(start):
    clips = torch.stack([panning(9, 96, 128, dx) for dx in (1, 2)]) / 255
    with flowwarp.backend("cpu"):
        expected = flowwarp.warp_video(clips, seed=0)
    result = flowwarp.warp_video(clips.to(start), seed=0, device="cuda")
    assert result.is_cuda
    assert (result.cpu() - expected).abs().median() < 1e-5


def test_frames_are_fitted_on_the_gpu():
    clip = panning(9, 192, 300, 4).cuda()
    noise = flowwarp.warp_video(clip, size=(96, 128), seed=0)
    assert correlation(noise[2, ..., 2:], noise[0, ..., :-2]) > 0.9


def test_raft_runs_on_the_gpu(tmp_path):
    models = pytest.importorskip("torchvision.models.optical_flow")
    safetensors.torch.save_file(models.raft_small().state_dict(), tmp_path / "raft")
    clips = panning(1, 64, 96, 0).cuda().expand(3, 17, -1, -1, -1)
    noise = flowwarp.warp_video(clips, flow="raft", raft_weights=tmp_path / "raft")
    assert noise.is_cuda
    assert torch.equal(noise[:, 0], noise[:, -1])  # still, whatever an untrained model says


def test_the_backend_passes_its_own_trial(name):
    assert backends.device_problem(name, torch.device("cuda", 0)) is None


def test_a_collated_batch_of_stored_motion_gives_the_cpus_noise():
    clips = torch.stack([panning(9, 96, 128, dx) for dx in (1, 2)])
    batch = flowwarp.motion_to_tensors(flowwarp.estimate_motion(clips))

    def noise(device):
        motion = flowwarp.motion_from_tensors({name: t.to(device) for name, t in batch.items()})
        edited = motion.crop(8, 16, 64, 96).flip().cut(2, 7)
        return flowwarp.warp_motion(
            edited, seed=0, degradation=torch.tensor([0, 0.5], device=device)
        )

    with flowwarp.backend("cpu"):
        expected = noise("cpu")
    assert (result := noise("cuda")).is_cuda
    assert (result.cpu() - expected).abs().median() < 1e-5
