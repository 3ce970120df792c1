"""Decoding and encoding video files, with PyAV."""

import contextlib
import itertools
import math
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import torch
from av.container import InputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from flowwarp.media.arrays import Array
from flowwarp.media.files import PathLike, check_output, renamed_when_done
from flowwarp.media.images import fit_image, to_rgb
from flowwarp.media.integrity import (
    MATROSKA,
    MP4,
    SEEK_MARGIN,
    frame_period,
    stated_bytes,
    unbroken,
)
from flowwarp.media.limits import MAX_PIXELS, check_picture
from flowwarp.spec import Size

# These list their keyframes. A seek in the others can land after its goal, or between keyframes.
INDEXED_FORMATS = (MP4, MATROSKA)
# FFmpeg would render the first five as terminal text, and open the files that the rest list.
TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf", "concat", "hls", "dash")
REORDERED = 16  # the first frame to be shown is among this many packets
HDR_TRANSFERS = 16, 18  # PQ and HLG
DECODER_LIMITS = {"max_pixels": str(MAX_PIXELS)}


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Opens a file's first video stream. FFmpeg's errors become one line that names the file."""
    try:
        # An absolute path cannot be taken for a URL.
        with av.open(str(path.absolute()), options=DECODER_LIMITS) as container:
            covers = av.stream.Disposition.attached_pic
            streams = [s for s in container.streams.video if not s.disposition & covers]
            if not streams or container.format.name in TEXT_FORMATS:
                raise ValueError(f"{path}: the file has no video stream")
            stream = streams[0]
            if stream.cctx is None:
                raise ValueError(f"{path}: its video is in a format that FFmpeg cannot decode")
            if stream.cctx.width and stream.cctx.height:
                check_picture(path, stream.cctx.height, stream.cctx.width)
            if (stated := stated_bytes(path, stream)) > (size := path.stat().st_size):
                raise ValueError(f"{path}: it is cut off, at {size:,} of {stated:,} bytes")
            stream.cctx.options = dict(DECODER_LIMITS)
            yield container, stream
    except av.FFmpegError as error:
        raise ValueError(f"{path}: not a readable video ({error.strerror})") from error


def seconds(stamp: int, stream: av.VideoStream) -> float:
    return float(stamp * (stream.time_base or 0))


def packet_stamp(packet: "av.Packet[Any]") -> int | None:
    return packet.dts if packet.pts is None else packet.pts


def packet_times(path: Path, stream: av.VideoStream) -> Iterator[float]:
    """Yields each packet's time in stored order, continuing the count if the clock restarts."""
    container = stream.container
    assert isinstance(container, InputContainer)
    every = (
        unbroken(path, container, stream)
        if container.format.name == MATROSKA
        else container.demux(stream)
    )
    packets = (p for p in every if p.size and not p.is_discard and p.stream_index == stream.index)
    period, latest, carried = frame_period(stream), -math.inf, 0.0
    for index, stamp in enumerate(map(packet_stamp, packets)):
        time = carried + (index * period if stamp is None else seconds(stamp, stream))
        if is_restart(time, latest, stream):
            carried, time = carried + latest + period - time, latest + period
        latest = max(latest, time)
        yield time


def is_restart(time: float, latest: float, stream: av.VideoStream) -> bool:
    """Says whether the clock has restarted, as it does where two MPEG streams were joined."""
    is_indexed = stream.container.format.name in INDEXED_FORMATS
    return not is_indexed and time < latest - REORDERED * frame_period(stream)


def frame_times(path: Path, start: float = 0, end: float = math.inf) -> Array:
    """Returns each frame's time in seconds since the first, in order, up to one frame past `end`.

    Some frames before `start` may be left out. The times come from the packets, because the lengths
    in headers are often missing or wrong.
    """
    with opened(path) as (container, stream):
        rest = packet_times(path, stream)
        if not (times := list(itertools.islice(rest, REORDERED))):
            raise ValueError(f"{path}: the video has no frames")
        first = min(times)
        if start > 2 * SEEK_MARGIN and container.format.name in INDEXED_FORMATS:
            seek(first + start, container, stream)
            rest = packet_times(path, stream)
        for time in rest:
            times.append(time)
            if time - first > end:
                break
    return np.sort(np.subtract(times, first))


def seek(time: float, container: InputContainer, stream: av.VideoStream) -> None:
    container.seek(int(min((time - SEEK_MARGIN) / seconds(1, stream), 2**62)), stream=stream)


def packets_from(
    time: float, container: InputContainer, stream: av.VideoStream
) -> Iterator["av.Packet[av.VideoStream]"]:
    """Returns the packets, starting at a keyframe no later than `time` on the file's own clock."""
    if container.format.name in INDEXED_FORMATS:
        seek(time, container, stream)
        return container.demux(stream)
    packets, held = container.demux(stream), list["av.Packet[av.VideoStream]"]()
    latest = -math.inf
    for packet in packets:
        now = math.inf if (stamp := packet_stamp(packet)) is None else seconds(stamp, stream)
        is_early = now < time - SEEK_MARGIN and not is_restart(now, latest, stream)
        latest = max(latest, now)
        if is_early and packet.is_keyframe:
            held.clear()
        held.append(packet)
        if not is_early:
            break
    return itertools.chain(held, packets)


