"""Where a layer lies, and which pixels it covers."""

import cv2
import numpy as np

from flowwarp.media.arrays import Array
from flowwarp.scenes.assets import Bitmap
from flowwarp.scenes.format import Key, Layer
from flowwarp.scenes.geometry import Box, box_around, shift, turn, warped
from flowwarp.scenes.tracks import Track
from flowwarp.spec import Size


def fill_polygon(points: Array, box: Box) -> Array:
    """Marks the pixels whose centres lie inside a polygon. OpenCV's fill would add the outline."""
    rows, columns = box
    ends = np.roll(points, -1, 0)
    first, last = (
        np.ceil(p[:, 0]).clip(columns.start, columns.stop).astype(int) for p in (points, ends)
    )
    counts = abs(last - first)  # of the columns that each edge crosses
    edge = np.repeat(np.arange(len(points)), counts)
    x = np.arange(len(edge)) + (np.minimum(first, last) - counts.cumsum() + counts)[edge]
    (x0, y0), (dx, dy) = points[edge].T, (ends - points)[edge].T
    y = np.ceil(y0 + (x - x0) * dy / dx).clip(rows.start, rows.stop).astype(int)
    crossings = np.zeros((rows.stop - rows.start + 1, columns.stop - columns.start), np.int16)
    np.add.at(crossings, (y - rows.start, x - columns.start), np.sign(dx).astype(np.int16))
    return np.asarray(crossings.cumsum(0, np.int16)[:-1] != 0)


class Cutout:
    def __init__(self, layer: Layer, bitmap: Bitmap | None) -> None:
        self.track, self.bitmap = Track(layer.keys, Key), bitmap
        self.picture = bitmap.picture if bitmap else None
        if bitmap:
            height, width = bitmap.alpha.shape
            self.corners = np.add(bitmap.corner, [[0, 0], [width, 0], [width, height], [0, height]])
        else:
            self.corners = np.array(layer.polygon)
        self.centre = (self.corners.min(0) + self.corners.max(0)) / 2

    def placement(self, time: float) -> Array:
        """Returns the matrix that moves the layer from where it was drawn to its pose at `time`."""
        dx, dy, degrees, scale = self.track.at(time)
        posed = turn(degrees, 0, 1) @ np.diag([scale, scale, 1])
        return np.asarray(shift(dx, dy) @ shift(*self.centre) @ posed @ shift(*-self.centre))

    def cover(self, matrix: Array, size: Size) -> tuple[Box, Array]:
        """Places the layer on a grid by `matrix`. Returns its box and a mask of what it covers."""
        points = self.corners @ matrix[:2, :2].T + matrix[:2, 2]
        box = box_around(points, size)
        if self.bitmap is None or any(side.start == side.stop for side in box):
            return box, fill_polygon(points, box)
        from_bitmap = matrix @ shift(*self.corners[0] + 0.5)
        return box, warped(
            self.bitmap.alpha, from_bitmap, box, cv2.INTER_LINEAR, cv2.BORDER_CONSTANT
        ) > 127

    def outline(self) -> list[Array]:
        """Returns the layer's outline, as rings of [n, 2] points in the image."""
        if self.bitmap is None:
            return [self.corners]
        inside = (self.bitmap.alpha > 127).view(np.uint8)
        rings, _ = cv2.findContours(inside, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        return [cv2.approxPolyDP(ring, 0.7, True)[:, 0] + self.corners[0] + 0.5 for ring in rings]
