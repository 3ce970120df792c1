"""Which frames to take from a source, and at what size."""

import math
import operator
from typing import Annotated, NamedTuple, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from flowwarp.media.limits import check_num_frames, check_size
from flowwarp.settings import Settings
from flowwarp.spec import LatentSpec, Size, check_fps


class Footage(NamedTuple):
    """The size, length and frame rate of a video that a model makes."""

    size: Size
    num_frames: int
    fps: float


class Excerpt(Settings):
    """The part of a source to use. A field that is None leaves the choice to the model."""

    size: Annotated[Size, BeforeValidator(check_size)] | None = None
    """The height and width to fit frames to. The default is the model's, but a motion file
    keeps its own."""
    num_frames: Annotated[int, BeforeValidator(check_num_frames)] | None = None
    """How many frames to take. The default is the model's, but a scene or a motion file keeps
    its own number."""
    start: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    """How many seconds of the clip to skip."""
    duration: float | None = Field(default=None, gt=0)
    """How many seconds of the clip to spread the frames over."""
    fps: Annotated[float, AfterValidator(check_fps)] | None = None
    """The rate at which to take frames. The default is the model's."""
    whole_clip: bool = False
    """Speed a long clip up to fit, instead of using only its start."""

    @pydantic.model_validator(mode="after")
    def has_one_end(self) -> Self:
        if self.whole_clip and self.duration is not None:
            raise ValueError("ask for the whole clip or for a duration, and not both")
        return self

    @property
    def sets_length(self) -> bool:
        return self.num_frames is None and None not in (self.duration, self.fps)

    @property
    def is_timed(self) -> bool:
        return bool(self.start or self.duration or self.fps)

    def shaped(self, size: Size | None, num_frames: int | None) -> Self:
        """Fixes the size and length. A duration that only set the length has then done its job."""
        duration = None if self.sets_length else self.duration
        return self.but(size=size, num_frames=num_frames, duration=duration)

    def for_model(self, spec: LatentSpec) -> Self:
        """Fills in what was left to the model."""
        size, count = self.size or spec.size, self.num_frames or spec.num_frames
        if self.sets_length:  # the longest valid length that the duration has room for
            gaps = min(self.seconds(0) * (self.fps or 0), 2**62)
            count = int(gaps + 1e-6) // spec.temporal * spec.temporal + 1
        if size is None or count is None:
            raise ValueError(
                "this LatentSpec has no size and length of its own; pass size and num_frames"
            )
        return self.shaped(size, count).but(fps=self.fps or spec.fps)

    def footage(self, spec: LatentSpec) -> Footage:
        size, count, fps = operator.attrgetter(*Footage._fields)(self.for_model(spec))
        return Footage(size, count, fps)

    def seconds(self, count: float) -> float:
        """Gives the longest time that `count` frames may span."""
        at_rate = (count - 1) / self.fps if self.fps else math.inf if count > 1 else 0
        return math.inf if self.whole_clip else self.duration or at_rate

    def is_short(self, seconds: float, count: int) -> bool:
        """Tells whether `seconds` fall short of what was asked for, by half of a frame or more."""
        wanted = self.seconds(count)
        return wanted < math.inf and seconds < wanted * (1 - 0.5 / max(count - 1, 1))

    def frames(self, name: object, available: int) -> tuple[range, bool, bool]:
        """Picks from a source with no clock, which is taken to be at `fps` already.

        It also tells whether the source goes on after them, and whether it has too few.
        """
        if self.fps is None and self.is_timed:
            raise ValueError(f"{name}: it has no clock, so a start or a duration needs fps too")
        rate, count = self.fps or 1, self.num_frames or available
        if (first := round(self.start * rate)) >= available:
            raise ValueError(f"{name}: it has {available} frames, and the start is frame {first}")
        gaps = round(min(self.seconds(count) * rate, available - 1 - first))
        slowed = self.is_short(gaps / rate, count)
        return range(first, first + gaps + 1), first + gaps + 1 < available, slowed
