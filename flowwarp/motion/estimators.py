"""Choosing a flow estimator, and running it along a clip."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from flowwarp.media.files import PathLike
from flowwarp.media.frames import Array, as_tensor
from flowwarp.motion.fields import Motion

# From a group's RGB frames to the motion between its first and last, with a batch axis of 1.
Estimator: TypeAlias = Callable[[Sequence[Array]], Motion]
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
        from flowwarp.motion.raft import Raft

        return Raft(raft_weights, still_threshold, device)
    if raft_weights is not None:
        raise ValueError("RAFT weights were given, but the flow estimator is not 'raft'")
    if callable(flow):
        return functools.partial(ask_function, flow, device)
    from flowwarp.motion.dis import Dis

    return Dis(still_threshold)


def ask_function(function: FlowFunction, device: torch.device, frames: Sequence[Array]) -> Motion:
    def ask(first: Array, second: Array) -> Tensor:
        pair = (torch.tensor(f, device=device).movedim(-1, 0).contiguous() for f in (first, second))
        with torch.no_grad():
            flow = as_tensor(function(*pair), "the flow function's result")
        if flow.dim() != 3 or len(flow) != 2 or flow.numel() == 0:
            raise ValueError(f"the flow function must return [2, h, w], got {list(flow.shape)}")
        return flow.float()[None]

    return Motion(ask(frames[0], frames[-1]), ask(frames[-1], frames[0]))


def groups_of(frames: Iterable[Array], stride: int) -> Iterator[list[Array]]:
    """Runs of `stride + 1` frames, each starting with the last of the run before."""
    group = []
    for frame in frames:
        group.append(frame)
        if len(group) > stride:
            yield group
            group = [frame]
