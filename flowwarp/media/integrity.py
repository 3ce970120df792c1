"""Noticing that a video file is cut off or damaged, which FFmpeg would pass over in silence."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

MP4, MATROSKA = "mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm"

SEEK_MARGIN = 0.5  # seconds; frames that are stored after a keyframe can be shown before it

DEFAULT_RATE = 25  # frames a second, for a stream that has neither timestamps nor a rate

MAX_OVERHEAD = 1024  # bytes between two of a Matroska file's packets

INDEX_SHARE = 0.05  # the largest share of a Matroska file that the index at its end may take


def frame_period(stream: av.VideoStream) -> float:
    return 1 / float(stream.guessed_rate or DEFAULT_RATE)


def stated_bytes(path: Path, stream: av.VideoStream) -> int:
    """Returns the least file size that the header implies, or 0 if it gives none, as in a stream.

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


def unbroken(path: Path, container: InputContainer, stream: av.VideoStream) -> Iterator[Any]:
    """Yields a Matroska file's packets, and raises an error at damage that FFmpeg would skip.

    Damage shows as a gap both in bytes and in time.
    """
    position, latest = None, 0.0

    def check(next_position: int, time: float) -> None:
        skips = position is not None and next_position - position > MAX_OVERHEAD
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
