"""The small grey frames that estimators work on, and OpenCV's flow layout."""

import functools

import cv2
import numpy as np
import torch
from torch import Tensor

from flowwarp.flow.fields import pixel_positions
from flowwarp.media.arrays import Array
from flowwarp.media.images import resize_image
from flowwarp.spec import Size

BLACK = 20  # grey levels, at most


def small_grey(frame: Array, size: Size) -> Array:
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    # OpenCV halves a picture many times faster than it shrinks it by any other factor.
    while all(
        side % 2 == 0 and side >= 2 * end for side, end in zip(grey.shape, size, strict=True)
    ):
        grey = resize_image(grey, (grey.shape[0] // 2, grey.shape[1] // 2))
    return resize_image(grey, size)


def inside_bars(first: Array, second: Array) -> tuple[slice, slice]:
    """Returns the rows and columns inside black bars that both frames have on opposite sides."""
    if max(first[0, 0], first[-1, -1], second[0, 0], second[-1, -1]) > BLACK:
        return slice(None), slice(None)

    def inside(is_lit: Array) -> slice:
        before, after = int(is_lit.argmax()), int(is_lit[::-1].argmax())
        bar = max(before, after) + 1  # shrinking blends a bar with the next line
        is_bar = min(before, after) > 0 and abs(before - after) <= 1 and bar < 0.4 * len(is_lit)
        return slice(bar, -bar) if is_bar else slice(None)

    lit = np.maximum(first, second) > BLACK
    return inside(lit.max(1)), inside(lit.max(0))


@functools.lru_cache(maxsize=4)
def pixel_grid(height: int, width: int) -> Array:
    """Returns an [h, w, 2] array that holds each pixel's own (x, y)."""
    return to_opencv(pixel_positions(height, width, "cpu")[None])


def from_opencv(flow: Array) -> Tensor:
    """Converts an OpenCV [h, w, 2] flow to a [1, 2, h, w] tensor."""
    return torch.from_numpy(flow).movedim(-1, 0)[None].contiguous()


def to_opencv(flow: Tensor) -> Array:
    dx, dy = flow[0].numpy()
    return np.asarray(cv2.merge([dx, dy]))
