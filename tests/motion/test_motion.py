"""Estimating a motion once, editing it, and drawing noise from it."""

import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import assert_white, correlation, numbered, panning, pixels, uniform, write_clip, zoom

import flowwarp
from flowwarp import LatentSpec, estimate_motion, motion_from_flows, warp_motion, warp_video
from flowwarp.scenes import Camera, Renderer, Scene

SIZE = 64, 96
SLOPES = torch.tensor([[0.01, -0.02], [0.015, 0.005]])


def sheared(points):
    """An affine flow that differs under every crop and flip, at [2, H, W] points."""
    return torch.einsum("ab,bhw->ahw", SLOPES, points) + torch.tensor([0.5, -0.25]).view(2, 1, 1)


def first_flows(motion, stride=1):
    return next(motion.steps(stride, motion.size)).flows.resized(motion.size)


@pytest.mark.parametrize("model", ["cogvideox", "ltx", "animatediff"])
@pytest.mark.parametrize("options", [{}, {"step_per_frame": True}])
def test_warp_video_is_warp_motion_of_estimate_motion(tmp_path, model, options):
    frames = panning(17, *SIZE, 1, 2)
    frames[9:] = panning(8, *SIZE, 0).flip(1, 2, 3) // 2
    file = write_clip(tmp_path / "clip.mp4", frames)
    part = {"size": (32, 64), "num_frames": 9, "start": 0.25, "fps": 8}
    for video, fit in ((frames, {}), (torch.stack([frames, frames.flip(0)]), {}), (file, part)):
        motion = estimate_motion(video, model, **fit, **options)
        expected = warp_video(video, model, seed=3, degradation=0.2, **fit, **options)
        assert torch.equal(warp_motion(motion, model, seed=3, degradation=0.2, **options), expected)


def test_a_motion_is_estimated_once_and_gives_fresh_noise_each_time():
    calls = []
    motion = estimate_motion(
        panning(9, *SIZE, 1), flow=lambda *_: calls.append(1) or uniform(8, 0, *SIZE)
    )
    first, second = warp_motion(motion), warp_motion(motion)
    assert len(calls) == 4  # two steps, both ways
    assert abs(correlation(first, second)) < 0.1
    torch.testing.assert_close(second[1, ..., 3:], second[0, ..., 2:-1])


