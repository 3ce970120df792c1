"""Reading video, and reading and writing noise files."""

import os
from fractions import Fraction

import av
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import numbered, panning, write_clip

from flowwarp import load_noise, load_noise_settings, read_video, save_noise
from flowwarp.media.clips import spread
from flowwarp.media.files import atomic_write


def indices(frames):
    return (frames.float().mean((1, 2, 3)) / 2).round().int().tolist()


@pytest.mark.parametrize("name", ["clip.mp4", "a b: ünï 50%d.mkv"])
def test_by_default_every_frame_comes_back_at_full_size(tmp_path, monkeypatch, name):
    frames = panning(7, 33, 47, 1)
    write_clip(tmp_path / name, frames)
    monkeypatch.chdir(tmp_path)
    assert torch.equal(read_video(name), frames)


def test_a_title_that_is_not_utf_8_does_no_harm(tmp_path):
    def name(stream):
        stream.container.metadata["title"] = stream.metadata["handler_name"] = "cafe au lait"

    frames = panning(2, 32, 32, 1)
    path = write_clip(tmp_path / "clip.mp4", frames, prepare=name)
    assert b"cafe au lait" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafe au lait", "café au lait".encode("latin-1")))
    assert torch.equal(read_video(path), frames)


def test_frames_are_chosen_by_time_with_both_ends(tmp_path):
    times = [500, 510, 520, 530, 790, 1100, 1390, 1690, 1700]
    path = write_clip(tmp_path / "clip.mkv", numbered(9), milliseconds=times)
    assert indices(read_video(path, num_frames=5)) == [0, 4, 5, 6, 8]
    assert indices(read_video(path, num_frames=1)) == [0]


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.h264", "libx264"),
        ("a.ts", "libx264"),
        ("a.avi", "libx264"),
        ("b.avi", "mpeg4"),
    ],
)
def test_reordered_or_missing_timestamps_do_not_change_the_choice(tmp_path, name, codec):
    path = write_clip(tmp_path / name, panning(25, 48, 64, 1), fps=25, codec=codec)
    assert torch.equal(read_video(path, num_frames=7), read_video(path)[::4])


@given(st.integers(1, 12), st.integers(1, 30))
def test_files_and_frames_in_memory_are_resampled_alike(tmp_path, available, count):
    path = write_clip(tmp_path / "clip.mp4", numbered(available))
    chosen = indices(read_video(path, num_frames=count))
    assert chosen == spread(available, count)
    assert np.abs(chosen - np.linspace(0, available - 1, count)).max() <= 0.5 + 1e-9


def test_size_scales_to_cover_and_crops_the_centre(tmp_path):
    frames = panning(2, 40, 120, 1)
    path = write_clip(tmp_path / "clip.mp4", frames)
    assert torch.equal(read_video(path, size=(40, 40)), frames[..., 40:80])
    middle = Image.fromarray(frames[0, :, 10:30].movedim(0, -1).numpy())
    halved = np.asarray(middle.resize((60, 10), Image.Resampling.BILINEAR), int)
    assert abs(read_video(path, size=(10, 60))[0].movedim(0, -1).numpy() - halved).max() <= 1


def test_fitting_allows_for_pixels_that_are_not_square(tmp_path):
    def widen(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)

    frames = panning(2, 40, 40, 1)
    path = write_clip(tmp_path / "clip.mp4", frames, prepare=widen)
    assert (read_video(path, size=(40, 40))[..., ::2].float() - frames[..., 10:30]).abs().mean() < 4


@pytest.mark.parametrize("turns", [0, 1, 2, 3])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_come_out_upright(tmp_path, turns, mirrored):
    frames = panning(2, 32, 48, 1)
    path = write_clip(
        tmp_path / "clip.mp4",
        frames,
        prepare=lambda s: s.set_display_rotation(90 * turns, mirrored),
    )
    upright = frames.rot90(turns, (2, 3))
    assert torch.equal(read_video(path), upright.flip(3) if mirrored else upright)


def test_a_folder_is_read_in_natural_order_and_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # shown a quarter turn clockwise
    for index, name in enumerate(["2.JPG", "10.jpg", "11.jpg"]):
        Image.new("L", (20, 10), 2 * index).save(tmp_path / name, "JPEG", exif=exif, quality=100)
    (tmp_path / "._2.jpg").write_bytes(b"metadata")
    (tmp_path / "notes.txt").write_text("notes")
    frames = read_video(tmp_path)
    assert frames.shape == (3, 3, 20, 10)
    assert indices(frames) == [0, 1, 2]


def test_what_is_not_a_video_is_named_with_the_cause(tmp_path):
    whole = write_clip(tmp_path / "whole.mp4", panning(9, 32, 32, 1)).read_bytes()
    (tmp_path / "cut.mp4").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "folder").mkdir()
    with av.open(str(tmp_path / "sound.wav"), "w") as container:
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        sound.sample_rate = 8000
        container.mux(container.add_stream("pcm_s16le", 8000).encode(sound))
    causes = {
        "cut.mp4": "not a readable video",
        "empty.mp4": "the file is empty",
        "folder": "the folder holds no images",
        "sound.wav": "the file has no video stream",
        "absent.mp4": "no such file",
    }
    for name, cause in causes.items():
        with pytest.raises((ValueError, FileNotFoundError), match=f"{name}: {cause}"):
            read_video(tmp_path / name)


def test_a_noise_file_keeps_the_noise_and_its_settings(tmp_path):
    noise, path = torch.randn(4, 3, 5, 6).transpose(0, 1), tmp_path / "noise.safetensors"
    save_noise(path, noise, model="ltx", seed=7, degradation=0.5, note=None)
    assert torch.equal(load_noise(path), noise)
    assert torch.equal(safetensors.torch.load_file(path)["noise"], noise)
    settings = load_noise_settings(path)
    assert settings.pop("flowwarp_version")
    assert settings == {
        "format_version": "1",
        "layout": "TCHW",
        "model": "ltx",
        "seed": "7",
        "degradation": "0.5",
    }


def test_what_is_not_a_noise_file_is_named_with_the_cause(tmp_path):
    noise = torch.zeros(1, 1, 2, 2)
    save_file = safetensors.torch.save_file
    save_file({"noise": noise}, tmp_path / "newer", {"format_version": "2"})
    save_file({"weight": noise}, tmp_path / "other")
    save_file({"noise": noise[0]}, tmp_path / "flat")
    torch.save(noise, tmp_path / "pickle")
    (tmp_path / "cut").write_bytes((tmp_path / "flat").read_bytes()[:-1])
    causes = {
        "newer": "upgrade flowwarp",
        "other": "noise",
        "flat": "shape",
        "pickle": "not a whole",
        "cut": "not a whole",
    }
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
            load_noise(tmp_path / name)


def test_a_failed_write_keeps_the_earlier_file_and_leaves_nothing_behind(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "noise.safetensors"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match=r"No space left on device: '.*noise\.safetensors'"):
        save_noise(path, torch.zeros(1, 1, 2, 2))
    with pytest.raises(KeyboardInterrupt), atomic_write(path):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"earlier"


def test_writing_follows_a_link_and_never_replaces_a_special_file(tmp_path):
    (tmp_path / "link").symlink_to("real")
    save_noise(tmp_path / "link", torch.ones(1, 1, 1, 1))
    assert load_noise(tmp_path / "real") == 1
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        save_noise(tmp_path / "pipe", torch.ones(1, 1, 1, 1))
