"""Limits on the size of inputs, which readers check before they allocate memory."""

import operator
from collections.abc import Sequence

from flowwarp.kernels.checks import check_positive
from flowwarp.spec import Size

MAX_PIXELS, MAX_SIDE = 2**27, 30_000  # of a picture; OpenCV's warps hold coordinates in 16 bits
MAX_FRAMES = 1_000_000
MAX_CLIP_BYTES = 2**35  # of frames that are held in memory at once


def check_picture(name: object, height: int, width: int) -> None:
    if height < 1 or width < 1:
        raise ValueError(f"{name}: it is {height}x{width}, which has no pixels")
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        raise ValueError(
            f"{name}: it is {height}x{width}, and a picture can have at most {MAX_PIXELS:,} "
            f"pixels, and {MAX_SIDE:,} on a side"
        )


def check_size(size: Sequence[int]) -> Size:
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
