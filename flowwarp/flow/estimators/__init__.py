"""Choosing a flow estimator, and running it along a clip."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from flowwarp.flow.estimators.dis import Dis
from flowwarp.flow.fields import FlowPair, resize_flow
from flowwarp.media.arrays import as_tensor
from flowwarp.media.files import PathLike
from flowwarp.media.images import Frame, on_device

# From groups of frames to the motion between each one's first and last frame: a batch, on the
# estimator's device, on any grid that is fine enough for noise of the given (height, width).
Estimator: TypeAlias = Callable[[Sequence[Sequence[Frame]], tuple[int, int]], FlowPair]
# A user's: two uint8 [3, H, W] frames to the [2, h, w] flow from the first to the second.
FlowFunction: TypeAlias = Callable[[Tensor, Tensor], Any]

ESTIMATORS = ("dis", "raft")
STILL_THRESHOLD = 2.0  # grey levels


def make_estimator(
    flow: str | FlowFunction | None,
    raft_weights: PathLike | None,
    still_threshold: float,
    device: torch.device,
) -> Estimator:
    if not (flow is None or callable(flow) or (isinstance(flow, str) and flow in ESTIMATORS)):
        got = repr(flow) if isinstance(flow, str) else f"a {type(flow).__name__}; see warp_flows"
        raise ValueError(
            f"flow must be {', '.join(map(repr, ESTIMATORS))} or a callable, got {got}"
        )
    if not 0 <= still_threshold <= 255:
        raise ValueError(f"still_threshold must be from 0 to 255, got {still_threshold}")
    if flow == "raft":
        from flowwarp.flow.estimators.raft import Raft

        return Raft(raft_weights, still_threshold, device)
    if raft_weights is not None:
        raise ValueError("RAFT weights were given, but the flow estimator is not 'raft'")
    if callable(flow):
        return functools.partial(ask_function, flow, device)
    return Dis(still_threshold, device)


def ask_function(
    function: FlowFunction,
    device: torch.device,
    groups: Sequence[Sequence[Frame]],
    size: tuple[int, int],
) -> FlowPair:
    def ask(*pair: Frame) -> Tensor:
        planes = (on_device(frame, device).movedim(-1, 0) for frame in pair)
        # Copies, which the function may change.
        copies = (frame.clone(memory_format=torch.contiguous_format) for frame in planes)
        with torch.no_grad():
            flow = as_tensor(function(*copies), "the flow function's result")
        if flow.dim() != 3 or len(flow) != 2 or flow.numel() == 0:
            raise ValueError(f"the flow function must return [2, h, w], got {list(flow.shape)}")
        return resize_flow(flow.to(device, torch.float32, copy=True)[None], size)

    both = [(ask(frames[0], frames[-1]), ask(frames[-1], frames[0])) for frames in groups]
    forward, backward = map(torch.cat, zip(*both, strict=True))
    return FlowPair(forward, backward)


def groups_of(frames: Iterable[Frame], stride: int) -> Iterator[list[Frame]]:
    """Runs of `stride + 1` frames, each starting with the last of the run before."""
    group = []
    for frame in frames:
        group.append(frame)
        if len(group) > stride:
            yield group
            group = [frame]
