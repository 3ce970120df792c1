"""Flow from a function that the user supplies."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from flowwarp.flow.fields import FlowPair, resize_flow
from flowwarp.media.arrays import as_tensor
from flowwarp.media.images import Frame, on_device
from flowwarp.spec import Size

# Takes two uint8 [3, H, W] frames, and returns the [2, h, w] flow from the first to the second.
type FlowFunction = Callable[[Tensor, Tensor], Any]


def ask_function(
    function: FlowFunction,
    device: torch.device,
    groups: Sequence[Sequence[Frame]],
    size: Size,
) -> FlowPair:
    def ask(*pair: Frame) -> Tensor:
        planes = (on_device(frame, device).movedim(-1, 0) for frame in pair)
        # The function gets copies, so it may change them.
        copies = (frame.clone(memory_format=torch.contiguous_format) for frame in planes)
        with torch.no_grad():
            flow = as_tensor(function(*copies), "the flow function's result")
        if flow.dim() != 3 or len(flow) != 2 or flow.numel() == 0:
            raise ValueError(f"the flow function must return [2, h, w], got {list(flow.shape)}")
        return resize_flow(flow.to(device, torch.float32, copy=True)[None], size)

    both = [(ask(frames[0], frames[-1]), ask(frames[-1], frames[0])) for frames in groups]
    forward, backward = map(torch.cat, zip(*both, strict=True))
    return FlowPair(forward, backward)
