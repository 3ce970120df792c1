"""What moves the noise: clips whose flow is estimated, or a source that knows its motion."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from flowwarp.flow.estimators import Estimator, groups_of
from flowwarp.flow.fields import FlowPair, resize_flow
from flowwarp.media.arrays import Array
from flowwarp.media.clips import Clip
from flowwarp.media.images import Frame, on_host
from flowwarp.noise.latents import Plan
from flowwarp.noise.state import NoiseState


class Step(Protocol):
    """One step of a plan. All but `motion` is of the first item, and is made only if asked for."""

    @property
    def motion(self) -> FlowPair:
        """On the plan's noise grid."""

    def pictures(self) -> Sequence[Array]:
        """Its video frames, with both ends."""

    def part(self, gaps: int) -> FlowPair:
        """The motion through its first `gaps` gaps between frames."""

    def frame_flows(self, size: tuple[int, int]) -> Tensor:
        """[gaps, 2, H, W], from each frame to the next."""


class Driver(Protocol):
    clip: Clip  # the first item's
    items: int

    def steps(self, plan: Plan, device: torch.device) -> Iterator[Step]: ...


def frame_by_frame(field: NoiseState, step: Step) -> Iterator[tuple[Array, NoiseState]]:
    """Each new frame of a step, with the field moved that far. The last is the whole step's."""
    first, *rest = step.pictures()
    if field.steps == 0:
        yield first, field
    for gaps, picture in enumerate(rest, 1):
        forward, backward, _ = step.part(gaps).repeated(1, field.noise.device)
        yield picture, field.moved(forward, backward)


class EstimatedStep(NamedTuple):
    motion: FlowPair
    frames: Sequence[Frame]
    estimate: Estimator

    def pictures(self) -> Sequence[Array]:
        return on_host(self.frames)

    def part(self, gaps: int) -> FlowPair:
        share = gaps / (len(self.frames) - 1)
        return FlowPair(self.motion.forward[:1] * share, self.motion.backward[:1] * share)

    def frame_flows(self, size: tuple[int, int]) -> Tensor:
        return resize_flow(self.estimate(list(itertools.pairwise(self.frames)), size).forward, size)


class Estimated:
    def __init__(self, batch: Sequence[Clip], estimate: Estimator) -> None:
        self.batch, self.estimate = batch, estimate
        self.clip, self.items = batch[0], len(batch)

    def steps(self, plan: Plan, device: torch.device) -> Iterator[Step]:
        groups = zip(*(groups_of(clip.read(), plan.stride) for clip in self.batch), strict=True)
        for steps in plan.chunks(self.items, self.clip.size, device):
            chunk = list(itertools.islice(groups, len(steps)))
            found = self.estimate(list(itertools.chain(*chunk)), plan.noise_size)
            for step, motion in zip(chunk, found.split(self.items, plan.noise_size), strict=True):
                yield EstimatedStep(motion, step[0], self.estimate)
        next(groups, None)  # lets each reader finish, and close its file


class MotionSource(Protocol):
    count: int
    size: tuple[int, int]

    def frame(self, index: int) -> Array: ...

    def motion(self, first: int, last: int, size: tuple[int, int]) -> FlowPair: ...


class KnownStep(NamedTuple):
    motion: FlowPair
    source: MotionSource
    frames: range

    def pictures(self) -> Sequence[Array]:
        return [self.source.frame(index) for index in self.frames]

    def part(self, gaps: int) -> FlowPair:
        if gaps == len(self.frames) - 1:
            return self.motion
        height, width = self.motion.forward.shape[2:]
        return self.source.motion(self.frames[0], self.frames[gaps], (height, width))

    def frame_flows(self, size: tuple[int, int]) -> Tensor:
        pairs = itertools.pairwise(self.frames)
        return torch.cat([self.source.motion(*pair, size).forward for pair in pairs])


class Known:
    items = 1

    def __init__(self, source: MotionSource, trimmed: bool = False, slowed: bool = False) -> None:
        self.source, read = source, functools.partial(map, source.frame, range(source.count))
        self.clip = Clip(read, source.count, source.size, None, trimmed, slowed)

    def steps(self, plan: Plan, device: torch.device) -> Iterator[Step]:
        for first in range(0, plan.num_frames - 1, plan.stride):
            motion = self.source.motion(first, first + plan.stride, plan.noise_size)
            frames = range(first, first + plan.stride + 1)
            yield KnownStep(motion.repeated(1, device), self.source, frames)
