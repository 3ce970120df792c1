"""Whole clips stay on their device. torch's meta device stands in for a GPU: it has no values, so
any wait for one is an error there, and copies from the host can be counted."""

import pytest
import safetensors.torch
import torch
from samples import panning
from torch.utils._python_dispatch import TorchDispatchMode

import flowwarp
from flowwarp.flow.estimators.raft import Raft
from flowwarp.kernels import backends
from flowwarp.media.images import fit_image, on_host


class Traffic(TorchDispatchMode):
    """Counts operations and copies between devices. What comes to the host is zeros."""

    operations = copies = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.operations += 1
        if operation is torch.ops.aten.copy_.default:
            self.copies += args[0].device != args[1].device
        if operation is torch.ops.aten._to_copy.default:
            device = kwargs.get("device") or args[0].device
            self.copies += device != args[0].device
            if device.type == "cpu" and args[0].is_meta:
                return torch.zeros_like(args[0], device="cpu")
        return operation(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def _draws_on_meta(monkeypatch):
    monkeypatch.setitem(backends.BACKENDS, "meta", backends.Backend("meta", None, lambda *_: None))
    with flowwarp.backend("meta"):
        yield


def traffic_of(work, *arguments, **options):
    with Traffic() as traffic:
        noise = work(*arguments, seed=0, degradation=0.5, **options)
    assert noise.is_meta
    assert (len(noise), *noise.shape[2:]) == (3, 16, 8, 12)
    return traffic


@pytest.mark.parametrize(("start", "copies"), [("meta", 0), ("cpu", 1)])
def test_flows_go_to_the_device_once_and_nothing_comes_back(start, copies):
    flows = torch.zeros(3, 48, 2, 64, 96, device=start)
    assert traffic_of(flowwarp.warp_flows, flows, device="meta").copies == copies
    given = traffic_of(flowwarp.warp_flows, flows, backward_flows=flows, device="meta")
    assert given.copies == 2 * copies


def test_a_step_more_takes_a_few_operations_more():
    short, long = (
        traffic_of(flowwarp.warp_flows, torch.zeros(3, count, 2, 64, 96, device="meta")).operations
        for count in (4, 48)
    )
    assert (long - short) / 11 < 20


def test_dis_fetches_the_frames_once_and_sends_the_flows_once():
    clips = torch.zeros(3, 17, 3, 80, 100, dtype=torch.uint8, device="meta")
    assert traffic_of(flowwarp.warp_video, clips, size=(64, 96)).copies == 2


@pytest.mark.parametrize(("threshold", "copies"), [(0, 0), (2, 3)])
def test_raft_leaves_the_device_only_to_test_the_evidence(tmp_path, threshold, copies):
    models = pytest.importorskip("torchvision.models.optical_flow")
    safetensors.torch.save_file(models.raft_small().state_dict(), tmp_path / "raft")
    options = {"flow": "raft", "raft_weights": tmp_path / "raft", "still_threshold": threshold}
    clips = torch.zeros(3, 9, 3, 64, 96, dtype=torch.uint8, device="meta")
    flowwarp.warp_video(clips[0, :1], **options)  # loads the model
    # RAFT itself uploads small grids of coordinates.
    raft = Raft(tmp_path / "raft", 0, clips.device)
    with Traffic() as own:
        raft.estimate(clips.new_zeros(6, 2, 128, 128, 3))
    assert traffic_of(flowwarp.warp_video, clips, **options).copies == own.copies + copies


def test_a_flow_function_gets_its_frames_on_the_device():
    clips = torch.zeros(3, 9, 1, 64, 96, dtype=torch.uint8, device="meta")
    assert traffic_of(flowwarp.warp_video, clips, flow=lambda a, b: (b - a)[1:]).copies == 0


@pytest.mark.parametrize("size", [(48, 40), (200, 300)])
def test_a_tensor_is_fitted_as_an_array_is(size):
    frame = panning(1, 96, 128, 0)[0].movedim(0, -1).contiguous()
    difference = fit_image(frame, size).numpy().astype(int) - fit_image(frame.numpy(), size)
    assert abs(difference).mean() < 2.5  # grey levels; a pixel's shift would make it 8


def test_tensors_among_arrays_come_to_the_host_in_order():
    frames = [torch.full((2, 2, 3), value, dtype=torch.uint8) for value in range(4)]
    frames[1] = frames[1].numpy()
    assert [frame[0, 0, 0] for frame in on_host(frames)] == [0, 1, 2, 3]


def test_stored_motion_is_edited_and_warped_on_the_device_that_is_asked_for():
    stored = flowwarp.motion_to_tensors(
        flowwarp.motion_from_flows(torch.ones(2, 8, 2, 32, 48)), stride=4
    )
    motion = flowwarp.motion_from_tensors(stored).crop(0, 8, 32, 32).flip().cut(2, 7)
    noise = flowwarp.warp_motion(motion, device="meta", degradation=[0, 0.5])
    assert (noise.is_meta, noise.shape) == (True, (2, 2, 16, 4, 4))
