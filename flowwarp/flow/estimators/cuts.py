"""Telling a scene cut from fast motion. Nothing corresponds across a cut."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from flowwarp.flow.estimators.grey import inside_bars, pixel_grid
from flowwarp.media.arrays import Array
from flowwarp.media.images import resize_image

SIZE = 64, 96  # frames are compared at this size, whatever their shape
REACH = 24, 36  # how far to search for a pan, in pixels
# A cut passes all of these tests. Measured cuts have a panned likeness of up to 0.26 and round
# trips of up to 0.27, while pans have a panned likeness of 0.59 or more. Motion that is wild
# enough to pass has no usable flow either.
MIN_CHANGE = 12  # grey levels, on average
MAX_LIKENESS = 0.7  # correlation, with no shift
MAX_PANNED_LIKENESS = 0.3  # correlation of detail, at the best shift
MAX_ROUND_TRIPS = 0.3  # the share of pixels that the flows there and back agree on


def has_cut(greys: Sequence[Array]) -> bool:
    """Says whether a run of grey frames has a cut. A flash within one shot does not count."""
    return is_cut(greys[0], greys[-1]) and (
        len(greys) == 2 or any(is_cut(*pair) for pair in itertools.pairwise(greys))
    )


def is_cut(before: Array, after: Array) -> bool:
    inside = inside_bars(before, after)
    before, after = before[inside], after[inside]
    if cv2.norm(before, after, cv2.NORM_L1) < MIN_CHANGE * before.size:
        return False
    first, second = resize_image(before, SIZE), resize_image(after, SIZE)
    if cv2.matchTemplate(first, second, cv2.TM_CCOEFF_NORMED).item() > MAX_LIKENESS:
        return False
    around = np.pad(detail(second), [(side, side) for side in REACH])
    if cv2.matchTemplate(around, detail(first), cv2.TM_CCORR).max() > MAX_PANNED_LIKENESS:
        return False
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(0)
    estimator.setVariationalRefinementIterations(0)
    there, back = (estimator.calc(*pair, None) for pair in ((first, second), (second, first)))  # type: ignore[call-overload]
    x, y = cv2.split(pixel_grid(*SIZE) + there)
    misses = there + cv2.remap(back, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return bool(np.mean(cv2.magnitude(*cv2.split(misses)) < 1) < MAX_ROUND_TRIPS)


def detail(grey: Array) -> Array:
    """Returns a frame's edges and texture, with even contrast and a norm of 1."""
    fine, coarse = (cv2.GaussianBlur(grey.astype(np.float32), (0, 0), s) for s in (0.7, 2.5))
    band = fine - coarse
    even = band / np.sqrt(cv2.GaussianBlur(band * band, (0, 0), 4) + 4)
    return np.asarray(even / max(cv2.norm(even), 1e-6), np.float32)
