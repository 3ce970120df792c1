"""Flow files as a clip's motion, fitted to a size and a length as a video is."""

import functools
import itertools
import math
import re
import warnings
from collections.abc import Callable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from flowwarp.media import flow_files
from flowwarp.media.clips import Excerpt
from flowwarp.media.files import IMAGE_SUFFIXES
from flowwarp.media.flow_files import FLOW_SUFFIXES, ExrVectors, as_flow, read_flow
from flowwarp.media.frames import BACKGROUND, Array
from flowwarp.media.images import centre_crop, list_files
from flowwarp.motion.fields import Flow, Motion, compose, resize_flow, shrunk_to
from flowwarp.motion.inverse import invert, with_inverse


class Stored(NamedTuple):
    """A flow for each gap between frames. It is read when it is asked for."""

    gaps: int
    read: Callable[[int], tuple[object, Tensor]]  # its name, and [2, H, W]


def flow_paths(path: Path) -> list[Path]:
    """The flow files that a path is or holds, in order. A clip or its frames give none."""
    if not path.is_dir():
        return [path] if is_flow_file(path) else []
    paths = list_files(path, FLOW_SUFFIXES)
    if 2 * len(paths) < len(list_files(path, IMAGE_SUFFIXES)):  # frames, with a stray array
        paths = list_files(path, [".png"])
    return paths if paths and is_flow_file(paths[0]) else []


def check_series(paths: Sequence[Path]) -> None:
    """Flows that are mixed with others, or that lack one, would add up to the wrong motion."""
    kinds = {re.sub(r"\d+", "#", path.name.casefold()): path.name for path in reversed(paths)}
    if len(kinds) > 1:
        names = " and ".join(sorted(kinds.values())[:2])
        raise ValueError(f"{paths[0].parent}: {names} are not of one series; keep the flows apart")
    numbers = [[int(digits) for digits in re.findall(r"\d+", path.name)] for path in paths]
    strides = [[b - a for a, b in zip(*pair, strict=True)] for pair in itertools.pairwise(numbers)]
    for path, stride in zip(paths, strides, strict=False):
        if stride != min(strides):
            raise ValueError(f"{path}: the flow that is numbered after it is missing")


def is_flow_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    return (
        flow_files.kitti_planes(path) is not None if suffix == ".png" else suffix in FLOW_SUFFIXES
    )


def open_stored(path: Path, vectors: ExrVectors | None) -> tuple[Stored, Stored | None]:
    """The flows, and the backward ones if the same files have them."""
    if not (paths := flow_paths(path)):
        raise ValueError(f"{path}: not a flow file or a folder of them")
    check_series(paths)
    suffix = paths[0].suffix.lower()
    if suffix == ".npy" and len(paths) == 1:
        stack = flow_files.array_flows(paths[0])
        return Stored(len(stack), lambda gap: (paths[0], as_flow(stack[gap]))), None
    if suffix != ".exr" or len(paths) == 1:
        return Stored(
            len(paths), lambda gap: (paths[gap], read_flow(paths[gap], exr_vectors=vectors))
        ), None

    # A renderer writes a file for each frame, which has the way on and the way back.
    both = functools.lru_cache(8)(lambda frame: flow_files.exr_flows(paths[frame], vectors))

    def read(backward: bool, gap: int) -> tuple[object, Tensor]:
        if (planes := both(gap + backward)[backward]) is None:
            way = "backward" if backward else "forward"
            raise ValueError(f"{paths[gap + backward]}: it has no {way} vectors")
        return paths[gap + backward], as_flow(planes)

    forward, back = (Stored(len(paths) - 1, functools.partial(read, b)) for b in (False, True))
    return forward, None if both(1)[1] is None else back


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

    def motion(self, first: int, last: int, size: tuple[int, int]) -> Motion:
        pace = Fraction(len(self.used) - 1, self.count - 1)
        start, end = (self.used.start + frame * pace for frame in (first, last))
        if start == end:
            raise ValueError("the part that was asked for holds no flow")
        ahead = self.between(self.forward, start, end, size)
        if self.backward is None:
            return next(with_inverse(ahead, size).split(1, size))
        back = self.between(self.backward, end, start, size)
        return Motion(resize_flow(ahead, size), resize_flow(back, size))
