"""Flow from frames: its accuracy, the absence of false motion, RAFT and callables."""

import hashlib

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from samples import panning, texture, uniform
from torchvision.models.optical_flow import raft_small

import flowwarp
from flowwarp.flow.estimators import STILL_THRESHOLD, Estimator, raft
from flowwarp.media.images import Frames
from flowwarp.motion.base import CPU


def estimate(frames, flow=None, weights=None, threshold=STILL_THRESHOLD):
    """[2, H, W] forward and backward flow, from the first frame to the last."""
    estimator = Estimator(flow=flow, raft_weights=weights, still_threshold=threshold).build(CPU)
    size = tuple(frames.shape[2:])
    motion = estimator([list(Frames(frames))], size).resized(size)
    return motion.forward[0], motion.backward[0]


def grainy(frames, sigma):
    return (frames + sigma * torch.randn(frames.shape)).clamp(0, 255).round().byte()


def assert_near(flow, dx, dy, within):
    assert (flow - uniform(dx, dy, 1, 1)).norm(dim=0).quantile(0.9) < within


@pytest.mark.parametrize(("dx", "dy"), [(1, 0), (3, 2), (22, 5)])
def test_a_pan_is_found_both_ways(dx, dy):
    forward, backward = estimate(grainy(panning(5, 400, 560, dx, dy), 2))
    assert_near(forward, 4 * dx, 4 * dy, 0.25)
    assert_near(backward[:, 4 * dy + 8 :, 4 * dx + 8 :], -4 * dx, -4 * dy, 0.25)


@pytest.mark.parametrize("speed", [2, 16])
@pytest.mark.parametrize("background", ["textured", "flat"])
def test_an_object_moves_and_its_surroundings_do_not(speed, background):
    scene = texture(400, 560) if background == "textured" else torch.full((3, 400, 560), 128)
    frames = scene.repeat(5, 1, 1, 1).byte()
    for t, frame in enumerate(frames):
        frame[:, 120:280, 100 + speed * t : 260 + speed * t] = texture(160, 160, seed=1)
    forward, backward = estimate(grainy(frames, 2))
    assert_near(forward[:, 145:255, 125:235], 4 * speed, 0, 1)
    assert_near(backward[:, 145:255, 125 + 4 * speed : 235 + 4 * speed], -4 * speed, 0, 1)
    forward[:, 80:320, 60:370] = 0
    assert not forward.any()


def test_the_plain_inside_of_a_moving_shape_moves_with_it():
    frames = torch.full((5, 3, 400, 560), 30, dtype=torch.uint8)
    for t, frame in enumerate(frames):
        frame[:, 120:260, 100 + 4 * t : 240 + 4 * t] = 220
    assert_near(estimate(frames)[0][:, 130:250, 110:230], 16, 0, 3)


@pytest.mark.parametrize("sigma", [0, 3, 12])
@pytest.mark.parametrize("contrast", [0, 0.1, 1])
def test_a_still_scene_gives_still_noise_despite_grain_and_flicker(sigma, contrast):
    scene = 110 + (texture(240, 320) - 128.0) * contrast * 0.5
    frames = grainy(scene + torch.linspace(0, 12, 9).view(-1, 1, 1, 1), sigma)
    noise = flowwarp.warp_video(frames, seed=0)
    assert torch.equal(noise[0], noise[-1])


def test_without_the_threshold_a_flat_scene_does_get_false_motion():
    frames = grainy(torch.full((5, 3, 240, 320), 128), 3)
    assert estimate(frames, threshold=0)[0].abs().mean() > 1


@given(
    st.sampled_from([1, 8, 12, 24, 31, 32, 100, 400]), st.sampled_from([1, 8, 33, 64, 200, 1024])
)
def test_no_frame_size_upsets_dis(height, width):
    frames = torch.randint(256, (3, 3, height, width), dtype=torch.uint8)
    flow = estimate(frames)[0]
    assert flow.isfinite().all() or flow.isnan().all()  # unrelated frames may count as a cut


def test_a_frame_may_be_wider_than_opencv_can_follow():
    assert not estimate(torch.zeros(2, 3, 8, 40000, dtype=torch.uint8))[0].any()


