"""Motion from flows that the user has, in tensors or in files."""

import functools
import warnings
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flowwarp.flow.fields import Flow, FlowPair, checked_flows, compose, shrunk_to
from flowwarp.flow.files import ExrVectors
from flowwarp.flow.inverse import with_inverse
from flowwarp.flow.series import Series, open_series
from flowwarp.media.excerpt import Excerpt
from flowwarp.media.images import centre_crop
from flowwarp.media.limits import check_size
from flowwarp.motion.base import Motion, Time
from flowwarp.motion.chained import ChainedMotion
from flowwarp.spec import Size


def as_link(flows: Tensor, limit: Size) -> Flow:
    """Joins the leading axes of [..., 2, H, W] flows into one batch."""
    return shrunk_to(flows.flatten(0, -4).float().contiguous(), limit)


class TensorMotion(ChainedMotion):
    def __init__(self, forward: Tensor, backward: Tensor | None, size: Size | None) -> None:
        """The flows are [T-1, 2, H, W], or a batch of those. They are not copied."""
        self.is_batch, self.has_backward = forward.dim() == 5, backward is not None
        self.ways = [f if self.is_batch else f[None] for f in (forward, backward) if f is not None]
        self.items, gaps, _, height, width = self.ways[0].shape
        self.size, self.num_frames, self.device = size or (height, width), gaps + 1, forward.device

    def link(self, gap: int, is_backward: bool, limit: Size, device: torch.device) -> Flow:
        return as_link(self.ways[is_backward][:, gap].to(device), limit)

    def flows(self, times: Sequence[Time], size: Size, device: torch.device) -> Iterator[FlowPair]:
        if not isinstance(times, range):
            yield from super().flows(times, size, device)
            return
        # Evenly spaced steps go to the device several at a time, and are composed as one batch.
        length = self.chunk_length(self.ways[0].shape[-2:].numel(), size, device)
        for at in range(0, len(times) - 1, length):
            part = slice(times[at], times[at : at + length + 1][-1])
            ways = [
                way[:, part].to(device).unflatten(1, (-1, times.step)).transpose(0, 2)
                for way in self.ways
            ]
            forward = compose(as_link(flows, size) for flows in ways[0])
            if self.has_backward:
                backward = compose(as_link(flows, size) for flows in reversed(ways[1].unbind()))
                yield from FlowPair(forward, backward).split(self.items)
            else:
                yield from with_inverse(forward, size).split(self.items)


def motion_from_flows(
    flows: Any, backward_flows: Any = None, *, size: Sequence[int] | None = None
) -> Motion:
    """Make a motion from flows that you have. The arguments are those of `warp_flows`."""
    forward = checked_flows(flows, "flows")
    backward = None if backward_flows is None else checked_flows(backward_flows, "backward_flows")
    if backward is not None and backward.shape != forward.shape:
        raise ValueError(
            f"backward_flows must have the shape of flows, {list(forward.shape)}, "
            f"got {list(backward.shape)}"
        )
    return TensorMotion(forward, backward, None if size is None else check_size(size))


def read_fitted(size: Size, seen: dict[str, Any], series: Series, gap: int, limit: Size) -> Flow:
    """Reads one flow, cropped to the shape of `size`. `seen` remembers the first one's shape."""
    name, flow = series.read(gap)
    if flow[0].isnan().all():
        warnings.warn(f"{name}: all of a flow is unknown", stacklevel=1)
    if flow.shape[1:] != (shape := seen.setdefault("shape", flow.shape[1:])):
        sizes = *flow.shape[1:], *shape
        raise ValueError("{}: it is {}x{}, and the flows before it are {}x{}".format(name, *sizes))
    return shrunk_to(flow[None, :, *centre_crop(shape, size).slices].contiguous(), limit)


class FlowFileMotion(ChainedMotion):
    """Flow files, fitted as a clip is. Too few are slowed down, so one flow is the whole motion."""

    def __init__(
        self,
        path: Path,
        excerpt: Excerpt,
        backward_path: Path | None = None,
        vectors: ExrVectors | None = None,
    ) -> None:
        assert excerpt.size
        assert excerpt.num_frames
        self.size, self.num_frames = excerpt.size, excerpt.num_frames
        forward, backward = open_series(path, vectors)
        if backward_path is not None:
            backward = open_series(backward_path, vectors)[0]
            if backward.gaps != forward.gaps:
                raise ValueError(
                    f"{backward_path}: it has {backward.gaps} flows, and {path} has {forward.gaps}"
                )
        self.ways, self.has_backward = (forward, backward), backward is not None
        self.used, self.trimmed, self.slowed = excerpt.frames(path, forward.gaps + 1)
        # A flow that is slowed down serves several steps, in both directions.
        self.read = functools.lru_cache(2)(functools.partial(read_fitted, self.size, {}))

    def position(self, time: Time) -> Time:
        return self.used.start + time * Fraction(len(self.used) - 1, max(self.num_frames - 1, 1))

    def link(self, gap: int, is_backward: bool, limit: Size, device: torch.device) -> Flow:
        return self.read(self.ways[is_backward], gap, limit)
