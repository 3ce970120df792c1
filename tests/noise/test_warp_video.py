import itertools

import numpy as np
import pytest
import sample_clip
import torch
from PIL import Image
from samples import assert_white, correlation, numbered, panning, uniform, write_clip

import flowwarp
from flowwarp import LatentSpec, warp_video


@pytest.fixture(scope="module")
def frames():
    """A cell to the right for each latent frame."""
    frames = panning(9, 96, 128, 2)
    frames[0, :, 0, 0] = 0
    return frames


@pytest.fixture(scope="module")
def noise(frames):
    return warp_video(frames, seed=1)


def test_the_noise_follows_the_clip_and_is_white(noise):
    assert (noise.shape, noise.dtype) == ((3, 16, 12, 16), torch.float32)
    assert correlation(noise[2, ..., 2:], noise[0, ..., :-2]) > 0.9
    assert_white(noise[2])


FORMS = {
    "THWC": lambda v: v.movedim(1, -1).contiguous(),
    "array": lambda v: v.numpy(),
    "read-only array": lambda v: np.broadcast_to(v.movedim(1, -1).numpy(), (9, 96, 128, 3)),
    "array with negative strides": lambda v: (
        v.flip(1).movedim(1, -1).contiguous().numpy()[..., ::-1]
    ),
    "0 to 1": lambda v: (v / 255).requires_grad_(),
    "-1 to 1": lambda v: v.movedim(1, -1) / 127.5 - 1,
    "0 to 1 with undershoot": lambda v: (v / 255).where(v > 0, -0.1),
    "half": lambda v: (v / 255).half(),
    "double array": lambda v: v.numpy() / 255,
    "16 bits": lambda v: v.numpy().astype(np.uint16) * 257,
    "alpha": lambda v: torch.cat([v, torch.full_like(v[:, :1], 255)], 1),
    "list of tensors": list,
    "list of Pillow images": lambda v: [Image.fromarray(f.movedim(0, -1).numpy()) for f in v],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_clip_gives_the_same_noise(frames, noise, form):
    assert torch.equal(warp_video(FORMS[form](frames), seed=1), noise)


def test_a_file_and_a_folder_give_the_same_noise(frames, noise, tmp_path):
    for index, frame in enumerate(frames, 5):
        Image.fromarray(frame.movedim(0, -1).numpy()).save(tmp_path / f"frame {index}.png")
    for path in (tmp_path, str(write_clip(tmp_path / "clip.mkv", frames))):
        assert torch.equal(warp_video(path, size=(96, 128), num_frames=9, seed=1), noise)


def test_grey_frames_move_as_colour_ones_do(frames):
    grey = frames[:, :1]
    assert torch.equal(warp_video(grey, seed=1), warp_video(grey.expand(-1, 3, -1, -1), seed=1))


def test_each_clip_of_a_batch_has_its_own_motion_and_noise(frames, noise):
    batch = warp_video(torch.stack([frames, frames.flip(0)]), seed=1)
    assert torch.equal(batch[0], noise)
    assert correlation(batch[1, 2, ..., :-2], batch[1, 0, ..., 2:]) > 0.9
    assert abs(correlation(batch[0], batch[1])) < 0.06
    assert torch.equal(warp_video([frames, list(frames.flip(0))], seed=1), batch)


def test_a_clips_noise_does_not_depend_on_the_rest_of_its_batch():
    clip = np.stack(list(itertools.islice(sample_clip.frames(), 17)))
    batch = warp_video(np.stack([clip, clip[::-1]]), LatentSpec(1, 8, 4), seed=1)
    assert torch.equal(batch[0], warp_video(clip, LatentSpec(1, 8, 4), seed=1))


def test_a_backend_gives_the_same_noise_on_its_own_device(kernel, frames, noise):
    with flowwarp.backend(kernel.name):
        result = warp_video(frames.to(kernel.device), seed=1)
    assert result.device.type == kernel.device
    # Resizing flow on a GPU may round a few pixels the other way.
    assert (result.cpu() - noise).abs().median() < 1e-5


def test_one_frame_is_one_latent(frames, noise):
    assert torch.equal(warp_video(frames[:1], seed=1), noise[:1])


@pytest.mark.parametrize(
    "options", [{"step_per_frame": True}, {"grid": 16}, {"reduction": "blend_norm"}]
)
def test_options_still_follow_the_clip(frames, options):
    noise = warp_video(frames, seed=1, **options)
    assert correlation(noise[2, ..., 1:], noise[1, ..., :-1]) > 0.75


def frames_seen(video, **options):
    """The indices of the `numbered` frames that warp_video works on."""
    seen = set()

    def note(first, _):
        seen.add(int(first[0, 0, 0]) // 2)
        return uniform(0, 0, 4, 4)

    warp_video(video, LatentSpec(1, 8, 1, size=(16, 16), num_frames=5, fps=8), flow=note, **options)
    return sorted(seen)


def test_a_long_file_is_cut_to_the_models_length_unless_asked(tmp_path):
    path = write_clip(tmp_path / "clip.mp4", numbered(41), fps=24)
    assert frames_seen(path) == [0, 3, 6, 9, 12]
    assert frames_seen(path, num_frames=3) == [0, 3, 6]
    assert frames_seen(path, whole_clip=True) == [0, 10, 20, 30, 40]
    assert frames_seen(write_clip(tmp_path / "short.mp4", numbered(9), fps=24)) == [0, 2, 4, 6, 8]


def test_frames_in_memory_are_fitted_only_when_asked():
    assert frames_seen(numbered(7)) == [0, 1, 2, 3, 4, 5, 6]
    assert frames_seen(numbered(7, 30, 50), num_frames=3, size=(16, 24)) == [0, 3, 6]


def test_a_file_gets_the_presets_shape_and_progress_is_reported(frames, tmp_path):
    calls = []
    path = write_clip(tmp_path / "clip.mp4", frames)
    assert warp_video(path, "modelscope", progress=lambda *c: calls.append(c)).shape == (
        16,
        4,
        32,
        32,
    )
    assert calls == [(done, 15) for done in range(16)]


def test_the_preview_shows_the_clip_its_flow_and_the_real_noise_moving(tmp_path):
    frames = panning(9, 320, 480, 2)
    noise = warp_video(frames, seed=1, preview=tmp_path / "preview.mp4")
    assert torch.equal(noise, warp_video(frames, seed=1))
    clip, flow, shown = (
        flowwarp.read_video(tmp_path / "preview.mp4")[:, :, 32:].float().split(480, -1)
    )
    assert (clip - frames[:, :, 32:]).abs().mean() < 10  # H.264 halves the colour detail
    assert (flow[:, 0] - flow[:, 1]).min() > 50  # red is to the right
    shown = (shown - shown.mean()) / shown.std()
    assert correlation(shown[::4, :, 4::8, 4::8], noise[:, :3, 4:]) > 0.85
    assert correlation(shown[1:, ..., 2:], shown[:-1, ..., :-2]) > 0.93
    assert correlation(shown[1:], shown[:-1]) < 0.9


@pytest.mark.parametrize(
    ("video", "options", "error", "message"),
    [
        (
            numbered(10),
            {},
            ValueError,
            r"4k\+1 frames, got 10; the nearest valid counts are 9 and 13",
        ),
        (numbered(5, 30, 48), {}, ValueError, "nearest valid sizes are 24x48 and 32x48"),
        (numbered(5).transpose(0, 1), {}, ValueError, "time comes before channels"),
        (numbered(5)[0], {}, ValueError, r"shape \[T, C, H, W\]"),
        (numbered(5).float(), {}, ValueError, r"\[0, 1\] or \[-1, 1\], got values from 0 to 8"),
        (numbered(5) * torch.nan, {}, ValueError, "from nan to nan"),
        (numbered(5).long(), {}, TypeError, "uint8 or floating point"),
        ([], {}, ValueError, "no frames"),
        (None, {}, TypeError, "video must be a path"),
        ([*numbered(4), *numbered(1, 16)], {}, ValueError, "frame 4 is 16x48"),
        ([numbered(5), numbered(9)], {}, ValueError, "one size and length"),
        (list(numbered(5).split(1)), {}, ValueError, "join them with torch.cat"),
        (numbered(5), {"still_threshold": 1e200}, ValueError, "less than or equal to 255"),
        (numbered(5), {"flow": "farneback"}, ValueError, "'dis', 'raft' or a callable"),
        (numbered(5), {"flow": torch.zeros(4, 2, 32, 48)}, ValueError, "see warp_flows"),
        (numbered(5), {"raft_weights": "a.pth"}, ValueError, "not 'raft'"),
        (numbered(5), {"size": 64}, ValueError, r"\(height, width\)"),
        (numbered(5), {"num_frames": 0}, ValueError, "num_frames must be"),
        (numbered(5), {"preview": "a.gif"}, ValueError, "must end in .mp4"),
        ("clip.mp4", {"model": LatentSpec(4, 8, 4)}, ValueError, "pass size and num_frames"),
    ],
)
def test_bad_input_is_explained(video, options, error, message):
    with pytest.raises(error, match=message):
        warp_video(video, **options)
