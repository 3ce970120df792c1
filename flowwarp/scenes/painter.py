"""A scene's frames as rough pictures, for previews. Gaps are smeared over, not invented."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np

from flowwarp.media.arrays import Array
from flowwarp.media.images import resize_image
from flowwarp.scenes.camera import reproject
from flowwarp.scenes.geometry import Grid, entire, shift, warped
from flowwarp.scenes.stage import Stage

PATCH_SIDE = 96  # pixels; gaps are filled on a copy this small


def patched(picture: Array, gaps: Array) -> Array:
    if not gaps.any():
        return picture
    height, width = (max(2, side * PATCH_SIDE // max(gaps.shape)) for side in gaps.shape)
    touched = resize_image(gaps.view(np.uint8) * 255, (height, width))
    # Wider than the gap, or the edge of what was cut out would bleed back in.
    unknown = cv2.dilate(touched, np.ones((3, 3), np.uint8))
    small = cv2.inpaint(resize_image(picture, (height, width)), unknown, 2, cv2.INPAINT_TELEA)
    return cv2.copyTo(cv2.resize(small, gaps.shape[::-1]), gaps.view(np.uint8), picture.copy())


class Painter:
    def __init__(self, stage: Stage, image: Array) -> None:
        """Takes the scene's `image`, or a smaller copy of it."""
        self.stage, self.image = stage, image

    @functools.cached_property
    def photo(self) -> Array:
        """The image, resampled onto the stage's source grid."""
        source = self.stage.source
        small, matrix = shrunk_for(self.image, self.stage.image_size, source.from_image)
        return warped(small, matrix, source.whole, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)

    @functools.cached_property
    def background(self) -> Array:
        return patched(self.photo, self.stage.holes)

    def backdrop(self, time: float) -> Array:
        """Draws what the camera sees under the layers."""
        stage = self.stage
        moment, rest = stage.moment(time), stage.rig.shot(None, stage.source)
        x, y = reproject(moment.shot, moment.nearness, rest)[0]
        picture = cv2.remap(self.background, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        height, width = stage.source.size
        gaps = ~((x > -1) & (x < width) & (y > -1) & (y < height))
        if moment.shot.position.any():
            gaps |= moment.gaps
        return patched(picture, gaps)

    def frame(self, time: float) -> Array:
        picture, stage = self.backdrop(time), self.stage
        for cutout, placed in zip(stage.cutouts, stage.moment(time).placements, strict=True):
            box, inside = cutout.cover(placed, stage.grid.size)
            if not inside.size:
                continue
            if cutout.picture is None:
                matrix = placed @ np.linalg.inv(stage.source.from_image)
                colours = warped(self.photo, matrix, box, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
                np.copyto(picture[box], colours, where=inside[..., None])
            else:
                pasted, matrix = shrunk_for(
                    cutout.picture, cutout.picture.shape, placed @ shift(*cutout.corners[0])
                )
                rgba = warped(pasted, matrix, box, cv2.INTER_LINEAR, cv2.BORDER_CONSTANT)
                shown = rgba[..., :3] + picture[box] * (1 - rgba[..., 3:] / np.float32(255))
                picture[box] = shown.round().clip(0, 255)
        return picture


def shrunk_for(picture: Array, size: Sequence[int], matrix: Array) -> tuple[Array, Array]:
    """Shrinks a picture that spans `size` to the scale at which `matrix` shows it.

    Returns the shrunken picture, and the matrix that places its pixels.
    """
    scale = min(1, np.hypot(*matrix[:2, 0]))
    height, width = (max(1, round(side * scale)) for side in size[:2])
    own = Grid.over(entire(size), (height, width))
    return resize_image(picture, (height, width)), matrix @ np.linalg.inv(own.from_image)
