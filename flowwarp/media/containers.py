"""Opening a video file, and finding its frames' times without decoding them."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from flowwarp.media.frames import Array
from flowwarp.media.limits import MAX_PIXELS, check_picture

DEFAULT_RATE = 25  # frames a second, for a stream that has neither timestamps nor a rate
MP4, MATROSKA = "mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm"
# These list their keyframes. A seek in the others can land after its goal, or between keyframes.
INDEXED_FORMATS = (MP4, MATROSKA)
# FFmpeg would show the first few as a terminal does, and open the files that the rest list.
TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf", "concat", "hls", "dash")
REORDERED = 16  # the first frame to be shown is among this many packets
SEEK_MARGIN = 0.5  # seconds; frames that are stored after a keyframe can be shown before it
MOST_OVERHEAD = 1024  # bytes between two of a Matroska file's packets
INDEX_SHARE = 0.05  # of its bytes, at most, that its index takes at the end
DECODER_LIMITS = {"max_pixels": str(MAX_PIXELS)}


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """The file's first video stream. FFmpeg's errors come out as one line that names the file."""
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


def stated_bytes(path: Path, stream: av.VideoStream) -> int:
    """The least size that the header gives the file. A recorder that streams gives none.

    FFmpeg plays a file that is cut off as far as it goes, which would pass for a short clip.
    """
    kind = stream.container.format.name
    if kind == MP4:
        entries = stream.index_entries
        return entries[-1].pos + entries[-1].size if len(entries) else 0
    with path.open("rb") as file:
        head = file.read(128)
    if kind == "avi":
        stated = int.from_bytes(head[4:8], "little")
        return stated if stated < 2**32 - 1 else 0  # some writers count its own 8 bytes
    if kind == MATROSKA and (segment := re.search(rb"(?s)\x18\x53\x80\x67(.{8})", head)):
        length = 9 - segment[1][0].bit_length()  # its leading zeros count the size's bytes
        unknown = 2 ** (7 * length) - 1
        stated = int.from_bytes(segment[1][:length], "big") & unknown
        return segment.start(1) + length + stated if stated < unknown else 0
    return 0


def frame_period(stream: av.VideoStream) -> float:
    return 1 / float(stream.guessed_rate or DEFAULT_RATE)


def seconds(stamp: int, stream: av.VideoStream) -> float:
    return float(stamp * (stream.time_base or 0))


def stamp_of(packet: "av.Packet[Any]") -> int | None:
    return packet.dts if packet.pts is None else packet.pts


def packet_times(path: Path, stream: av.VideoStream) -> Iterator[float]:
    """In the order in which they are stored. A clock that starts again is carried on."""
    container = stream.container
    assert isinstance(container, InputContainer)
    every = (
        unbroken(path, container, stream)
        if container.format.name == MATROSKA
        else container.demux(stream)
    )
    packets = (p for p in every if p.size and not p.is_discard and p.stream_index == stream.index)
    period, latest, carried = frame_period(stream), -math.inf, 0.0
    for index, stamp in enumerate(map(stamp_of, packets)):
        time = carried + (index * period if stamp is None else seconds(stamp, stream))
        if is_restart(time, latest, stream):
            carried, time = carried + latest + period - time, latest + period
        latest = max(latest, time)
        yield time


def is_restart(time: float, latest: float, stream: av.VideoStream) -> bool:
    """As where two MPEG streams were joined."""
    is_indexed = stream.container.format.name in INDEXED_FORMATS
    return not is_indexed and time < latest - REORDERED * frame_period(stream)


def unbroken(path: Path, container: InputContainer, stream: av.VideoStream) -> Iterator[Any]:
    """A Matroska file's packets. FFmpeg skips damage, which shows as a gap in bytes and in time."""
    position, latest = None, 0.0

    def check(next_position: int, time: float) -> None:
        skips = position is not None and next_position - position > MOST_OVERHEAD
        if skips and time - latest > 3 * frame_period(stream):
            raise ValueError(f"{path}: it is damaged, from {latest:.3g} s to {time:.3g} s")

    for packet in container.demux():
        if packet.size and packet.pos is not None and packet.pts is not None:
            time = float(packet.pts * packet.time_base)
            check(packet.pos, time)
            position = max(position or 0, packet.pos) + packet.size
            position += sum(side.data_size for side in packet.iter_sidedata())  # such as alpha
            latest = max(latest, time + float((packet.duration or 0) * packet.time_base))
        yield packet
    unindexed = int((1 - INDEX_SHARE) * path.stat().st_size)
    check(unindexed, (container.duration or 0) / av.time_base - SEEK_MARGIN)


def frame_times(path: Path, start: float = 0, end: float = math.inf) -> Array:
    """Each frame's seconds since the first, rising, up to one past `end`.

    Some before `start` may be left out. Headers are not asked, since their lengths are often
    missing or wrong.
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
    """From a keyframe that is no later than `time` on the file's own clock."""
    if container.format.name in INDEXED_FORMATS:
        seek(time, container, stream)
        return container.demux(stream)
    packets, held = container.demux(stream), list["av.Packet[av.VideoStream]"]()
    latest = -math.inf
    for packet in packets:
        now = math.inf if (stamp := stamp_of(packet)) is None else seconds(stamp, stream)
        is_early = now < time - SEEK_MARGIN and not is_restart(now, latest, stream)
        latest = max(latest, now)
        if is_early and packet.is_keyframe:
            held.clear()
        held.append(packet)
        if not is_early:
            break
    return itertools.chain(held, packets)
