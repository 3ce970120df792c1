"""A pinhole camera in the world of the image.

The camera that took the image is at the origin and looks along z, with x to the right and y down.
A point's nearness is 1 / z: the subject has 1, and the sky has 0.
"""

import math
from typing import NamedTuple

import numpy as np

from flowwarp.media.arrays import Array
from flowwarp.scenes.format import Camera, CameraKey
from flowwarp.scenes.geometry import Grid, mapped, shift, turn
from flowwarp.scenes.tracks import Track
from flowwarp.spec import Size

X, Y, Z = range(3)
SUBJECT = np.array([0, 0, 1])
IN_FRONT = 1e-4  # a point is visible only while it keeps this share of its distance


class Shot(NamedTuple):
    grid: Grid
    to_ray: Array  # from a pixel of the grid to a direction in the world
    position: Array
    zoom: float

    def is_like(self, other: "Shot") -> bool:
        return bool((self.to_ray == other.to_ray).all() and (self.position == other.position).all())


class Rig:
    def __init__(self, camera: Camera, image_size: Size) -> None:
        self.track, self.rest = Track(camera.keys, CameraKey), Track([], CameraKey).at(0)
        self.centred = shift(-image_size[1] / 2, -image_size[0] / 2)
        self.focal = max(image_size) / 2 / math.tan(math.radians(camera.fov / 2))  # pixels

    def shot(self, time: float | None, grid: Grid) -> Shot:
        """Returns the camera's shot at `time`. None gives the shot that took the image."""
        pose = self.rest if time is None else self.track.at(time)
        pan, tilt, roll, zoom, dolly, truck, pedestal, orbit = pose
        circled = turn(orbit, X, Z)
        facing = circled @ turn(pan, Z, X) @ turn(tilt, Y, Z) @ turn(roll, Y, X)
        lens = np.diag([1 / (self.focal * zoom), 1 / (self.focal * zoom), 1])
        to_ray = facing @ lens @ self.centred @ np.linalg.inv(grid.from_image)
        return Shot(grid, to_ray, SUBJECT + circled @ ((truck, -pedestal, dolly) - SUBJECT), zoom)


def reproject(
    seen: Shot, nearness: Array | float, other: Shot, rows: slice | None = None
) -> tuple[Array, Array]:
    """Returns where `other` sees each pixel of `seen`, as [2, h, W], and how much nearer it is.

    `nearness` covers the given `rows`, or is a single value. Both results are NaN for a point
    behind the other camera. A ray that never reaches its depth ends in the sky.
    """
    to_pixel, box = np.linalg.inv(other.to_ray), (rows or seen.grid.whole[0], seen.grid.whole[1])
    points = mapped(to_pixel @ seen.to_ray, box)
    with np.errstate(all="ignore"):
        if (baseline := to_pixel @ (seen.position - other.position)).any():
            slope = mapped(seen.to_ray[Z:], box)[0]
            slope *= nearness / (1 - nearness * np.float32(seen.position[Z]))
            np.maximum(slope, 0, out=slope)  # now 1 / the length of the ray
            for plane, part in zip(points, baseline.astype(np.float32), strict=True):
                plane += part * slope
        nearer = np.reciprocal(points[Z])
        nearer[points[Z] < IN_FRONT] = np.nan
        points[:Z] *= nearer
    return points[:Z], nearer