class Decoded(NamedTuple):
    time: float  # seconds since the first frame
    frame: av.VideoFrame
    pixel_aspect: float


def frame_stamp(frame: av.VideoFrame, stream: av.VideoStream) -> int | None:
    # AVI stores no presentation times.
    return frame.dts if stream.container.format.name == "avi" else frame.pts


def timed_frames(
    frames: Iterable[av.VideoFrame], stream: av.VideoStream, start: int | None
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yields each frame with its seconds since the stamp `start`, or else since the first frame.

    Missing or falling times are repaired.
    """
    period = frame_period(stream)
    time = -period
    for frame in frames:
        stamp = frame_stamp(frame, stream)
        start = stamp if start is None else start
        stamped = -math.inf if stamp is None else seconds(stamp - (start or 0), stream)
        time = stamped if stamped > time else time + period
        yield time, frame


def frames_of(path: Path, start: float) -> Generator[Decoded, None, None]:
    """Yields a video's decoded frames, skipping most of those before `start` seconds."""
    origin = None
    if start > 2 * SEEK_MARGIN:
        with opened(path) as (container, stream):
            first = next(container.decode(stream), None)
            origin = None if first is None else frame_stamp(first, stream)
    with opened(path) as (container, stream):
        stream.cctx.thread_type, stream.cctx.thread_count = "AUTO", torch.get_num_threads()
        packets = container.demux(stream)
        if origin is not None:
            packets = packets_from(seconds(origin, stream) + start, container, stream)
        decoded = (frame for packet in packets for frame in stream.decode(packet))
        if (first := next(decoded, None)) is None:
            raise ValueError(f"{path}: no frame of the video could be decoded")
        if first.color_trc in HDR_TRANSFERS:
            warnings.warn(
                f"{path}: HDR is not tone-mapped, so its colours may look flat", stacklevel=1
            )
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
        for time, frame in timed_frames(itertools.chain([first], decoded), stream, origin):
            yield Decoded(time, frame, pixel_aspect)


def nearest_frames(frames: Iterator[Decoded], times: Sequence[float]) -> Iterator[Decoded]:
    """Yields the frame nearest to each of the rising `times`, decoding no further than needed."""
    current, following = next(frames), next(frames, None)
    for time in times:
        while following is not None and following.time - time < time - current.time - 1e-9:
            current, following = following, next(frames, None)
        yield current


def orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Returns how to turn a frame upright: whether to swap axes, then the row and column steps."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, 1, 1
    # x' = ax + cy, and y' = bx + dy
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    swaps = abs(b) > abs(a)
    down, across = (b, c) if swaps else (d, a)
    return swaps, -1 if down < 0 else 1, -1 if across < 0 else 1


def decode(
    path: Path, size: Size | None = None, times: Sequence[float] | None = None
) -> Iterator[Array]:
    """Yields upright RGB frames: all of them, or those nearest to `times`.

    They are fitted to `size` if it is given, and otherwise keep their stored size.
    """
    with contextlib.closing(frames_of(path, times[0] if times else 0)) as every:
        first = next(every)
        swaps, down, across = orientation(first.frame)
        pixel_aspect = first.pixel_aspect ** (-1 if swaps else 1)
        if size is None:
            height, width = first.frame.height, first.frame.width
            size, pixel_aspect = (width, height) if swaps else (height, width), 1

        frames: Iterator[Decoded] = itertools.chain([first], every)
        converter, previous = VideoReformatter(), None
        for _, frame, _ in frames if times is None else nearest_frames(frames, times):
            if frame is not previous:
                stored = pixels_of(frame, converter)
                upright = (stored.swapaxes(0, 1) if swaps else stored)[::down, ::across]
                image, previous = fit_image(upright, size, pixel_aspect), frame
            yield image


def shown_size(path: Path) -> Size:
    """Returns the size at which a player shows the video: upright, and with square pixels."""
    with contextlib.closing(frames_of(path, 0)) as frames:
        _, frame, pixel_aspect = next(frames)
    height, width = frame.height, max(1, round(frame.width * pixel_aspect))
    check_picture(path, height, width)
    return (width, height) if orientation(frame)[0] else (height, width)


def pixels_of(frame: av.VideoFrame, converter: VideoReformatter) -> Array:
    has_alpha = frame.format.has_palette or any(part.is_alpha for part in frame.format.components)
    kind, threads = "rgba" if has_alpha else "rgb24", torch.get_num_threads()
    pixels = converter.reformat(frame, format=kind, threads=threads).to_ndarray()
    return to_rgb(pixels) if has_alpha else pixels


@contextlib.contextmanager
def video_writer(path: PathLike, size: Size, fps: float) -> Iterator[Callable[[Array], None]]:
    """Yields a function that adds an RGB frame to an H.264 .mp4 file. `size` must be even."""
    check_output(path)
    with renamed_when_done(path) as partial, av.open(str(partial), "w", format="mp4") as container:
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
    """Writes uint8 [3, H, W] frames to an .mp4 file, encoding each one as it arrives."""
    rest = iter(frames)
    first = next(rest)
    with video_writer(path, (first.shape[1], first.shape[2]), fps) as write:
        for frame in itertools.chain([first], rest):
            write(frame.movedim(0, -1).contiguous().numpy())