def test_a_callable_gets_frame_pairs_and_its_flow_is_taken_as_it_is():
    frames = torch.arange(9).byte().view(-1, 1, 1, 1).repeat(1, 3, 32, 48)

    def half_size_flow(first, second):
        assert (first.shape, first.dtype) == ((3, 32, 48), torch.uint8)
        return uniform(int(second[0, 0, 0]) - int(first[0, 0, 0]), 0, 16, 24).numpy()

    expected = flowwarp.warp_flows(uniform(2, 0, 32, 48).expand(8, -1, -1, -1), seed=0)
    assert torch.equal(flowwarp.warp_video(frames, flow=half_size_flow, seed=0), expected)
    with pytest.raises(ValueError, match=r"must return \[2, h, w\], got \[32, 48, 2\]"):
        flowwarp.warp_video(frames, flow=lambda *_: np.zeros((32, 48, 2)))


@pytest.fixture
def model():
    return raft_small().eval()


def test_raft_runs_from_a_local_file_on_frames_that_it_would_refuse(model, tmp_path):
    safetensors.torch.save_file(model.state_dict(), tmp_path / "raft.safetensors")
    frames = panning(5, 128, 136, 1)
    before = torch.get_rng_state()
    forward, _ = estimate(frames, "raft", tmp_path / "raft.safetensors", threshold=0)
    assert torch.equal(torch.get_rng_state(), before)
    first, last = (frames[[0, -1]] / 127.5 - 1).split(1)
    with torch.no_grad():
        torch.testing.assert_close(forward, model(first, last)[-1][0], rtol=0, atol=1e-2)
    tiny = F.interpolate(frames[:1], (24, 40)).expand(5, -1, -1, -1)
    noise = flowwarp.warp_video(tiny, flow="raft", raft_weights=tmp_path / "raft.safetensors")
    assert torch.equal(noise[0], noise[1])  # still, whatever an untrained model says


def test_raft_takes_a_batch_of_clips_in_chunks(model, tmp_path, monkeypatch):
    safetensors.torch.save_file(model.state_dict(), tmp_path / "raft.safetensors")
    estimator = Estimator(
        flow="raft", raft_weights=tmp_path / "raft.safetensors", still_threshold=0
    ).build(CPU)
    groups, batches = [list(Frames(panning(2, 32, 32, dx))) for dx in (1, 2, 3)], []
    monkeypatch.setattr(raft, "MAX_PAIRS", 2)
    estimator.model.register_forward_pre_hook(lambda _, pair: batches.append(len(pair[0])))
    together = estimator(groups, (32, 32)).forward
    assert batches == [2, 1]
    alone = torch.cat([estimator([group], (32, 32)).forward for group in groups])
    torch.testing.assert_close(together, alone, rtol=0, atol=1e-2)


def test_raft_reads_a_pickle_only_if_torchvision_published_it(model, tmp_path, monkeypatch):
    path = tmp_path / "raft.pth"
    torch.save(model.state_dict(), path)
    with pytest.raises(ValueError, match="Other pickles can run code"):
        raft.read_weights(path)
    assert "ff5fadd5" in raft.published_checksums()
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()[:8]
    monkeypatch.setattr(raft, "published_checksums", lambda: (checksum,))
    torch.testing.assert_close(raft.read_weights(path), model.state_dict())


def test_raft_explains_wrong_weights_and_a_failed_download(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    frames = panning(2, 32, 32, 1)
    monkeypatch.setattr(raft.optical_flow.Raft_Large_Weights, "get_state_dict", offline)
    with pytest.raises(OSError, match=r"no network.*fetch https://.*raft_weights"):
        estimate(frames, "raft")
    safetensors.torch.save_file({"other": torch.ones(1)}, tmp_path / "other")
    with pytest.raises(ValueError, match="not weights of torchvision's RAFT"):
        estimate(frames, "raft", tmp_path / "other")


def test_raft_sees_a_large_frame_small(monkeypatch):
    seen = []

    def model(first, _last):
        seen.append(first.shape[2:])
        return [first[:, :2] * 0]

    monkeypatch.setattr(raft, "load_model", lambda *_: model)
    frames = torch.zeros(5, 3, 1440, 2560, dtype=torch.uint8)
    flowwarp.warp_video(frames, flowwarp.LatentSpec(1, 32, 4), flow="raft")
    assert seen == [(224, 392)]
