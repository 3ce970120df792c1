"""Any video, from disk or memory, as a stream of frames of a chosen size and number."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowwarp.kernels.checks import check_positive
from flowwarp.media import images
from flowwarp.media.arrays import Array
from flowwarp.media.files import PathLike, existing_file, is_path
from flowwarp.media.images import Frame, Frames, fit_image
from flowwarp.media.limits import MAX_CLIP_BYTES, MAX_FRAMES, check_picture

# PyAV and OpenCV are imported where they are used, to keep `import flowwarp` light.

CLOCK_ERROR = 0.002  # seconds; Matroska rounds timestamps to milliseconds
MIN_FPS, MAX_FPS = 0.01, 1000


@dataclass(frozen=True)
class Clip:
    read: Callable[[], Iterator[Frame]]  # each call starts again, and makes frames on demand
    count: int
    size: tuple[int, int]
    seconds: float | None = None  # from the first frame to the last, if the source has a clock
    trimmed: bool = False  # the source goes on after the last frame
    slowed: bool = False  # it ends well before its frames would, at their rate

    @property
    def fps(self) -> float | None:
        """The rate of its frames on the source's clock."""
        return (self.count - 1) / self.seconds if self.seconds else None


@dataclass(frozen=True)
class Excerpt:
    """The part of a source to use, in seconds. With no `duration`, frames come at `fps`."""

    start: float = 0.0
    duration: float | None = None
    fps: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.start < math.inf:
            raise ValueError(f"start must be 0 or more seconds, got {self.start}")
        if self.duration is not None and not self.duration > 0:
            raise ValueError(f"duration must be over 0 seconds, got {self.duration}")
        if self.fps is not None:
            check_fps(self.fps)

    def seconds(self, count: int) -> float:
        """The most that `count` frames may span."""
        return self.duration or ((count - 1) / self.fps if self.fps else math.inf)

    def is_short(self, seconds: float, count: int) -> bool:
        """Whether they fall short of what was asked for, by half of a frame or more."""
        wanted = self.seconds(count)
        return wanted < math.inf and seconds < wanted * (1 - 0.5 / max(count - 1, 1))

    def lacks_frames(self, used: range, count: int) -> bool:
        return self.is_short((len(used) - 1) / (self.fps or 1), count)

    def frames(self, name: object, available: int, count: int) -> range:
        """Of a source with no clock, which is taken to be at `fps` already."""
        if self.fps is None and (self.start or self.seconds(count) < math.inf):
            raise ValueError(f"{name}: it has no clock, so a start or a duration needs fps too")
        rate = self.fps or 1
        if (first := round(self.start * rate)) >= available:
            raise ValueError(f"{name}: it has {available} frames, and the start is frame {first}")
        return range(
            first, first + 1 + round(min(self.seconds(count) * rate, available - 1 - first))
        )


def check_fps(fps: float) -> float:
    if not MIN_FPS <= fps <= MAX_FPS:
        raise ValueError(f"fps must be from {MIN_FPS} to {MAX_FPS}, got {fps}")
    return fps


def check_size(size: Sequence[int]) -> tuple[int, int]:
    try:
        height, width = map(operator.index, size)
    except (TypeError, ValueError):
        raise ValueError(f"size must be (height, width) in whole pixels, got {size!r}") from None
    if height < 1 or width < 1:
        raise ValueError(f"size must be positive, got {height}x{width}")
    check_picture("size", height, width)
    return height, width


def check_num_frames(num_frames: int) -> int:
    count = check_positive("num_frames", num_frames)
    if count > MAX_FRAMES:
        raise ValueError(f"num_frames must be at most {MAX_FRAMES:,}, got {count:,}")
    return count


