"""Motions whose flows are known from each of some evenly spaced times to the next."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

import torch
from torch import Tensor

from flowwarp.flow.fields import Flow, FlowPair, compose, shrunk_to
from flowwarp.flow.inverse import invert, with_inverse
from flowwarp.motion.base import Motion, Step, Time
from flowwarp.spec import Size


class ChainedMotion(Motion):
    """Composes the flows of its gaps. Within a gap, each point moves along a straight line."""

    has_backward = True  # if not, backward flows are derived from the forward ones

    @abstractmethod
    def link(self, gap: int, is_backward: bool, limit: Size, device: torch.device) -> Flow:
        """Gives the flow across one gap, on a grid that is no finer than `limit`."""

    def position(self, time: Time) -> Time:
        """Converts a time in frames to a time in gaps."""
        return Fraction(time, self.stride)

    def between(self, start: Time, end: Time, limit: Size, device: torch.device) -> Tensor:
        """Gives the flow from one position to another, which may be an earlier one."""
        gaps = range(math.floor(min(start, end)), math.ceil(max(start, end)))

        def part(gap: int) -> Flow:
            flow = self.link(gap, end < start, limit, device)
            into = (time - gap if start < end else gap + 1 - time for time in (start, end))
            done, due = (min(max(float(share), 0), 1) for share in into)
            if done == 0:
                return flow if due == 1 else Flow(flow.values * due)
            # Each point goes on along its straight line, from where it has got to.
            return Flow(invert(Flow(flow.values * done)) * (1 - due / done))

        return compose(map(part, gaps if start < end else reversed(gaps)))

    def pair(self, start: Time, end: Time, size: Size, device: torch.device) -> FlowPair:
        if start == end:
            raise ValueError("the part that was asked for holds no flow")
        forward = self.between(start, end, size, device)
        if not self.has_backward:
            return with_inverse(forward, size)
        return FlowPair(forward, self.between(end, start, size, device))

    def flows(self, times: Sequence[Time], size: Size, device: torch.device) -> Iterator[FlowPair]:
        for start, end in itertools.pairwise(map(self.position, times)):
            yield self.pair(start, end, size, device)


class RecordedMotion(ChainedMotion):
    """Holds the flows of every step in memory, exactly as they were given."""

    def __init__(self, pairs: Sequence[FlowPair], size: Size, num_frames: int) -> None:
        self.pairs, self.size, self.num_frames = pairs, size, num_frames
        if pairs:
            self.stride, self.device = (num_frames - 1) // len(pairs), pairs[0].forward.device

    def link(self, gap: int, is_backward: bool, limit: Size, device: torch.device) -> Flow:
        return shrunk_to(self.pairs[gap][:2][is_backward].to(device), limit)

    def pair(self, start: Time, end: Time, size: Size, device: torch.device) -> FlowPair:
        if start % 1 == 0 and end == start + 1:
            return self.pairs[int(start)].to(device)
        return super().pair(start, end, size, device)


def record(source: Motion, steps: Iterable[Step]) -> Motion:
    """Keeps the flows of one pass over `source`, so that later passes cost next to nothing."""
    motion = RecordedMotion([step.flows for step in steps], source.size, source.num_frames)
    motion.items, motion.is_batch, motion.seconds = source.items, source.is_batch, source.seconds
    return motion
