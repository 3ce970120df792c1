"""The small grey frames that estimators work on, and OpenCV's flow layout."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from flowwarp.media.frames import Array
from flowwarp.media.images import resize_image

LEAST_SIDE = 32  # on less, DIS can crash the process
MOST_SIDE = 2**14  # OpenCV holds coordinates in 16 bits
WANTED_SIDE, MOST_SHRINK = 88, 4  # frames shrink while their shorter side keeps this much


def shrunk(size: Sequence[int], factor: int) -> tuple[int, int]:
    height, width = (min(max(side // factor, LEAST_SIDE), MOST_SIDE) for side in size)
    return height, width


def grey_size(picture: Sequence[int]) -> tuple[int, int]:
    return shrunk(picture, min(max(min(picture) // WANTED_SIDE, 1), MOST_SHRINK))


def small_grey(frame: Array, size: tuple[int, int]) -> Array:
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    # OpenCV halves a picture many times faster than it shrinks it by any other factor.
    while all(
        side % 2 == 0 and side >= 2 * end for side, end in zip(grey.shape, size, strict=True)
    ):
        grey = resize_image(grey, (grey.shape[0] // 2, grey.shape[1] // 2))
    return resize_image(grey, size)


@functools.lru_cache(maxsize=1)
def pixel_grid(height: int, width: int) -> Array:
    """[h, w, 2], with each pixel's own (x, y)."""
    return np.dstack(np.meshgrid(*(np.arange(n, dtype=np.float32) for n in (width, height))))


def from_opencv(flow: Array) -> Tensor:
    """[h, w, 2] to [1, 2, h, w]."""
    return torch.from_numpy(flow).movedim(-1, 0)[None].contiguous()


def to_opencv(flow: Tensor) -> Array:
    dx, dy = flow[0].numpy()
    return np.asarray(cv2.merge([dx, dy]))
