"""The motion of a clip, whose flow is estimated while it is decoded."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from flowwarp.flow.estimators import STILL_THRESHOLD, Estimate, Estimator
from flowwarp.flow.estimators.function import FlowFunction
from flowwarp.flow.fields import FlowPair, resize_flow
from flowwarp.media.arrays import Array
from flowwarp.media.clips import Clip, open_clips
from flowwarp.media.excerpt import Excerpt
from flowwarp.media.files import PathLike
from flowwarp.media.images import Frame, on_host
from flowwarp.motion.base import CPU, Motion, Step, Time
from flowwarp.motion.chained import record
from flowwarp.spec import LatentSpec, Size, spec_of


def groups_of(frames: Iterable[Frame], stride: int) -> Iterator[list[Frame]]:
    """Runs of `stride + 1` frames, each starting with the last of the run before."""
    group = []
    for frame in frames:
        group.append(frame)
        if len(group) > stride:
            yield group
            group = [frame]


def picture_of(held: Mapping[int, Frame], index: int) -> Array:
    return on_host([held[index]])[0]


class EstimatedMotion(Motion):
    """Holds only the few frames that it is working on, so every pass decodes and estimates anew."""

    has_pictures = True

    def __init__(
        self,
        clips: Sequence[Clip],
        estimate: Estimate,
        *,
        is_batch: bool = False,
        reads_ahead: bool = True,
    ) -> None:
        self.clips, self.estimate, self.reads_ahead = clips, estimate, reads_ahead
        self.items, self.is_batch, clip = len(clips), is_batch, clips[0]
        self.size, self.num_frames = clip.size, clip.count
        self.seconds, self.trimmed, self.slowed = clip.seconds, clip.trimmed, clip.slowed
        self.first: Frame | None = None  # kept from the last pass, for an image-to-video model

    def frame(self, index: int) -> Array:
        if index or (frame := self.first) is None:
            frame = next(itertools.islice(self.clips[0].read(), index, None))
        return on_host([frame])[0]

    def steps(self, stride: int, size: Size, device: torch.device = CPU) -> Iterator[Step]:
        groups = zip(*(groups_of(clip.read(), stride) for clip in self.clips), strict=True)
        length = self.chunk_length(math.prod(self.size), size, device) if self.reads_ahead else 1
        frames = range(stride + 1)
        while chunk := list(itertools.islice(groups, length)):
            if frames.start == 0:
                self.first = chunk[0][0][0]
            pairs = self.estimate(list(itertools.chain(*chunk)), size).split(self.items)
            for items, pair in zip(chunk, pairs, strict=True):
                held = dict(zip(frames, items[0], strict=True))
                yield Step(frames, pair.to(device), functools.partial(picture_of, held))
                frames = range(frames[-1], frames.stop + stride)

    def flows(self, times: Sequence[Time], size: Size, device: torch.device) -> Iterator[FlowPair]:
        return record(self, self.steps(self.stride, size, device)).flows(times, size, device)

    def within(self, step: Step, frame: int, size: Size) -> FlowPair:
        share = step.frames.index(frame) / (len(step.frames) - 1)
        return step.flows.resized(size).each(lambda flow: flow * share)

    def frame_flows(self, step: Step, size: Size) -> Tensor:
        pairs = list(itertools.pairwise(map(step.picture, step.frames)))
        return resize_flow(self.estimate(pairs, size).forward, size)


def estimate_motion(
    video: Any,
    model: str | LatentSpec = "cogvideox",
    *,
    size: Sequence[int] | None = None,
    num_frames: int | None = None,
    start: float = 0.0,
    duration: float | None = None,
    fps: float | None = None,
    whole_clip: bool = False,
    flow: str | FlowFunction | None = None,
    still_threshold: float = STILL_THRESHOLD,
    raft_weights: PathLike | None = None,
    step_per_frame: bool = False,
    device: torch.device | str | None = None,
) -> Motion:
    """Estimate how a video moves, once, so that `warp_motion` can draw noise from it many times.

    The arguments are those of `warp_video`. The model sets the size and length that a file is
    fitted to, and how many frames make a step. The result holds their flows, and no pictures.
    """
    excerpt, estimator, spec = Excerpt.among(locals()), Estimator.among(locals()), spec_of(model)
    motion = open_video(video, spec, excerpt, estimator, device)
    spec.latent_frames(motion.num_frames)
    stride = 1 if step_per_frame else spec.temporal
    return record(motion, motion.steps(stride, spec.noise_size(motion.size), motion.device))


def open_video(
    video: Any,
    spec: LatentSpec,
    excerpt: Excerpt,
    estimator: Estimator,
    device: torch.device | str | None,
) -> Motion:
    """Opens a video without decoding it. By default its flow is estimated where its tensor is."""
    clips, is_batch = open_clips(video, excerpt, spec)
    place = torch.device(getattr(video, "device", CPU) if device is None else device)
    motion = EstimatedMotion(clips, estimator.build(place), is_batch=is_batch)
    motion.device = place
    return motion
