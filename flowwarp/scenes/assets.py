"""A scene's files, read and fitted to its image."""

import functools
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from flowwarp.media.depth_files import read_depth
from flowwarp.media.frames import Array
from flowwarp.media.images import centre_crop, fit_image, read_image, read_rgba
from flowwarp.scenes import depth
from flowwarp.scenes.format import Camera, Layer


class Bitmap(NamedTuple):
    """A layer's shape, from a file. Places are (x, y) in the image."""

    alpha: Array  # uint8, over its bounding box
    corner: Array  # of that box
    picture: Array | None  # premultiplied RGBA over the box, if the layer is a pasted one


def chequers(size: tuple[int, int]) -> Array:
    """Something to see the motion by, where there is no image."""
    rows, columns = (np.arange(side) * 12 // max(size) for side in size)
    return np.dstack([((rows[:, None] + columns) % 2 * 48 + 104).astype(np.uint8)] * 3)


class Assets:
    """Each file is read once, so scenes that are edits of each other can share this."""

    def __init__(self, image: Path | None, size: tuple[int, int]) -> None:
        """`size` is for a scene with no image."""
        self.image = read_image(image) if image else chequers(size)
        self.size = self.image.shape[0], self.image.shape[1]
        self.bitmaps = functools.cache(functools.partial(read_bitmap, self.size))
        self.depths = functools.cache(functools.partial(read_nearness, self.size))

    def bitmap(self, layer: Layer) -> Bitmap | None:
        path = layer.mask or layer.picture
        return self.bitmaps(path, layer.picture is not None) if path else None

    def nearness(self, camera: Camera) -> Array | None:
        path = camera.depth or camera.inverse_depth
        return self.depths(path, camera.inverse_depth is not None) if path else None


def read_bitmap(image_size: tuple[int, int], path: Path, is_picture: bool) -> Bitmap:
    """A mask selects what is opaque or, if all of it is, what is bright."""
    rgba = read_rgba(path)
    alpha = rgba[..., 3]
    if not is_picture:
        plane = alpha if alpha.min() < 128 else cv2.max(cv2.max(*cv2.split(rgba)[:2]), rgba[..., 2])
        # Half of its own greatest value, since some programs write 0 and 1.
        alpha = fit_image((plane > plane.max() // 2).astype(np.uint8) * 255, image_size)
    left, top, width, height = cv2.boundingRect((alpha > 127).view(np.uint8))
    if width == 0:
        raise ValueError(f"{path}: it is all black or transparent, and so selects nothing")
    box = slice(top, top + height), slice(left, left + width)
    corner = np.add((np.array(image_size) - alpha.shape)[::-1] // 2, (left, top))
    picture = cv2.cvtColor(rgba[box], cv2.COLOR_RGBA2mRGBA) if is_picture else None
    return Bitmap(alpha[box].copy(), corner, picture)


def read_nearness(image_size: tuple[int, int], path: Path, is_inverse: bool) -> Array:
    values = read_depth(path)
    return fitted_nearness(values if is_inverse else depth.inverted(values), image_size, path)


def fitted_nearness(inverse_depth: Array, image_size: tuple[int, int], name: object) -> Array:
    """Cropped as a picture would be, but not resized: that would blend near with far."""
    if inverse_depth.ndim != 2 or not ((inverse_depth > 0) & np.isfinite(inverse_depth)).any():
        raise ValueError(f"{name}: expected [H, W] with some depth that is positive and finite")
    return depth.as_nearness(inverse_depth[centre_crop(inverse_depth.shape, image_size).slices])
