"""The small grey frames that estimators work on, and OpenCV's flow layout."""

import cv2
import torch
from torch import Tensor

from flowwarp.media.frames import Array
from flowwarp.media.images import resize_image


def small_grey(frame: Array, size: tuple[int, int]) -> Array:
    return resize_image(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), size)


def from_opencv(flow: Array) -> Tensor:
    """[h, w, 2] to [1, 2, h, w]."""
    return torch.from_numpy(flow).movedim(-1, 0)[None].contiguous()


def to_opencv(flow: Tensor) -> Array:
    return cv2.merge([*flow[0].numpy()])
