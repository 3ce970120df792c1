"""What every motion can do: give its flows step by step, and be cropped, flipped and cut."""

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowwarp.flow.edits import crop_flow, flip_flow
from flowwarp.flow.fields import FlowPair, resize_flow
from flowwarp.kernels.checks import check_positive
from flowwarp.media.arrays import Array
from flowwarp.media.images import BACKGROUND, Crop, centre_crop
from flowwarp.media.limits import check_num_frames, check_size
from flowwarp.spec import Size

type Time = int | Fraction  # in frames

CPU = torch.device("cpu")
# The flows of several steps are made at once, up to this many pixels. A CPU wants them to stay in
# cache, and a GPU wants few launches.
CPU_CHUNK, GPU_CHUNK = 2**21, 2**23


class Step(NamedTuple):
    """The part of a motion between two frames."""

    frames: range  # with both ends
    flows: FlowPair  # on any grid
    picture: Callable[[int], Array]  # gives the first item's picture at one of those frames


class Motion(ABC):
    """How a picture moves over `num_frames` frames of `size`, which is (height, width).

    A motion knows nothing of models, seeds or latents. Its edits return a new motion, and leave it
    as it was. The edited motion has no pictures.
    """

    size: Size
    num_frames: int
    stride = 1  # frames between the times at which its flows are known; others are interpolated
    items, is_batch, device = 1, False, CPU
    has_pictures = False
    seconds: float | None = None  # from the first frame to the last, if the source has a clock
    trimmed = slowed = False  # the source went on after the last frame, or it was too short

    @abstractmethod
    def flows(self, times: Sequence[Time], size: Size, device: torch.device) -> Iterator[FlowPair]:
        """Yields the flows from each of the rising `times` to the next, one pair at a time.

        They lie on any grid that is fine enough for `size`.
        """

    def frame(self, index: int) -> Array:
        """Gives the first item's picture as uint8 RGB [H, W, 3], or grey if it has none."""
        return np.full((*self.size, 3), BACKGROUND, np.uint8)

    @property
    def fps(self) -> float | None:
        """The rate of its frames on the source's clock, if that has one."""
        return (self.num_frames - 1) / self.seconds if self.seconds else None

    def steps(self, stride: int, size: Size, device: torch.device = CPU) -> Iterator[Step]:
        """Yields a step for every `stride` frames."""
        times = range(0, self.num_frames, stride)
        for first, pair in zip(times, self.flows(times, size, device), strict=False):
            yield Step(range(first, first + stride + 1), pair.to(device), self.frame)

    def within(self, step: Step, frame: int, size: Size) -> FlowPair:
        """Gives the flows from the start of one of its steps to a frame inside it, at `size`."""
        return next(self.flows([step.frames[0], frame], size, self.device)).resized(size)

    def frame_flows(self, step: Step, size: Size) -> Tensor:
        """Gives the first item's flow from each frame of a step to the next, as [T-1, 2, H, W]."""
        pairs = self.flows(step.frames, size, self.device)
        return torch.cat([resize_flow(pair.forward[:1], size) for pair in pairs])

    def chunk_length(self, pixels: int, size: Size, device: torch.device) -> int:
        """Says how many steps to make at once, from input that has `pixels` in a frame."""
        budget = CPU_CHUNK if device.type == "cpu" else GPU_CHUNK
        return max(1, budget // (self.items * max(pixels, math.prod(size))))

    def resize(self, size: Sequence[int]) -> "Motion":
        """Stretch the whole picture to (height, width)."""
        return Edited(self, size=check_size(size))

    def crop(self, top: int, left: int, height: int, width: int) -> "Motion":
        """Keep a box of the picture, as `frames[..., top:top + height, left:left + width]` does."""
        box = Crop(*map(operator.index, (top, left, *check_size((height, width)))))
        if min(box) < 0 or top + height > self.size[0] or left + width > self.size[1]:
            raise ValueError(
                f"a crop of {height}x{width} at row {top} and column {left} does not lie within "
                "the motion, which is {}x{}".format(*self.size)
            )
        change = functools.partial(crop_flow, box=box, picture=self.size)
        return Edited(self, size=box[2:], change=change, is_enlarged=True)

    def fit(self, size: Sequence[int]) -> "Motion":
        """Scale the picture to cover (height, width) and crop its centre, as `read_video` does."""
        box = centre_crop(self.size, check_size(size))
        return (self if box[2:] == self.size else self.crop(*box)).resize(size)

    def flip(self, *, vertical: bool = False) -> "Motion":
        """Mirror the picture from left to right, or else from top to bottom."""
        return Edited(self, change=functools.partial(flip_flow, vertical=vertical))

    def cut(self, start: int = 0, stop: int | None = None, step: int = 1) -> "Motion":
        """Keep some of the frames, as `frames[start:stop:step]` does.

        Start at a multiple of `stride` if you can, because flow within a step is interpolated.
        """
        if not (kept := range(self.num_frames)[start : stop : check_positive("step", step)]):
            raise ValueError(f"the motion has {self.num_frames} frames, and that cut keeps none")
        return Edited(self, num_frames=len(kept), start=kept.start, pace=kept.step)

    def retime(self, num_frames: int) -> "Motion":
        """Play the whole motion over another number of frames."""
        if (count := check_num_frames(num_frames)) > 1 and self.num_frames == 1:
            raise ValueError(f"a motion of one frame cannot be played over {count} frames")
        return Edited(self, num_frames=count, pace=Fraction(self.num_frames - 1, max(count - 1, 1)))

    def __repr__(self) -> str:
        batch = f"{self.items} items, " if self.is_batch else ""
        return "Motion({}{} frames of {}x{})".format(batch, self.num_frames, *self.size)


class Edited(Motion):
    """A view of another motion. Its frame n is the source's frame `start + n * pace`."""

    def __init__(
        self,
        source: Motion,
        *,
        size: Size | None = None,
        num_frames: int | None = None,
        start: int = 0,
        pace: Time = 1,
        change: Callable[[Tensor], Tensor] | None = None,
        is_enlarged: bool = False,
    ) -> None:
        self.source, self.start, self.pace = source, start, pace
        self.change, self.is_enlarged = change, is_enlarged
        self.size, self.num_frames = size or source.size, num_frames or source.num_frames
        self.items, self.is_batch, self.device = source.items, source.is_batch, source.device
        # Its steps must divide its frames, and be no longer than the source's.
        longest = max(1, int(source.stride / (pace or 1)))
        self.stride = max(n for n in range(1, longest + 1) if (self.num_frames - 1) % n == 0)
        self.seconds = float((self.num_frames - 1) * pace / source.fps) if source.fps else None

    def flows(self, times: Sequence[Time], size: Size, device: torch.device) -> Iterator[FlowPair]:
        if self.is_enlarged:  # a crop needs its source's detail, but no more than one value a pixel
            sides = zip(size, self.size, self.source.size, strict=True)
            size = check_size([min(n * whole // part, max(n, whole)) for n, part, whole in sides])
        for pair in self.source.flows([self.start + t * self.pace for t in times], size, device):
            yield pair.each(self.change) if self.change else pair


class Batched(Motion):
    """Several motions of one size and length, as the items of a batch."""

    is_batch = True

    def __init__(self, motions: Sequence[Motion]) -> None:
        if len({(motion.size, motion.num_frames) for motion in motions}) != 1:
            raise ValueError(f"a batch needs motions of one size and length, got {motions}")
        self.motions, self.items = motions, sum(motion.items for motion in motions)
        first = motions[0]
        self.size, self.num_frames, self.device = first.size, first.num_frames, first.device

    def flows(self, times: Sequence[Time], size: Size, device: torch.device) -> Iterator[FlowPair]:
        for pairs in zip(*(m.flows(times, size, device) for m in self.motions), strict=True):
            forward, backward, _ = zip(*(p.to(device).resized(size) for p in pairs), strict=True)
            yield FlowPair(torch.cat(forward), torch.cat(backward))
