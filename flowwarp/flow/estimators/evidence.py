"""Removing the motion that two frames give no evidence for.

Every estimator invents motion where a picture is flat or only noisy, and spills an object's motion
into its plain surroundings. So a flow is kept only where it explains the frames clearly better than
the background's motion does. The background is still, unless most of the picture moves as one.

Flows here are OpenCV's, [h, w, 2]. Lengths are in pixels of the shrunken grey frames.
"""

import cv2
import numpy as np

from flowwarp.flow.estimators.grey import inside_bars, pixel_grid
from flowwarp.media.arrays import Array

WINDOW = (5, 5)  # over which a flow's mismatch is averaged
GAP = np.ones((11, 11), np.uint8)  # gaps this small in a moving region move with it
NEIGHBOURS = np.ones((3, 3), np.uint8)
OUTLINE = 16  # grey levels between neighbours
TILES = (10, 10)  # which vote on whether the camera moves
CAMERA_VOTES = 0.6


def keep_evident(flow: Array, first: Array, second: Array, threshold: float) -> Array:
    """Keeps `flow` where the uint8 grey frames support it, and uses the background's elsewhere.

    `threshold` is the least mismatch, in grey levels, that counts as evidence. 0 keeps all flow.
    """
    if threshold == 0:
        return flow
    # Black bars stand still, and would outvote a camera move.
    inside, kept = inside_bars(first, second), np.zeros_like(flow)
    kept[inside] = evident(
        np.ascontiguousarray(flow[inside]), first[inside], second[inside], threshold
    )
    return kept


def evident(flow: Array, first: Array, second: Array, threshold: float) -> Array:
    height, width = first.shape
    grid = pixel_grid(height, width)
    before, after = (cv2.GaussianBlur(f.astype(np.float32), (3, 3), 0) for f in (first, second))

    def followed(candidate: Array) -> Array:
        x, y = cv2.split(grid + candidate)
        return cv2.remap(after, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def mismatch(moved: Array) -> Array:
        """Returns the local difference from the first frame, in squared grey levels."""
        difference: Array = moved - before
        difference -= typical(difference)  # a change of exposure is not motion
        return cv2.blur(np.square(difference), WINDOW)

    background, camera = np.zeros_like(flow), fit_camera(flow, grid)
    by_flow, by_background, by_camera = map(mismatch, (followed(flow), after, followed(camera)))
    if camera_moves(by_background, by_camera):
        # Pixels that the camera carries out of view are no evidence against its motion.
        stays = cv2.inRange(grid + camera, (-1, -1), (width, height)) > 0
        background, by_background = camera, by_camera * stays

    # Clear evidence starts a moving region, and slighter evidence that touches it extends it.
    grain = typical(by_flow)
    clear = by_background > 2 * by_flow + (4 * grain + threshold**2)
    slight = by_background > 1.3 * by_flow + threshold**2 / 2
    moving = regions_holding(slight, cv2.erode(clear.view(np.uint8), NEIGHBOURS) > 0)

    # The plain inside of a moving thing moves too. Outlines that slide along themselves show no
    # motion, but they help to enclose it.
    possible = by_flow <= 2 * by_background + (grain + threshold**2)
    possible &= cv2.magnitude(*cv2.split(flow - background)) > 0.5
    outline = cv2.morphologyEx(before, cv2.MORPH_GRADIENT, NEIGHBOURS) > OUTLINE
    border = np.ones_like(moving)
    border[1:-1, 1:-1] = False
    outside = regions_holding(~(moving | (outline & possible)), border)
    moving = regions_holding(moving | (possible & ~outside), moving)
    closed = cv2.morphologyEx(moving.view(np.uint8), cv2.MORPH_CLOSE, GAP)
    return cv2.copyTo(flow, closed, background)


def typical(values: Array) -> float:
    """Returns the median of a subsample. np.median takes several times as long on so few values."""
    sample = values[::4, ::4].ravel()
    return float(np.partition(sample, len(sample) // 2)[len(sample) // 2])


def regions_holding(mask: Array, seeds: Array) -> Array:
    """Returns the connected regions of `mask` that contain one of `seeds`."""
    labels = np.empty(mask.shape, np.int32)
    count, _ = cv2.connectedComponents(mask.view(np.uint8), labels, connectivity=4)
    kept = np.zeros(count, bool)
    kept[labels[seeds & mask]] = True
    return np.asarray(kept.take(labels))


def fit_camera(flow: Array, grid: Array) -> Array:
    """Fits the affine flow that most of `flow` agrees with."""
    stride = max(1, min(flow.shape[:2]) // 12)
    some = slice(stride // 2, None, stride)
    points, moves = grid[some, some].reshape(-1, 2), flow[some, some].reshape(-1, 2)
    affine, _ = cv2.estimateAffine2D(
        points, points + moves, ransacReprojThreshold=0.3, maxIters=100
    )
    if affine is None or not np.isfinite(affine).all():
        return np.zeros_like(flow)
    return cv2.transform(grid, affine - np.eye(2, 3))


def camera_moves(by_stillness: Array, by_camera: Array) -> bool:
    """Says whether most of the picture matches better under the camera's flow than under none."""
    still = cv2.resize(by_stillness, TILES, interpolation=cv2.INTER_AREA)
    moving = cv2.resize(by_camera, TILES, interpolation=cv2.INTER_AREA)
    return bool(np.mean(still > 1.3 * moving + 0.01) >= CAMERA_VOTES)
