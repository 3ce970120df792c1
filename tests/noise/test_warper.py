import copy
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import safetensors.torch
import torch
from samples import assert_white, correlation, uniform, zoom

import flowwarp
from flowwarp import NoiseWarper


def test_it_follows_the_flow_and_stays_white_for_a_hundred_steps():
    warper = NoiseWarper(4, 64, 80, seed=1)
    first = warper.noise
    assert torch.equal(warper.step(uniform(2, 0, 64, 80))[..., 2:], first[..., :-2])
    for index in range(100):
        noise = warper.step(zoom(1.03 if index % 20 < 10 else 0.97, 64, 80))
    assert torch.equal(noise, warper.noise)
    assert_white(noise)


def test_flows_may_be_arrays_of_any_float_type():
    flow = uniform(1.5, -1, 8, 9)
    forms = flow, flow.half(), flow.double().numpy(), flow.numpy()[:, ::-1]
    first, *others = (NoiseWarper(2, 8, 9, seed=0).step(form, -form) for form in forms)
    assert all(torch.equal(first, other) for other in others)


def test_changing_a_returned_frame_or_a_refused_step_leaves_it_as_it_was():
    warper, twin = (NoiseWarper(2, 8, 9, seed=0) for _ in range(2))
    flow = torch.randn(2, 8, 9)
    warper.noise.mul_(5)
    warper.step(flow).mul_(5)
    with pytest.raises(ValueError, match="channels-last"):
        warper.step(torch.zeros(8, 9, 2))
    twin.step(flow)
    assert torch.equal(warper.step(flow), twin.step(flow))


def test_a_returned_frame_is_the_callers_own_however_it_is_used():
    warper = NoiseWarper(2, 8, 9, seed=0)
    expected = warper.noise + 0
    warper.noise.numpy()[:] = 0
    warper.noise.share_memory_().zero_()
    torch.from_dlpack(warper.noise).zero_()
    warper.noise.resize_(999).zero_()
    assert torch.equal(pickle.loads(pickle.dumps(warper.noise)), expected)
    assert torch.equal(copy.deepcopy(warper).noise, expected)


def test_it_works_after_being_sent_to_another_process():
    warper = NoiseWarper(2, 8, 9, seed=0)
    received = pickle.loads(ForkingPickler.dumps(warper))  # which moves it to shared memory
    assert torch.equal(received.noise, warper.noise)


def test_a_step_compiles_whole():
    warper, twin = (NoiseWarper(2, 8, 9, seed=0) for _ in range(2))
    step = torch.compile(warper.step, fullgraph=True, backend="aot_eager")
    for flow in torch.randn(3, 2, 8, 9):
        assert torch.equal(step(flow), twin.step(flow))


def test_a_warper_never_writes_to_memory_that_a_copy_may_share():
    warper = NoiseWarper(1, 4, 4)
    before = warper.noise
    copy.copy(warper).step(torch.ones(2, 4, 4))
    assert torch.equal(warper.noise, before)


def test_inference_mode_may_come_and_go():
    with torch.inference_mode():
        warper = NoiseWarper(1, 4, 4)
    assert torch.equal(warper.noise, warper.step(torch.zeros(2, 4, 4)))


def test_it_resumes_exactly_from_a_saved_state(tmp_path):
    flows = torch.randn(6, 2, 20, 30)
    warper = NoiseWarper(3, 20, 30)
    for flow in flows[:3]:
        warper.step(flow)
    safetensors.torch.save_file(warper.state_dict(), tmp_path / "state")
    resumed = NoiseWarper(3, 20, 30, seed=0)
    resumed.load_state_dict(safetensors.torch.load_file(tmp_path / "state"))
    assert resumed.seed == warper.seed
    for flow in flows[3:]:
        assert torch.equal(resumed.step(flow), warper.step(flow))
    with pytest.raises(ValueError, match=r"noise has shape \[3, 20, 30\]"):
        NoiseWarper(3, 20, 31).load_state_dict(warper.state_dict())
    with pytest.raises(ValueError, match="lacks noise, density"):
        warper.load_state_dict({})


def test_a_given_seed_repeats_and_leaves_global_state_alone():
    before = torch.get_rng_state()
    assert torch.equal(
        NoiseWarper(1, 9, 9, seed=2**63 - 1).noise, NoiseWarper(1, 9, 9, seed=2**63 - 1).noise
    )
    assert torch.equal(torch.get_rng_state(), before)


def test_a_drawn_seed_follows_manual_seed_and_differs_between_ranks(monkeypatch):
    def two_frames(rank):
        monkeypatch.setenv("RANK", str(rank))
        torch.manual_seed(3)
        return torch.stack([NoiseWarper(4, 32, 32).noise for _ in range(2)])

    first = two_frames(0)
    assert torch.equal(first, two_frames(0))
    assert abs(correlation(first[0], first[1])) < 0.06
    assert abs(correlation(first, two_frames(1))) < 0.06


@pytest.mark.parametrize(
    ("seed", "error"), [(-1, ValueError), (2**63, ValueError), (1.5, TypeError)]
)
def test_a_bad_seed_is_refused(seed, error):
    with pytest.raises(error, match="seed must be"):
        NoiseWarper(1, 4, 4, seed=seed)


@pytest.mark.parametrize(("gamma", "kept"), [(0, 1), (0.2, 0.970), (0.5, 0.707), (1, 0)])
def test_degrade_keeps_unit_variance_and_the_stated_correlation(gamma, kept):
    noise = torch.randn(16, 96, 96)
    original = noise.clone()
    degraded = flowwarp.degrade(noise, gamma)
    assert_white(degraded)
    assert correlation(noise, degraded) == pytest.approx(kept, abs=0.015)
    assert torch.equal(noise, original)


def test_degrade_keeps_the_dtype_and_uses_only_the_given_generator():
    noise = torch.randn(4, 8, 8).bfloat16()
    before = torch.get_rng_state()
    first, second = (
        flowwarp.degrade(noise, 0.5, generator=torch.Generator().manual_seed(1)) for _ in "12"
    )
    assert first.dtype == torch.bfloat16
    assert torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(flowwarp.degrade(noise, 0), noise)


@pytest.mark.parametrize("gamma", [-0.1, 1.1, float("nan")])
def test_degrade_refuses_a_level_outside_zero_to_one(gamma):
    with pytest.raises(ValueError, match="from 0 to 1"):
        flowwarp.degrade(torch.randn(3), gamma)