def spread(available: int, count: int) -> list[int]:
    """`count` evenly spaced indices below `available`, ends included. A tie takes the earlier."""
    gaps = max(1, count - 1)
    return [(2 * i * (available - 1) + gaps - 1) // (2 * gaps) for i in range(count)]


def open_path(path: PathLike, size: tuple[int, int], count: int, excerpt: Excerpt) -> Clip:
    """A video file or a folder of images. If it ends early, it is slowed down to fit."""
    from flowwarp.media import images, video

    if Path(path).is_dir():
        paths = images.list_images(Path(path))
        used = excerpt.frames(path, len(paths), count)
        chosen = [paths[used[i]] for i in spread(len(used), count)]
        read = functools.partial(images.read_images, chosen, size)
        return Clip(
            read, count, size, None, used.stop < len(paths), excerpt.lacks_frames(used, count)
        )
    file, start, limit = existing_file(path), excerpt.start, excerpt.seconds(count)
    length = float(video.frame_times(file, start, start + limit + CLOCK_ERROR)[-1])
    if start and start >= length:
        raise ValueError(f"{path}: it lasts {length:.6g} s, and the start is at {start:g} s")
    seconds = min(length - start, limit)
    times = np.linspace(start, start + seconds, count).tolist()
    slowed = excerpt.is_short(seconds, count)
    trimmed = length - start > limit + CLOCK_ERROR
    return Clip(
        functools.partial(video.decode, file, size, times), count, size, seconds, trimmed, slowed
    )


def open_frames(video: Any, size: tuple[int, int] | None, count: int | None) -> Clip:
    """A clip in memory: as it is, unless `size` or `count` is given."""
    frames = Frames(video)
    size, count = size or frames.size, count or len(frames)
    chosen = spread(len(frames), count)
    return Clip(lambda: (fit_image(frames[i], size) for i in chosen), count, size)


def shown_size(video: Any) -> tuple[int, int]:
    """Of a file, a folder or one clip in memory."""
    from flowwarp.media import video as files

    if is_path(video) and not Path(video).is_dir():
        return files.shown_size(existing_file(video))
    if is_path(video):
        video = read_video(video, num_frames=1)
    clips, is_batch = split_batch(video)
    if is_batch:
        raise ValueError("expected one clip, got a batch of them")
    return Frames(clips[0][:1]).size


def open_whole(source: Any, size: tuple[int, int]) -> Clip:
    """As many frames as it has. Those of a file come at even times."""
    from flowwarp.media import images, video

    if not is_path(source):
        return open_frames(source, size, None)
    path = Path(source)
    every = images.list_images(path) if path.is_dir() else video.frame_times(existing_file(path))
    return open_path(path, size, len(every), Excerpt())


def split_batch(video: Any) -> tuple[Sequence[Any], bool]:
    """The clips of a video in memory, and whether it is a batch."""
    if isinstance(video, list | tuple):
        first = video[0] if video else None
        is_batch = isinstance(first, list | tuple) or getattr(first, "ndim", 0) == 4
        if is_batch and len(video) > 1 and all(len(clip) == 1 for clip in video):
            raise ValueError(
                "a list of [1, C, H, W] could be frames or clips; join them with torch.cat for one "
                "clip, or with torch.stack for a batch"
            )
        return (video if is_batch else [video]), is_batch
    if not isinstance(video, Tensor | np.ndarray):
        raise TypeError(
            "video must be a path, a list of images, a tensor or an array, "
            f"got {type(video).__name__}"
        )
    if video.ndim not in (4, 5) or len(video) == 0:
        raise ValueError(
            "video must have shape [T, C, H, W] or [T, H, W, C], or be a batch of those, "
            f"got {list(video.shape)}"
        )
    return (list(video), True) if video.ndim == 5 else ([video], False)


def read_video(
    path: PathLike, *, size: Sequence[int] | None = None, num_frames: int | None = None
) -> Tensor:
    """Read a video file or a folder of images as upright uint8 [T, 3, H, W] frames.

    By default it returns every frame at its stored size. `size` is (height, width): frames are
    scaled to cover it, and their centre is cropped. `num_frames` takes the frames nearest to
    evenly spaced times, ends included.
    """
    from flowwarp.media import images, video

    images.keep_to_worker_thread()
    fitted = None if size is None else check_size(size)
    count = None if num_frames is None else check_num_frames(num_frames)
    if Path(path).is_dir():
        paths = images.list_images(Path(path))
        count = count or len(paths)
        frames = images.read_images([paths[i] for i in spread(len(paths), count)], fitted)
    else:
        file = existing_file(path)
        stored = video.frame_times(file, end=0 if count == 1 else math.inf)
        frames = video.decode(
            file, fitted, np.linspace(0, stored[-1], count).tolist() if count else None
        )
        count = count or len(stored)
    return stack(path, frames, count)


def read_window(
    path: PathLike, size: tuple[int, int], count: int, fps: float, place: float
) -> Tensor:
    """`count` frames at `fps`, as `read_video` gives them, from anywhere in a video file.

    `place`, in [0, 1), chooses evenly among the frames at which a whole window can start.
    """
    from flowwarp.media import images, video

    images.keep_to_worker_thread()
    file, span = existing_file(path), (count - 1) / fps
    times = video.frame_times(file)
    starts = times[times + span <= times[-1] + 0.5 / fps]  # the last frame may be the nearest
    if len(starts) == 0:
        raise ValueError(
            f"{file}: it lasts {times[-1]:.3g} s, and {count} frames at {fps:g} fps take "
            f"{span:.3g} s"
        )
    window = starts[int(place * len(starts))] + np.arange(count) / fps
    return stack(path, video.decode(file, size, window.tolist()), count)


def stack(name: object, frames: Iterator[Array], expected: int) -> Tensor:
    """[T, 3, H, W], filled as the frames come, so that the clip is held only once."""
    first = next(frames)
    height, width = first.shape[:2]
    if expected * first.size > MAX_CLIP_BYTES:
        raise ValueError(
            f"{name}: {expected:,} frames of {height}x{width} would take over "
            f"{MAX_CLIP_BYTES // 2**30} GiB; ask for a smaller size or num_frames"
        )
    stacked = np.empty((expected, 3, height, width), np.uint8)
    for index, frame in enumerate(itertools.chain([first], frames)):
        if index == len(stacked):  # a packet can hold two frames
            stacked = np.concatenate([stacked, np.empty_like(stacked)])
        images.split_into(frame, stacked[index])
    return torch.from_numpy(stacked[: index + 1])