@given(
    st.integers(0, 40),
    st.integers(0, 60),
    st.integers(8, 24),
    st.integers(8, 36),
    st.sampled_from([1, 4]),
)
def test_a_crop_has_the_flow_of_its_box(top, left, height, width, coarseness):
    centres = (pixels(64 // coarseness, 96 // coarseness) + 0.5) * coarseness - 0.5
    motion = motion_from_flows(sheared(centres)[None] / coarseness, size=SIZE)
    found = first_flows(motion.crop(top, left, height, width)).forward[0]
    expected = sheared(pixels(*SIZE))[:, top : top + height, left : left + width]
    assert (found - expected).abs().max() < 0.03 * coarseness


@pytest.mark.parametrize("vertical", [False, True])
def test_a_flip_mirrors_both_ways_of_the_flow(vertical):
    flow = sheared(pixels(*SIZE))
    found = first_flows(motion_from_flows(flow[None], -flow[None]).flip(vertical=vertical))
    signs = torch.tensor([1, -1] if vertical else [-1, 1]).view(2, 1, 1)
    assert torch.equal(found.forward[0], flow.flip(1 if vertical else 2) * signs)
    assert torch.equal(found.backward, -found.forward)


def test_resizing_stretches_the_flow_and_fitting_crops_it():
    motion = motion_from_flows(uniform(3, 2, *SIZE)[None])
    for edited, speed in ((motion.resize((32, 192)), (6, 1)), (motion.fit((32, 32)), (1.5, 1))):
        torch.testing.assert_close(first_flows(edited).forward[0], uniform(*speed, *edited.size))
    assert motion.size == SIZE


@given(st.integers(-12, -7) | st.integers(0, 6), st.integers(1, 3), st.integers(0, 2))
def test_a_cut_keeps_the_frames_that_a_slice_does(start, step, more):
    places = torch.arange(13.0).square() / 16
    motion = motion_from_flows(torch.stack([uniform(dx, 0, *SIZE) for dx in places.diff()]))
    cut, kept = motion.cut(start, None, step).cut(more), places[start::step][more:]
    speeds = [s.flows.forward[0, 0, 30, 30].item() for s in cut.steps(1, SIZE)]
    assert speeds == pytest.approx(kept.diff().tolist(), abs=1e-4)


def test_times_between_the_steps_are_interpolated():
    stored = flowwarp.motion_to_tensors(motion_from_flows(zoom(1.2, *SIZE).expand(2, -1, -1, -1)))
    found = first_flows(flowwarp.motion_from_tensors(stored).retime(9).cut(2), stride=4)
    for flow, factor in ((found.forward, 1.2), (found.backward, 1 / 1.2)):
        assert (flow[0] - zoom(factor, *SIZE))[:, 16:-16, 20:-20].abs().max() < 0.05


def test_edited_motion_follows_the_frames_that_got_the_same_edits():
    frames = panning(21, 96, 160, 2)
    motion = estimate_motion(frames).crop(16, 24, *SIZE).flip().cut(2, 19)
    assert (motion.size, motion.num_frames) == (SIZE, 17)
    noise = warp_motion(motion, seed=0)
    assert_white(noise[-1])
    assert correlation(noise[4, ..., :-4], noise[0, ..., 4:]) > 0.9  # leftward, a cell a step


def test_a_scene_is_a_motion():
    scene = Scene(frames=9, camera=Camera().with_move("pan=5", 9))
    renderer = Renderer(scene, SIZE)
    assert torch.equal(warp_motion(renderer, seed=1), flowwarp.warp_scene(scene, size=SIZE, seed=1))
    assert torch.equal(
        pickle.loads(pickle.dumps(renderer)).motion(0, 4)[0], renderer.motion(0, 4)[0]
    )
    whole, part = first_flows(renderer).forward, first_flows(renderer.crop(8, 16, 32, 48)).forward
    torch.testing.assert_close(part, whole[..., 8:40, 16:64], atol=1e-4, rtol=0)


def test_each_item_of_a_batch_has_its_own_motion_noise_and_degradation():
    motions = [motion_from_flows(uniform(dx, 0, *SIZE).expand(4, -1, -1, -1)) for dx in (2, -2, 2)]
    noise = warp_motion(motions, seed=0, degradation=torch.tensor([0, 0.5, 1]).view(3, 1, 1))
    assert torch.equal(noise[0], warp_motion(motions[0], seed=0))
    assert torch.equal(noise[1], warp_motion(motions, seed=0, degradation=0.5)[1])
    assert correlation(noise[1, 1, ..., :-1], noise[1, 0, ..., 1:]) == pytest.approx(0.5, abs=0.1)
    assert abs(correlation(noise[2, 1, ..., 1:], noise[2, 0, ..., :-1])) < 0.1


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda m: m.crop(40, 0, 32, 32), "does not lie within"),
        (lambda m: m.crop(-1, 0, 32, 32), "does not lie within"),
        (lambda m: m.cut(4).retime(5), "of one frame"),
        (lambda m: m.cut(9), "keeps none"),
        (lambda m: m.cut(0, 5, -1), "step must be"),
        (lambda m: warp_motion(m.cut(1)), "nearest valid counts are 1 and 5"),
        (lambda m: warp_motion([m, m.resize((8, 8))]), "one size and length"),
        (lambda m: warp_motion([m, m], degradation=[0, 0, 0]), "one for each of 2 items"),
        (lambda m: warp_motion([m, m], degradation=[0, 2]), "from 0 to 1"),
        (lambda m: warp_motion("clip.mp4"), "estimate_motion"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises((ValueError, TypeError), match=message):
        misuse(motion_from_flows(torch.zeros(4, 2, *SIZE)))


@pytest.mark.parametrize(
    ("timing", "numbers"),
    [
        ({}, range(0, 18, 2)),
        ({"start": 1}, range(16, 34, 2)),
        ({"fps": 16, "num_frames": 5}, range(5)),
        ({"duration": 2}, range(0, 33, 4)),
        ({"duration": 1.2, "fps": 4}, range(0, 17, 4)),
        ({"whole_clip": True}, range(0, 49, 6)),
    ],
)
def test_read_video_gives_the_frames_that_warp_video_follows(tmp_path, timing, numbers):
    spec, seen = LatentSpec(4, 8, 4, size=(32, 48), num_frames=9, fps=8), []
    path = write_clip(tmp_path / "clip.mp4", numbered(49), fps=16)
    frames = flowwarp.read_video(path, model=spec, **timing)
    assert torch.equal(frames, numbered(49)[list(numbers)])
    warp_video(path, spec, step_per_frame=True, flow=lambda a, _: seen.append(a) or a[:2], **timing)
    assert torch.equal(torch.stack([*seen[::2], seen[-1]]), frames)


@pytest.mark.parametrize(
    ("timing", "numbers"),
    [
        ({"num_frames": 3}, [0, 24, 48]),
        ({"start": 2.5}, range(40, 49)),
        ({"start": 1, "duration": 0.25}, range(16, 21)),
        ({"fps": 2}, range(0, 49, 8)),
    ],
)
def test_read_video_takes_the_timing_options_with_no_model(tmp_path, timing, numbers):
    path = write_clip(tmp_path / "clip.mp4", numbered(49), fps=16)
    assert torch.equal(flowwarp.read_video(path, **timing), numbered(49)[list(numbers)])


@pytest.mark.parametrize("frames", range(5, 13))
def test_a_duration_keeps_frames_that_are_stored_out_of_order(tmp_path, frames):
    path = write_clip(tmp_path / "clip.mp4", panning(40, 32, 48, 1), fps=16, codec="libx264")
    part = flowwarp.read_video(path, duration=frames / 16)
    assert torch.equal(part, flowwarp.read_video(path)[: frames + 1])
