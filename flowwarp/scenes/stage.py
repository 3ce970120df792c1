"""A scene on one grid: what each pixel shows at a time, and the exact flow between two times."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from flowwarp.media.arrays import Array
from flowwarp.media.images import Crop, bands
from flowwarp.media.limits import check_picture
from flowwarp.scenes import depth
from flowwarp.scenes.camera import Rig, Shot, reproject
from flowwarp.scenes.geometry import Box, Grid, entire, mapped, shift, warped
from flowwarp.scenes.layers import Cutout
from flowwarp.spec import Size

OUTSIDE = 255  # as a label; the background is 0, and layers count from 1
PARALLAX = 1.0  # pixels; two depths whose flows differ by no more than this count as one surface
# Adding one of these to a flow and rounding gives a pixel that the warp step may reach. The step
# works in 1/256ths of a pixel and carries a fraction, so a fractional flow can land on either side.
LANDING, PULLING = (1 / 512 - 0.5, 0.5 - 1 / 512), (1 / 512,)


class Moment(NamedTuple):
    shot: Shot
    nearness: Array | float  # of the background
    gaps: Array | bool  # where the depth map shows nothing, and that was filled in
    labels: Array  # uint8, the topmost layer
    boxes: list[Box]  # of each layer
    placements: Array  # [layers, 3, 3], from where each was drawn onto the grid


def moment_at(
    grid: Grid, cutouts: Sequence[Cutout], rig: Rig, rest: Shot, nearness: Array | None, time: float
) -> Moment:
    """Computes what each pixel shows at `time`. `nearness` is as the `rest` shot sees it."""
    shot, labels, boxes = rig.shot(time, grid), np.zeros(grid.size, np.uint8), []
    placements = np.array([grid.from_image @ cutout.placement(time) for cutout in cutouts])
    for label, (cutout, placed) in enumerate(zip(cutouts, placements, strict=True), 1):
        box, inside = cutout.cover(placed, grid.size)
        np.copyto(labels[box], label, where=inside)
        boxes.append(box)
    if nearness is None:
        return Moment(shot, 1.0, False, labels, boxes, placements)
    seen = depth.seen_from(nearness, rest, shot)
    return Moment(shot, depth.filled(seen), seen < 0, labels, boxes, placements)


class Stage:
    def __init__(
        self,
        image_size: Size,
        cutouts: Sequence[Cutout],
        rig: Rig,
        nearness: Array | None,
        crop: Crop,
        size: Size,
    ) -> None:
        """Lays a grid of `size` over `crop`. `nearness` covers the whole image."""
        check_picture("the scene's grid", *size)
        grid = Grid.over(crop, size)
        self.grid, self.image_size, self.cutouts, self.rig = grid, image_size, cutouts, rig
        self.pixels = mapped(np.eye(3)[:2], grid.whole)
        self.source = with_margins(grid, image_size)
        self.nearness = None
        if nearness is not None:
            own = Grid.over(entire(image_size), nearness.shape)
            matrix = self.source.from_image @ np.linalg.inv(own.from_image)
            self.nearness = warped(
                nearness, matrix, self.source.whole, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE
            )
            self.nearness[self.holes] = depth.UNKNOWN
        # A cache of a method would tie the stage into a cycle, which would keep its arrays alive.
        parts = grid, cutouts, rig, rig.shot(None, self.source), self.nearness
        self.moment = functools.lru_cache(3)(functools.partial(moment_at, *parts))

    @functools.cached_property
    def holes(self) -> Array:
        """Where layers were cut out of the image, on the source grid."""
        holes = np.zeros(self.source.size, bool)
        for cutout in self.cutouts:
            if cutout.picture is None:
                box, inside = cutout.cover(self.source.from_image, self.source.size)
                holes[box] |= inside
        return holes

    def flows(self, first: float, last: float) -> tuple[Array, Array]:
        """Returns the forward and backward flows between two times, each [2, H, W].

        The forward flow is NaN where a point gets covered, and the backward one where a point is
        uncovered.
        """
        before, after = self.moment(first), self.moment(last)
        forward, backward = self.camera_flow(before, after), self.camera_flow(after, before)
        self.add_layers(forward, before, after, LANDING)
        self.add_layers(backward, after, before, PULLING)
        return forward, backward

    def camera_flow(self, start: Moment, end: Moment) -> Array:
        if start.shot.is_like(end.shot):
            return np.zeros_like(self.pixels)
        flow = np.empty_like(self.pixels)
        for rows in bands(*self.grid.size):
            nearness = start.nearness[rows] if isinstance(start.nearness, np.ndarray) else 1.0
            ends = reproject(start.shot, nearness, end.shot, rows)[0]
            if isinstance(end.nearness, np.ndarray):
                # A point is hidden if what is seen in its place is at a depth that moves otherwise.
                seen = np.array(nearness)
                cv2.remap(
                    end.nearness, ends[0], ends[1], cv2.INTER_NEAREST, seen, cv2.BORDER_TRANSPARENT
                )
                dx, dy = abs(reproject(start.shot, seen, end.shot, rows)[0] - ends)
                np.copyto(ends, np.nan, where=~(np.maximum(dx, dy) <= PARALLAX))
            np.subtract(ends, self.pixels[:, rows], out=flow[:, rows])
        return flow

    def add_layers(self, flow: Array, start: Moment, end: Moment, reach: Sequence[float]) -> None:
        """Writes the layers' motion into `flow`.

        A pixel that could land on another layer becomes NaN, so that no two layers mix. At a
        layer's own edge, the backward flow then fetches it.
        """
        if not self.cutouts:
            return
        changes = end.placements @ np.linalg.inv(start.placements) - np.eye(3)
        for label, (change, box) in enumerate(zip(changes, start.boxes, strict=True), 1):
            shown = start.labels[box] == label
            if shown.any():
                np.copyto(flow[:, *box], mapped(change[:2], box), where=shown)
        for rows in bands(*self.grid.size):
            ends, labels = self.pixels[:, rows] + flow[:, rows], start.labels[rows]
            xs, ys = ([along + np.float32(side) for side in reach] for along in ends)
            strays = np.zeros(labels.shape, bool)
            for x, y in itertools.product(xs, ys):
                found = cv2.remap(end.labels, x, y, cv2.INTER_NEAREST, borderValue=(OUTSIDE,))
                strays |= (found != labels) & (found != OUTSIDE)
            np.copyto(flow[:, rows], np.nan, where=strays)


def with_margins(grid: Grid, image_size: Size) -> Grid:
    """Extends the grid over what the crop left out of the image, by up to its own size."""
    ends = grid.from_image @ np.array([[0, image_size[1]], [0, image_size[0]], [1, 1]])
    sides = np.array(grid.size[::-1])
    before = np.rint(-0.5 - ends[:2, 0]).clip(0, sides)
    after = np.rint(ends[:2, 1] + 0.5 - sides).clip(0, sides)
    width, height = (before + sides + after).astype(int).tolist()
    return Grid((height, width), shift(*before) @ grid.from_image)
