"""Any video, from disk or memory, as a stream of frames of a chosen size and number."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowwarp.media.excerpt import Excerpt
from flowwarp.media.files import PathLike, existing_file, is_path
from flowwarp.media.images import (
    Frame,
    Frames,
    fit_image,
    keep_to_worker_thread,
    list_images,
    read_images,
    split_into,
)
from flowwarp.media.limits import (
    MAX_CLIP_BYTES,
    check_num_frames,
    check_size,
)
from flowwarp.spec import LatentSpec, Size, spec_of

# media.video is imported where it is used, so that frames in memory need no PyAV.

CLOCK_ERROR = 0.002  # seconds; Matroska rounds timestamps to milliseconds


@dataclass(frozen=True)
class Clip:
    """Frames that are decoded only when they are asked for."""

    read: Callable[[], Iterator[Frame]]  # each call starts again from the first frame
    count: int
    fitted: Size | None  # None keeps the size at which the frames are stored
    seconds: float | None = None  # from the first frame to the last, if the source has a clock
    trimmed: bool = False  # the source goes on after the last frame
    slowed: bool = False  # the source was too short, so its frames were spread out

    @property
    def size(self) -> Size:
        return self.fitted or check_size(next(self.read()).shape[:2])


def spread(available: int, count: int) -> list[int]:
    """`count` evenly spaced indices below `available`, ends included. A tie takes the earlier."""
    gaps = max(1, count - 1)
    return [(2 * i * (available - 1) + gaps - 1) // (2 * gaps) for i in range(count)]


def open_path(path: PathLike, excerpt: Excerpt) -> Clip:
    """Opens a video file or a folder of images. One that ends early is slowed down to fit."""
    from flowwarp.media import video

    size, count, start = excerpt.size, excerpt.num_frames, excerpt.start
    if Path(path).is_dir():
        paths = list_images(Path(path))
        used, trimmed, slowed = excerpt.frames(path, len(paths))
        chosen = [paths[used[i]] for i in spread(len(used), count or len(used))]
        return Clip(lambda: read_images(chosen, size), len(chosen), size, None, trimmed, slowed)
    file, limit = existing_file(path), excerpt.seconds(count or math.inf)
    stored = video.frame_times(file, start, start + limit + CLOCK_ERROR if count else math.inf)
    if start and start >= stored[-1]:
        raise ValueError(f"{path}: it lasts {stored[-1]:.6g} s, and the start is at {start:g} s")
    seconds = min(rest := float(stored[-1]) - start, limit)
    if count is None and excerpt.fps:
        count = check_num_frames(int((seconds + CLOCK_ERROR) * excerpt.fps) + 1)
        seconds = (count - 1) / excerpt.fps
    count = count or max(
        1, int(np.sum(abs(stored - start - seconds / 2) <= seconds / 2 + CLOCK_ERROR))
    )
    times = np.linspace(start, start + seconds, count).tolist()
    is_as_stored = not (excerpt.num_frames or excerpt.is_timed or excerpt.whole_clip)
    read = functools.partial(video.decode, file, size, None if is_as_stored else times)
    return Clip(
        read, count, size, seconds, rest > limit + CLOCK_ERROR, excerpt.is_short(seconds, count)
    )


def open_frames(video: Any, excerpt: Excerpt) -> Clip:
    """Opens a clip in memory. It is taken as it is, unless a size or a length is given."""
    if excerpt.is_timed:
        raise ValueError("start, duration and fps are for files; slice frames that are in memory")
    frames = Frames(video)
    size, count = excerpt.size or frames.size, excerpt.num_frames or len(frames)
    chosen = spread(len(frames), count)
    return Clip(lambda: (fit_image(frames[i], size) for i in chosen), count, size)


def open_clips(video: Any, excerpt: Excerpt, spec: LatentSpec) -> tuple[list[Clip], bool]:
    """Opens whatever `warp_video` takes, and tells whether it is a batch."""
    keep_to_worker_thread()
    if is_path(video):
        return [open_path(video, excerpt.for_model(spec))], False
    videos, is_batch = split_batch(video)
    clips = [open_frames(frames, excerpt) for frames in videos]
    if len({(clip.count, clip.size) for clip in clips}) > 1:
        raise ValueError(
            "the clips of a batch must have one size and length; pass size and num_frames"
        )
    return clips, is_batch


def open_whole(video: Any, size: Size) -> Clip:
    """Opens one clip with as many frames as it has. A file's frames come at even times."""
    return (open_path if is_path(video) else open_frames)(
        video, Excerpt(size=size, whole_clip=True)
    )


def shown_size(source: Any) -> Size:
    """Gives the size at which a player would show a file, a folder or one clip in memory."""
    if not is_path(source):
        clips, is_batch = split_batch(source)
        if is_batch:
            raise ValueError("expected one clip, got a batch of them")
        return Frames(clips[0][:1]).size
    if Path(source).is_dir():
        return open_path(source, Excerpt()).size
    from flowwarp.media import video

    return video.shown_size(existing_file(source))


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
    path: PathLike,
    model: str | LatentSpec | None = None,
    *,
    size: Sequence[int] | None = None,
    num_frames: int | None = None,
    start: float = 0.0,
    duration: float | None = None,
    fps: float | None = None,
    whole_clip: bool = False,
) -> Tensor:
    """Read a video file or a folder of images as upright uint8 [T, 3, H, W] frames.

    Given a `model`, it returns the very frames that `warp_video` follows for the same arguments,
    and the other arguments mean what they mean there.

    With no `model`, it returns every frame at its stored size by default. `size` is (height,
    width): frames are scaled to cover it, and their centre is cropped. `num_frames` spreads that
    many frames evenly over the clip, unless `fps` or `duration` says which part to take.
    """
    excerpt = Excerpt.among(locals())
    keep_to_worker_thread()
    clip = open_path(path, excerpt if model is None else excerpt.for_model(spec_of(model)))
    return stack(path, clip.read(), clip.count)


def read_window(path: PathLike, size: Size, count: int, fps: float, place: float) -> Tensor:
    """`count` frames at `fps`, as `read_video` gives them, from anywhere in a video file.

    `place`, in [0, 1), chooses evenly among the frames at which a whole window can start.
    """
    from flowwarp.media import video

    keep_to_worker_thread()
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


def stack(name: object, frames: Iterator[Frame], expected: int) -> Tensor:
    """[T, 3, H, W], filled as the frames come, so that the clip is held only once."""
    first = np.asarray(next(frames))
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
        split_into(np.asarray(frame), stacked[index])
    return torch.from_numpy(stacked[: index + 1])
