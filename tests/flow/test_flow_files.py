"""Flows that other programs wrote, read alone and warped."""

import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import assert_white, correlation, uniform, write_exr, zoom

import flowwarp
from flowwarp import read_flow
from flowwarp.cli import main
from flowwarp.media.excerpt import Excerpt
from flowwarp.motion.base import CPU
from flowwarp.motion.given import FlowFileMotion


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("flows").mkdir()


def write_flo(name, flow):
    cv2.writeOpticalFlow(name, np.nan_to_num(np.dstack(flow), nan=1e10))


def write_kitti(name, flow):
    known = np.isfinite(flow[0])
    red, green = np.where(known, flow * 64 + 2**15, 0)
    cv2.imwrite(name, np.dstack([known, green, red]).astype(np.uint16))


def write_big_endian_pfm(name, flow):
    pixels = np.dstack([*flow, 0 * flow[0]])[::-1].astype(">f4")
    Path(name).write_bytes(b"PF\r\n%d %d\r\n1.0\r\n" % flow.shape[:0:-1] + pixels.tobytes())


def write_blender(name, flow, backward=None, layer="ViewLayer.Vector.", parts="XYZW"):
    """As Cycles 5.0 was seen to: to the frame before, and from the next, with y up."""
    back = -flow if backward is None else backward
    planes = back[0], -back[1], -flow[0], flow[1]
    write_exr(name, {layer + part: plane for part, plane in zip(parts, planes, strict=True)})


WRITERS = {
    "a.flo": write_flo,
    "a.png": write_kitti,
    "a.pfm": lambda name, f: cv2.imwrite(name, np.dstack([np.zeros_like(f[0]), f[1], f[0]])),
    "B.PFM": write_big_endian_pfm,
    "first.npy": np.save,
    "last.npy": lambda name, flow: np.save(name, np.dstack(flow).astype(">f8")),
    "batch.npy": lambda name, flow: np.save(
        name, np.nan_to_num(flow, nan=np.inf)[None].astype("f2")
    ),
    "blender.exr": write_blender,
    "nuke.exr": lambda name, flow: write_exr(name, {"forward.u": flow[0], "forward.v": -flow[1]}),
}


@pytest.mark.parametrize("name", WRITERS)
@given(st.integers(3, 9), st.integers(3, 9), st.integers(0, 99))
def test_each_format_gives_the_same_flow(name, height, width, seed):
    random = np.random.default_rng(seed)
    flow = (random.integers(-640, 640, (2, height, width)) / 64).astype(np.float32)
    flow[:, 1, 2] = np.nan
    WRITERS[name](name, flow)
    torch.testing.assert_close(
        read_flow(name), torch.from_numpy(flow), equal_nan=True, rtol=0, atol=0
    )


def test_an_exr_with_plain_channels_is_read_only_as_told():
    flow, back = uniform(2, 3, 4, 5), uniform(-1, -4, 4, 5)
    write_blender("a.exr", flow.numpy(), back.numpy(), "", "RGBA")
    with pytest.raises(ValueError, match=r"a.exr: .*only A, B, G, R.*--exr-vectors"):
        read_flow("a.exr")
    assert torch.equal(read_flow("a.exr", exr_vectors="blender"), flow)
    assert torch.equal(read_flow("a.exr", exr_vectors="blender", backward=True), back)
    assert torch.equal(read_flow("a.exr", exr_vectors="y-down"), uniform(-1, 4, 4, 5))
    assert torch.equal(read_flow("a.exr", exr_vectors="y-up"), uniform(-1, -4, 4, 5))


def test_an_exr_is_placed_in_its_display_window():
    windows = {"dataWindow": ((-1, 1), (2, 2)), "displayWindow": ((0, 0), (4, 2))}
    header = {name: tuple(np.int32(corners)) for name, corners in windows.items()}
    values = np.arange(8).reshape(2, 4)
    write_exr("a.exr", {"forward.u": values, "forward.v": values}, **header)
    wanted = np.full((3, 5), np.nan)
    wanted[1:, :3] = values[:, 1:]
    np.testing.assert_array_equal(read_flow("a.exr")[0], wanted)


@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_off_file_is_named(name):
    WRITERS[name](name, np.random.default_rng(0).random((2, 20, 30), np.float32))
    whole = Path(name).read_bytes()
    for length in (0, 3, 11, len(whole) // 2, len(whole) - 20):
        Path(name).write_bytes(whole[:length])
        with pytest.raises(ValueError, match=f"^{name}: "):
            read_flow(name)


def test_what_is_not_a_flow_is_refused_with_the_reason():
    cv2.imwrite("disparity.pfm", np.ones((4, 5), np.float32))
    cv2.imwrite("photo.png", np.full((4, 5, 3), 900, np.uint16))
    np.save("either.npy", np.zeros((2, 5, 2)))
    np.save("depth.npy", np.zeros((4, 5)))
    np.save("pickle.npy", np.array([{}]))
    Path("huge.flo").write_bytes(b"PIEH" + struct.pack("<ii", 10**9, 10**9))
    causes = {
        "disparity.pfm": "one channel",
        "photo.png": "it is a picture",
        "either.npy": "could be",
        "depth.npy": r"got \[4, 5\]",
        "pickle.npy": "not a whole NumPy array",
        "huge.flo": "a picture can have",
        "a.txt": "name ends in",
    }
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"^{name}: .*{cause}"):
            read_flow(name)


