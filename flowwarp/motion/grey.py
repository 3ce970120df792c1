"""The small grey frames that estimators work on, and OpenCV's flow layout."""

import functools

import cv2
import numpy as np
import torch
from torch import Tensor

from flowwarp.media.frames import Array
from flowwarp.media.images import resize_image


def small_grey(frame: Array, size: tuple[int, int]) -> Array:
    return resize_image(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), size)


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
