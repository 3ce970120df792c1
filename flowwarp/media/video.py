"""Decoding and encoding video files, with PyAV."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
from av.container import InputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from flowwarp.media.files import PathLike, atomic_write
from flowwarp.media.frames import Array
from flowwarp.media.images import fit_image

DEFAULT_RATE = 25  # frames a second, for a stream that has neither timestamps nor a rate
# These list their keyframes. A seek in the others can land after its goal, or between keyframes.
INDEXED_FORMATS = ("mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm")
REORDERED = 16  # the first frame to be shown is among this many packets
SEEK_MARGIN = 0.5  # seconds; frames that are stored after a keyframe can be shown before it


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """The file's first video stream. FFmpeg's errors come out as one line that names the file."""
    try:
        # An absolute path cannot be taken for a URL.
        with av.open(str(path.absolute())) as container:
            covers = av.stream.Disposition.attached_pic
            streams = [s for s in container.streams.video if not s.disposition & covers]
            if not streams:
                raise ValueError(f"{path}: the file has no video stream")
            yield container, streams[0]
    except av.FFmpegError as error:
        raise ValueError(f"{path}: not a readable video ({error.strerror})") from error


def frame_period(stream: av.VideoStream) -> float:
    return 1 / float(stream.guessed_rate or DEFAULT_RATE)


def seconds(stamp: int, stream: av.VideoStream) -> float:
    return float(stamp * (stream.time_base or 0))


def packet_times(container: InputContainer, stream: av.VideoStream) -> Iterator[float]:
    """In the order in which they are stored."""
    packets = (p for p in container.demux(stream) if p.size and not p.is_discard)
    for index, packet in enumerate(packets):
        stamp = packet.dts if packet.pts is None else packet.pts
        yield index * frame_period(stream) if stamp is None else seconds(stamp, stream)


def frame_times(path: Path, start: float = 0, end: float = math.inf) -> Array:
    """Each frame's seconds since the first, rising, up to one past `end`. Nothing is decoded.

    Some before `start` may be left out. Headers are not asked, since their lengths are often
    missing or wrong.
    """
    with opened(path) as (container, stream):
        rest = packet_times(container, stream)
        if not (times := list(itertools.islice(rest, REORDERED))):
            raise ValueError(f"{path}: the video has no frames")
        first = min(times)
        if start > 2 * SEEK_MARGIN and container.format.name in INDEXED_FORMATS:
            seek(first + start, container, stream)
            rest = packet_times(container, stream)
        for time in rest:
            times.append(time)
            if time - first > end:
                break
    return np.sort(np.subtract(times, first))


def seek(time: float, container: InputContainer, stream: av.VideoStream) -> None:
    """To a keyframe that is no later than `time` on the file's own clock."""
    container.seek(int(min((time - SEEK_MARGIN) / seconds(1, stream), 2**62)), stream=stream)


def timed_frames(
    frames: Iterable[av.VideoFrame], stream: av.VideoStream, start: int | None
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Each frame with its seconds since the stamp `start`, or else since the first frame.

    Missing or falling times are repaired.
    """
    by_decoding = stream.container.format.name == "avi"  # which stores no presentation times
    period = frame_period(stream)
    time = -period
    for frame in frames:
        stamp = frame.dts if by_decoding else frame.pts
        start = stamp if start is None else start
        stamped = -math.inf if stamp is None else seconds(stamp - (start or 0), stream)
        time = stamped if stamped > time else time + period
        yield time, frame


def skipped_to(
    time: float, first: av.VideoFrame, container: InputContainer, stream: av.VideoStream
) -> Iterator[av.VideoFrame]:
    """Frames from a keyframe that is no later than `time` seconds after the `first` frame."""
    seek(seconds(first.pts or 0, stream) + time, container, stream)
    frames = container.decode(stream)
    if (landed := next(frames, None)) is None:
        raise ValueError(f"{container.name}: no frame could be decoded at {time:.3g} s")
    return itertools.chain([landed], frames)


def nearest_frames(
    frames: Iterator[tuple[float, av.VideoFrame]], times: Sequence[float]
) -> Iterator[av.VideoFrame]:
    """The frame nearest to each of the rising `times`. It decodes no further than it must."""
    current, following = next(frames), next(frames, None)
    for time in times:
        while following is not None and following[0] - time < time - current[0] - 1e-9:
            current, following = following, next(frames, None)
        yield current[1]


def orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """How to show a frame: whether to swap its axes, then the direction of its rows and columns."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, 1, 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[
        :5
    ].tolist()  # x' = ax + cy, y' = bx + dy
    swaps = abs(b) > abs(a)
    down, across = (b, c) if swaps else (d, a)
    return swaps, -1 if down < 0 else 1, -1 if across < 0 else 1


def decode(
    path: Path, size: tuple[int, int] | None = None, times: Sequence[float] | None = None
) -> Iterator[Array]:
    """Upright RGB frames: all, or those nearest to `times`; as stored, or fitted to `size`."""
    with opened(path) as (container, stream):
        stream.cctx.thread_type, stream.cctx.thread_count = "AUTO", torch.get_num_threads()
        decoded = container.decode(stream)
        first = next(decoded, None)
        if first is None:
            raise ValueError(f"{path}: no frame of the video could be decoded")
        swaps, down, across = orientation(first)
        pixel_aspect = float(stream.sample_aspect_ratio or 1) ** (-1 if swaps else 1)
        if size is None:
            size = (first.width, first.height) if swaps else (first.height, first.width)
            pixel_aspect = 1

        frames: Iterator[av.VideoFrame] = itertools.chain([first], decoded)
        if times is not None:
            start = None
            if times[0] > 2 * SEEK_MARGIN and container.format.name in INDEXED_FORMATS:
                frames, start = skipped_to(times[0], first, container, stream), first.pts
            frames = nearest_frames(timed_frames(frames, stream, start), times)
        converter, previous = VideoReformatter(), None
        for frame in frames:
            if frame is not previous:
                stored = converter.reformat(
                    frame, format="rgb24", threads=torch.get_num_threads()
                ).to_ndarray()
                upright = (stored.swapaxes(0, 1) if swaps else stored)[::down, ::across]
                image, previous = fit_image(upright, size, pixel_aspect), frame
            yield image


@contextlib.contextmanager
def video_writer(
    path: PathLike, size: tuple[int, int], fps: float
) -> Iterator[Callable[[Array], None]]:
    """A function that adds an RGB frame of even (height, width) to an H.264 .mp4 file."""
    with atomic_write(path) as file, av.open(file, "w", format="mp4") as container:
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, {"crf": "20", "preset": "superfast"})
        stream.cctx.height, stream.cctx.width = size
        stream.cctx.pix_fmt = "yuv420p"
        # Tagged as what the conversion writes; players guess otherwise.
        stream.cctx.colorspace = Colorspace.ITU601
        stream.cctx.color_range = ColorRange.MPEG

        def write(image: Array) -> None:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))

        yield write
        container.mux(stream.encode(None))


def write_video(path: PathLike, frames: Iterable[torch.Tensor], fps: float) -> None:
    """Of uint8 [3, H, W] frames, each as it comes."""
    rest = iter(frames)
    first = next(rest)
    with video_writer(path, (first.shape[1], first.shape[2]), fps) as write:
        for frame in itertools.chain([first], rest):
            write(frame.movedim(0, -1).contiguous().numpy())
