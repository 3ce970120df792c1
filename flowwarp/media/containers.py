"""Opening a video file, and finding its frames' times without decoding them."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path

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
        return stated + 8 if stated < 2**32 - 1 else 0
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


def stamp_of(packet: "av.Packet[av.VideoStream]") -> int | None:
    return packet.dts if packet.pts is None else packet.pts


def packet_times(container: InputContainer, stream: av.VideoStream) -> Iterator[float]:
    """In the order in which they are stored."""
    packets = (p for p in container.demux(stream) if p.size and not p.is_discard)
    for index, stamp in enumerate(map(stamp_of, packets)):
        yield index * frame_period(stream) if stamp is None else seconds(stamp, stream)


def frame_times(path: Path, start: float = 0, end: float = math.inf) -> Array:
    """Each frame's seconds since the first, rising, up to one past `end`.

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
    container.seek(int(min((time - SEEK_MARGIN) / seconds(1, stream), 2**62)), stream=stream)


def packets_from(
    time: float, container: InputContainer, stream: av.VideoStream
) -> Iterator["av.Packet[av.VideoStream]"]:
    """From a keyframe that is no later than `time` on the file's own clock."""
    if container.format.name in INDEXED_FORMATS:
        seek(time, container, stream)
        return container.demux(stream)
    packets, held = container.demux(stream), list["av.Packet[av.VideoStream]"]()
    for packet in packets:
        stamp = stamp_of(packet)
        is_early = stamp is not None and seconds(stamp, stream) < time - SEEK_MARGIN
        if is_early and packet.is_keyframe:
            held.clear()
        held.append(packet)
        if not is_early:
            break
    return itertools.chain(held, packets)
