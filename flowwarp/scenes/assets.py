"""A scene's files, read and fitted to its image."""

import functools
import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from flowwarp.media.arrays import Array
from flowwarp.media.depth_files import read_depth
from flowwarp.media.images import centre_crop, read_image, read_rgba, resize_image
from flowwarp.scenes import depth
from flowwarp.scenes.format import Camera, Layer
from flowwarp.spec import Size

SHAPE_ERROR = 0.06  # of the ratio of the sides; networks round theirs to whole patches


class Bitmap(NamedTuple):
    """A layer's shape, read from a file. Positions are (x, y) in the image."""

    alpha: Array  # uint8, over its bounding box
    corner: Array  # of that box
    picture: Array | None  # premultiplied RGBA over the box, if the layer is a pasted one


def chequers(size: Size) -> Array:
    """Draws a chequerboard, which shows the motion of a scene that has no image."""
    rows, columns = (np.arange(side) * 12 // max(size) for side in size)
    return np.dstack([((rows[:, None] + columns) % 2 * 48 + 104).astype(np.uint8)] * 3)


class Assets:
    """A cache of a scene's files. Scenes that are edits of each other can share one."""

    def __init__(self, image: Path | None, size: Size) -> None:
        """Reads the image. A scene with no image gets a chequerboard of `size`."""
        self.image = read_image(image) if image else chequers(size)
        self.size = self.image.shape[0], self.image.shape[1]
        self.has_image = image is not None
        self.forget()

    def forget(self) -> None:
        """Clears the caches, so that every file but the image is read again."""
        self.bitmaps = functools.cache(functools.partial(read_bitmap, self.size))
        self.depths = functools.cache(functools.partial(read_nearness, self.size, self.has_image))

    def bitmap(self, layer: Layer) -> Bitmap | None:
        path = layer.mask or layer.picture
        return self.bitmaps(path, layer.picture is not None) if path else None

    def nearness(self, camera: Camera) -> Array | None:
        path = camera.depth or camera.inverse_depth
        return self.depths(path, camera.inverse_depth is not None) if path else None


def check_covers(name: object, size: tuple[int, ...], image_size: Size) -> None:
    """Rejects a map whose aspect ratio is not the image's, as it could be cropped or squeezed."""
    if abs(math.log(size[0] * image_size[1] / (size[1] * image_size[0]))) > SHAPE_ERROR:
        raise ValueError(
            "{}: it is {}x{}, and the image is {}x{}; ".format(name, *size, *image_size)
            + "resize or crop it to the image's shape"
        )


def read_bitmap(image_size: Size, path: Path, is_picture: bool) -> Bitmap:
    """Reads a layer's mask or picture.

    The layer covers the pixels whose alpha is over half of the greatest alpha. For an opaque mask,
    brightness is used in place of alpha.
    """
    rgba = read_rgba(path)
    red, green, blue, plane = cv2.split(rgba)
    if not is_picture and plane.min() >= 128:
        plane = cv2.max(cv2.max(red, green), blue)
    alpha = (plane > plane.max() // 2).astype(np.uint8) * 255  # some programs write 0 and 1
    if not is_picture:
        check_covers(path, alpha.shape, image_size)
        alpha = resize_image(alpha, image_size)
    left, top, width, height = cv2.boundingRect((alpha > 127).view(np.uint8))
    if width == 0:
        raise ValueError(f"{path}: it is all black or transparent, and so selects nothing")
    box = slice(top, top + height), slice(left, left + width)
    corner = np.add((np.array(image_size) - alpha.shape)[::-1] // 2, (left, top))
    picture = cv2.cvtColor(rgba[box], cv2.COLOR_RGBA2mRGBA) if is_picture else None
    return Bitmap(alpha[box].copy(), corner, picture)


def read_nearness(size: Size, has_image: bool, path: Path, is_inverse: bool) -> Array:
    values = read_depth(path)
    return fitted_nearness(values if is_inverse else depth.inverted(values), size, has_image, path)


def fitted_nearness(values: Array, size: Size, has_image: bool, name: object) -> Array:
    """Converts inverse depth to nearness, without resizing, which would blend near with far."""
    if values.ndim != 2 or not ((values > 0) & np.isfinite(values)).any():
        raise ValueError(f"{name}: expected [H, W] with some depth that is positive and finite")
    if has_image:
        check_covers(name, values.shape, size)
    return depth.as_nearness(
        values if has_image else values[centre_crop(values.shape, size).slices]
    )
