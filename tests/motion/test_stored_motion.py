"""Motion files, and the dict of tensors that rides in a trainer's cache."""

from pathlib import Path

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import panning, uniform, zoom
from torch.utils.data import default_collate

import flowwarp
from flowwarp import (
    load_motion,
    motion_from_flows,
    motion_from_tensors,
    motion_to_tensors,
    save_motion,
    warp_motion,
)
from flowwarp.flow.quantize import dequantize, quantize
from flowwarp.metrics import motion_score

SIZE = 64, 96


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def half_known(dx=2):
    flows = uniform(dx, 0, *SIZE).repeat(8, 1, 1, 1)
    flows[..., 48:] = torch.nan
    return motion_from_flows(flows)


def test_81_frames_of_480x832_take_at_most_1_2_megabytes():
    save_motion("m", flowwarp.estimate_motion(panning(81, 480, 832, 1), "wan2.1"))
    assert Path("m").stat().st_size <= 1.2e6
    motion = load_motion("m")
    assert (motion.size, motion.num_frames, motion.stride) == ((480, 832), 81, 4)


def test_a_saved_motion_is_followed_as_well_as_the_original():
    flows = (zoom(1.01, 256, 384) + uniform(0.7, 0.3, 256, 384)).expand(16, -1, -1, -1)
    spec, motion = flowwarp.LatentSpec(64, 8, 4), motion_from_flows(flows)
    save_motion("m", motion, stride=4)
    noises = (warp_motion(m, spec, seed=0) for m in (motion, load_motion("m")))
    before, after = (motion_score(noise[0], noise[-1], flows, 3) for noise in noises)
    assert before > 0.85
    assert after == pytest.approx(before, abs=0.02)


def test_the_tensors_are_finite_and_unknown_flow_survives_them():
    tensors = motion_to_tensors(half_known(0))
    assert all(type(t) is torch.Tensor and t.isfinite().all() for t in tensors.values())
    safetensors.torch.save_file(tensors, "cache")
    noise = warp_motion(safetensors.torch.load_file("cache"), seed=0)
    assert torch.equal(noise[1, ..., :5], noise[0, ..., :5])
    assert not (noise[1, ..., 6:] == noise[0, ..., 6:]).any()
    save_motion("m", half_known(0))
    assert torch.equal(warp_motion(load_motion("m"), seed=0), noise)


@pytest.mark.parametrize("dtype", [None, torch.float32, torch.bfloat16])
def test_a_collated_batch_gives_each_items_noise(dtype):
    items = [motion_to_tensors(half_known(dx), stride=4) for dx in (2, -4)]
    batch = {name: t.to(dtype=dtype) for name, t in default_collate(items).items()}
    noise = warp_motion(batch | {"caption": ["a", "b"]}, seed=1)
    assert torch.equal(noise, warp_motion([motion_from_tensors(item) for item in items], seed=1))
    assert torch.equal(noise[0], warp_motion(items[0], seed=1))
    save_motion("m", motion_from_tensors(batch))
    assert load_motion("m").items == 2


def test_a_motion_of_one_frame_can_be_stored():
    save_motion("m", flowwarp.estimate_motion(panning(1, *SIZE, 0)))
    assert warp_motion(motion_to_tensors(load_motion("m"))).shape == (1, 16, 8, 12)


def test_a_loaded_motion_does_not_depend_on_its_file():
    save_motion("m", half_known())
    motion = load_motion("m")
    expected = warp_motion(motion, seed=0)
    with Path("m").open("r+b") as file:
        file.write(bytes(Path("m").stat().st_size))
    assert torch.equal(warp_motion(motion, seed=0), expected)


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_damaged_file_is_refused_or_unharmed(place, is_cut):
    save_motion("m", half_known(), stride=4)
    expected, content = warp_motion(load_motion("m"), seed=0), bytearray(Path("m").read_bytes())
    at = int(place**4 * len(content))  # often in the header
    content[at] ^= 0x10
    Path("bad").write_bytes(content[:at] if is_cut else content)
    try:
        outcome = torch.equal(warp_motion(load_motion("bad"), seed=0), expected)
    except ValueError as error:
        outcome = str(error).startswith("bad: ")
    assert outcome


def test_a_later_version_is_refused():
    tensors = motion_to_tensors(half_known())
    with pytest.raises(ValueError, match=r"version is 2.*upgrade flowwarp"):
        motion_from_tensors(tensors | {"version": torch.tensor([2])})
    safetensors.torch.save_file(tensors, "m", {"content": "motion", "format_version": "2"})
    with pytest.raises(ValueError, match=r"version is 2.*upgrade flowwarp"):
        load_motion("m")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop("forward_known"), "lacks the tensors forward_known"),
        (lambda t: t.update(shape=torch.tensor([12, 64, 96])), "equal steps"),
        (lambda t: t.update(shape=torch.tensor([9, 64])), "shape must be"),
        (lambda t: t.update(shape=torch.tensor([9, 64, 10**9])), "pixels"),
        (lambda t: t.update(forward=t["forward"][..., 1:]), "shape of its flow"),
    ],
)
def test_a_dict_that_is_not_whole_is_refused(change, message):
    change(tensors := motion_to_tensors(half_known()))
    with pytest.raises(ValueError, match=message):
        motion_from_tensors(tensors)


def test_noise_and_motion_files_are_not_taken_for_each_other():
    save_motion("m", half_known())
    flowwarp.save_noise("n", torch.randn(1, 1, 2, 2))
    with pytest.raises(ValueError, match="load_motion"):
        flowwarp.load_noise("m")
    with pytest.raises(ValueError, match="load_noise"):
        load_motion("n")


@given(
    st.integers(1, 20), st.integers(1, 20), st.sampled_from([0, 1e-3, 1, 300]), st.integers(0, 99)
)
def test_a_quantized_flow_keeps_its_unknowns_and_is_within_its_stated_error(
    height, width, scale, seed
):
    draws = torch.randn(2, 3, 2, height, width, generator=torch.Generator().manual_seed(seed))
    flow = (2.5 + scale * draws[0]).half().float().where(draws[1] < 1, torch.nan)
    error = (flow.nan_to_num(2.5).max() - flow.nan_to_num(2.5).min()).item() / 500
    torch.testing.assert_close(
        dequantize(*quantize(flow)), flow, atol=error, rtol=0, equal_nan=True
    )


@pytest.mark.parametrize(
    ("edit", "stride"), [(lambda m: m.cut(0, None, 2), 2), (lambda m: m.retime(5), 1)]
)
def test_a_motion_that_was_sped_up_keeps_every_step(edit, stride):
    zigzag = torch.stack([uniform(dx, 0, *SIZE) for dx in (2, -2, 2, -2) for _ in range(4)])
    stepped = motion_from_tensors(motion_to_tensors(motion_from_flows(zigzag), stride=4))
    save_motion("m", edit(stepped))
    steps = load_motion("m").steps(stride, SIZE)
    assert [step.flows.forward[0, 0, 30, 40].item() for step in steps] == [8, -8, 8, -8]


def test_the_default_dtype_changes_nothing():
    def noise():
        save_motion("m", motion.crop(3, 5, 48, 64))
        return warp_motion(load_motion("m"), seed=0)

    motion = motion_from_flows(zoom(1.02, *SIZE).expand(4, -1, -1, -1))
    expected = noise()
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert torch.equal(noise(), expected)
    finally:
        torch.set_default_dtype(torch.float32)