def warped(source, *flags):
    main(
        [
            "warp",
            source,
            "-o",
            "n.safetensors",
            *["--size", "64x96", "--num-frames", "9", "--seed", "1"],
            *flags,
        ]
    )
    return flowwarp.load_noise("n.safetensors")


def assert_moved(noise, cells):
    """To the right, by so many cells at each latent frame."""
    for frame, by in zip(noise[1:], cells, strict=True):
        assert correlation(frame[..., by:], noise[0, ..., : 12 - by]) > 0.9
        assert_white(frame)


@pytest.mark.parametrize("name", ["a.flo", "a.png", "a.pfm", "last.npy"])
def test_a_numbered_folder_is_taken_in_order_and_fitted(name, capsys):
    for number in range(1, 13):  # twice as fine as the noise, and wider
        speed = 4 if number <= 4 else 8 if number <= 8 else 12
        WRITERS[name](f"flows/{number}{Path(name).suffix}", uniform(speed, 0, 128, 256).numpy())
    assert_moved(warped("flows"), (1, 3))
    assert "Used only the first 9 frames" in capsys.readouterr().out
    assert_moved(warped("flows", "--start", "0.5"), (2, 5))
    assert_moved(warped("flows", "--whole-clip"), (2, 6))


def test_a_lone_flow_is_the_whole_motion_and_a_stack_is_a_sequence():
    write_flo("a.flo", uniform(16, 0, 32, 48).numpy())
    assert_moved(warped("a.flo", "--preview", "preview.mp4"), (2, 4))
    stack = torch.randn(8, 2, 1, 1).expand(-1, -1, 64, 96)
    np.save("stack.npy", stack)
    assert torch.equal(warped("stack.npy"), flowwarp.warp_flows(stack, seed=1))


def test_a_slowed_flow_adds_up_to_itself():
    np.save("a.npy", zoom(1.5, 64, 96))
    sequence = FlowFileMotion(Path("a.npy"), Excerpt(size=(64, 96), num_frames=9, fps=8))
    forward, backward, _ = next(sequence.flows([4, 8], (64, 96), CPU)).resized((64, 96))
    for found, factor in ((forward, 1.5 / 1.25), (backward, 1.25 / 1.5)):
        assert (found[0] - zoom(factor, 64, 96))[:, 8:-8, 8:-8].abs().max() < 0.01


def test_unknown_flow_gets_new_noise():
    flow = uniform(0, 0, 64, 96)
    flow[..., 48:] = torch.nan
    write_kitti("a.png", flow.numpy())
    noise = warped("a.png")
    assert torch.equal(noise[2, ..., :6], noise[0, ..., :6])
    assert abs(correlation(noise[2, ..., 6:], noise[1, ..., 6:])) < 0.15


def test_backward_flows_come_from_a_renderers_files_or_from_another_folder():
    forward, backward = torch.randn(2, 9, 2, 1, 1).expand(-1, -1, -1, 64, 96)
    wanted = flowwarp.warp_flows(forward[:-1], backward_flows=backward[1:], seed=1)
    for number, pair in enumerate(zip(forward.numpy(), backward.numpy(), strict=True)):
        write_blender(f"flows/{number:04}.exr", *pair)
    assert torch.equal(warped("flows"), wanted)
    np.save("forward.npy", forward[:-1])
    np.save("backward.npy", backward[1:])
    assert torch.equal(warped("forward.npy", "--backward-flows", "backward.npy"), wanted)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("1.flo 2.flo 3.flo", "2.flo: it is 8x9, and the flows before it are 8x8"),
        ("1.flo 2.npy", "1.flo and 2.npy are not of one series"),
        ("0_fwd.flo 0_bwd.flo 1_fwd.flo", "0_bwd.flo and 0_fwd.flo are not of one series"),
        ("1.flo 3.flo 4.flo", "1.flo: the flow that is numbered after it is missing"),
    ],
)
def test_flows_that_are_not_one_whole_series_are_refused(capsys, names, message):
    for index, name in enumerate(names.split()):
        write_flo(f"flows/{name}", np.zeros((2, 8, 8 + index), np.float32))
    with pytest.raises(SystemExit):
        warped("flows")
    assert message in capsys.readouterr().err


def test_frames_with_a_stray_array_are_frames():
    for index in range(3):
        cv2.imwrite(f"flows/{index}.png", np.zeros((8, 12), np.uint8))
    np.save("flows/poses.npy", np.zeros((3, 17)))
    noise = warped("flows")
    assert torch.equal(noise[0], noise[2])
