"""Go-with-the-Flow's output folder, read and written."""

import pickle

import numpy as np
import pytest
import torch
from samples import assert_white, correlation, panning, write_clip

import flowwarp
from flowwarp.cli import main

SMALL = ["--size", "64x96", "--num-frames", "9", "--format", "gwtf"]


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_clip(tmp_path / "clip.mp4", panning(9, 64, 96, 2))


def test_the_originals_array_is_reduced_as_the_original_does(tmp_path):
    stored = torch.randn(49, 6, 9, 16).half()
    np.save("noises.npy", stored.numpy())
    frames = stored.float().movedim(-1, 1)
    edges = [0, 3, 7, 11, 15, 18, 22, 26, 30, 33, 37, 41, 45, 49]
    blend = torch.stack([group.mean(0) for group in frames.tensor_split(edges[1:-1])])
    assert torch.equal(flowwarp.load_noise(tmp_path), frames[::4])
    assert torch.equal(flowwarp.load_noise("noises.npy"), frames[::4])
    torch.testing.assert_close(flowwarp.load_noise(".", reduction="blend"), blend)
    normalised = flowwarp.load_noise(".", reduction="blend_norm")
    torch.testing.assert_close(normalised, blend / blend.std(2, keepdim=True))
    assert flowwarp.load_noise_settings(".") == {"degradation": "0.0"}


def test_the_folder_has_the_originals_files_and_shapes():
    main(["warp", "clip.mp4", "--format", "gwtf", "-o", "out"])
    noises, flows = np.load("out/noises.npy"), np.load("out/flows_dxdy.npy")
    assert (noises.shape, noises.dtype) == ((49, 60, 90, 16), np.float16)
    assert (flows.shape, flows.dtype) == ((48, 2, 240, 360), np.float16)
    assert flowwarp.read_video("out/input.mp4").shape == (49, 3, 480, 720)
    for frame in torch.from_numpy(noises[[1, 22, 47]]):
        assert_white(frame.movedim(-1, 0))


def test_its_noise_and_flow_follow_the_clip_and_it_reads_back_as_a_noise_file_would():
    main(["warp", "clip.mp4", "-o", "out", "--seed", "3", *SMALL])
    expected = flowwarp.warp_video("clip.mp4", size=(64, 96), num_frames=9, seed=3)
    assert torch.equal(flowwarp.load_noise("out"), expected.half().float())
    noises, flows = (torch.from_numpy(np.load(f"out/{n}.npy")) for n in ("noises", "flows_dxdy"))
    assert flows.movedim(1, 0).flatten(1).median(1).values.tolist() == pytest.approx(
        [1, 0], abs=0.1
    )
    for frame in range(1, 4):  # a quarter of a cell each
        assert correlation(noises[frame], noises[0]) == pytest.approx(1 - frame / 4, abs=0.1)
    picture = flowwarp.diffusion.sampling.fitted_images("out/first_frame.png", (64, 96))
    assert torch.equal(picture, flowwarp.read_video("clip.mp4")[:1])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o .", "already exists"),
        ("-o clip.mp4", "already exists"),
        ("-o out.safetensors", "writes a folder"),
        ("-o out --degradation 0.5", "neither degraded nor reduced"),
        ("-o out --num-frames 1", "more than one frame"),
        ("-o out --preview out.gif", "must end in .mp4"),
    ],
)
def test_a_refusal_leaves_nothing(clip, capsys, flags, message):
    with pytest.raises(SystemExit):
        main(["warp", "clip.mp4", *SMALL, *flags.split()])
    assert message in capsys.readouterr().err
    assert list(clip.parent.iterdir()) == [clip]


def test_an_interrupted_folder_never_appears(clip):
    def interrupt(done, _):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        flowwarp.warp_video(clip, gwtf_folder="out", progress=interrupt)
    assert list(clip.parent.iterdir()) == [clip]


def test_the_folder_is_not_taken_for_a_clip_of_one_image():
    flowwarp.warp_video(panning(5, 32, 32, 1), gwtf_folder="out")
    with pytest.raises(ValueError, match="holds videos, not the frames of one"):
        flowwarp.warp_video("out")


class Touching:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_nothing_is_unpickled(tmp_path):
    (tmp_path / "a_cartridge.pkl").write_bytes(pickle.dumps(Touching()))
    np.save("noises.npy", np.array([Touching()]))
    with pytest.raises(ValueError, match=r"give the folder with noises\.npy"):
        flowwarp.load_noise("a_cartridge.pkl")
    with pytest.raises(ValueError, match="not a whole NumPy array of numbers"):
        flowwarp.load_noise(".")
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("shape", "kept", "message"),
    [
        ((49, 16, 6, 9), None, r"\[T, h, w, 16\], got float16 \[49, 16, 6, 9\]"),
        ((48, 6, 9, 16), None, "45 and 49"),
        ((49, 6, 9, 16), 5000, "not a whole NumPy array"),
        ((49, 6, 9, 16), 4, "not a whole NumPy array"),
    ],
)
def test_a_wrong_array_is_explained(tmp_path, shape, kept, message):
    np.save(path := tmp_path / "noises.npy", np.zeros(shape, np.float16))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=message):
        flowwarp.load_noise(tmp_path)
