"""Matrices between the image and a grid of pixels. All are 3×3, on (x, y, 1).

In the image a pixel's corner is at a whole number; on a grid, its centre is.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from flowwarp.media.arrays import Array
from flowwarp.media.images import Crop
from flowwarp.spec import Size

type Box = tuple[slice, slice]  # rows and columns of a grid


def shift(x: float, y: float) -> Array:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def turn(degrees: float, first: int, second: int) -> Array:
    """Returns the rotation that takes the `first` axis towards the `second`."""
    matrix, angle = np.eye(3), math.radians(degrees)
    matrix[first, first] = matrix[second, second] = math.cos(angle)
    matrix[second, first], matrix[first, second] = math.sin(angle), -math.sin(angle)
    return matrix


def entire(size: Sequence[int]) -> Crop:
    return Crop(0, 0, size[0], size[1])


class Grid(NamedTuple):
    size: Size
    from_image: Array

    @classmethod
    def over(cls, crop: Crop, size: Size) -> "Grid":
        scale = np.diag([size[1] / crop.columns, size[0] / crop.rows, 1])
        return cls(size, shift(-0.5, -0.5) @ scale @ shift(-crop.left, -crop.top))

    @property
    def whole(self) -> Box:
        return slice(0, self.size[0]), slice(0, self.size[1])


def mapped(matrix: Array, box: Box) -> Array:
    """Multiplies each pixel of the box by a matrix of k rows, giving float32 [k, h, w]."""
    ys, xs = (np.arange(side.start, side.stop) for side in box)
    across = (matrix[:, :1] * xs + matrix[:, 2:]).astype(np.float32)
    down = (matrix[:, 1:2] * ys).astype(np.float32)
    return np.asarray(across[:, None] + down[..., None])


def box_around(points: Array, size: Size) -> Box:
    """Returns the box of pixels whose centres lie within the bounds of [n, 2] points."""
    (left, top), (right, bottom) = np.ceil([points.min(0), points.max(0)]).clip(0, size[::-1])
    return slice(int(top), int(bottom)), slice(int(left), int(right))


def warped(image: Array, matrix: Array, box: Box, interpolation: int, border: int) -> Array:
    """Warps an image onto a grid by `matrix`, and returns the part inside `box`."""
    rows, columns = box
    into_box = (shift(-columns.start, -rows.start) @ matrix)[:2]
    size = columns.stop - columns.start, rows.stop - rows.start
    return cv2.warpAffine(image, into_box, size, flags=interpolation, borderMode=border)
