"""Flow files as a clip's motion, fitted to a size and a length as a video is."""

import math
import warnings
from fractions import Fraction
from pathlib import Path

import numpy as np
from torch import Tensor

from flowwarp.flow.fields import Flow, FlowPair, compose, resize_flow, shrunk_to
from flowwarp.flow.files import ExrVectors
from flowwarp.flow.inverse import invert, with_inverse
from flowwarp.flow.series import Stored, open_stored
from flowwarp.media.arrays import Array
from flowwarp.media.clips import Excerpt
from flowwarp.media.images import BACKGROUND, centre_crop


class FlowSequence:
    """Too few flows for `count` frames are slowed down, so a lone flow is the whole motion."""

    def __init__(
        self,
        path: Path,
        size: tuple[int, int],
        count: int,
        excerpt: Excerpt,
        backward_path: Path | None = None,
        exr_vectors: ExrVectors | None = None,
    ) -> None:
        self.size, self.count = size, count
        self.forward, self.backward = open_stored(path, exr_vectors)
        if backward_path is not None:
            self.backward = open_stored(backward_path, exr_vectors)[0]
            if self.backward.gaps != self.forward.gaps:
                raise ValueError(
                    f"{backward_path}: it has {self.backward.gaps} flows, and {path} has "
                    f"{self.forward.gaps}"
                )
        self.used = excerpt.frames(path, self.forward.gaps + 1, count)
        self.trimmed = self.used.stop <= self.forward.gaps
        self.slowed = excerpt.lacks_frames(self.used, count)
        self.shape: tuple[int, ...] | None = None
        self.recent: dict[object, Flow] = {}  # a slowed flow serves several steps, both ways

    def frame(self, _index: int) -> Array:
        return np.full((*self.size, 3), BACKGROUND, np.uint8)

    def fitted(self, stored: Stored, gap: int, limit: tuple[int, int]) -> Flow:
        if (key := (stored, gap, limit)) not in self.recent:
            self.recent = dict([*self.recent.items()][-1:]) | {key: self.read_fitted(*key)}
        return self.recent[key]

    def read_fitted(self, stored: Stored, gap: int, limit: tuple[int, int]) -> Flow:
        name, flow = stored.read(gap)
        if flow[0].isnan().all():
            warnings.warn(f"{name}: all of a flow is unknown", stacklevel=1)
        self.shape = self.shape or tuple(flow.shape[1:])
        if flow.shape[1:] != self.shape:
            sizes = *flow.shape[1:], *self.shape
            raise ValueError(
                "{}: it is {}x{}, and the flows before it are {}x{}".format(name, *sizes)
            )
        return shrunk_to(
            flow[None, :, *centre_crop(self.shape, self.size).slices].contiguous(), limit
        )

    def between(
        self, stored: Stored, start: Fraction, end: Fraction, limit: tuple[int, int]
    ) -> Tensor:
        """From one time to another, counted in stored frames, forward or backward."""
        gaps = range(math.floor(min(start, end)), math.ceil(max(start, end)))

        def part(gap: int) -> Flow:
            flow = self.fitted(stored, gap, limit)
            into = (time - gap if start < end else gap + 1 - time for time in (start, end))
            done, due = (min(max(float(share), 0), 1) for share in into)
            if done == 0:
                return flow if due == 1 else Flow(flow.values * due)
            # Each point goes on along its straight line, from where it has got to.
            return Flow(invert(Flow(flow.values * done)) * (1 - due / done))

        return compose(map(part, gaps if start < end else reversed(gaps)))

    def motion(self, first: int, last: int, size: tuple[int, int]) -> FlowPair:
        pace = Fraction(len(self.used) - 1, self.count - 1)
        start, end = (self.used.start + frame * pace for frame in (first, last))
        if start == end:
            raise ValueError("the part that was asked for holds no flow")
        ahead = self.between(self.forward, start, end, size)
        if self.backward is None:
            return next(with_inverse(ahead, size).split(1, size))
        back = self.between(self.backward, end, start, size)
        return FlowPair(resize_flow(ahead, size), resize_flow(back, size))
