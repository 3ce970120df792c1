"""Flow from OpenCV's DIS (Kroeger et al., 2016), which needs no download and no GPU."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from flowwarp.media.frames import Array
from flowwarp.media.images import resize_image
from flowwarp.motion.evidence import keep_evident
from flowwarp.motion.fields import Flow, Motion, compose, resize_flow
from flowwarp.motion.grey import from_opencv, pixel_grid, small_grey, to_opencv

LEAST_SIDE = 32  # on less, DIS can crash the process
MOST_SIDE = 2**14  # OpenCV holds coordinates in 16 bits
WANTED_SIDE, MOST_SHRINK = 88, 4  # frames shrink while their shorter side keeps this much


def shrunk(size: Sequence[int], factor: int) -> tuple[int, int]:
    height, width = (min(max(side // factor, LEAST_SIDE), MOST_SIDE) for side in size)
    return height, width


def create(*, stride: int, descents: int, refinements: int) -> cv2.DISOpticalFlow:
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(0)  # the frames come already shrunk
    estimator.setPatchStride(stride)
    estimator.setGradientDescentIterations(descents)
    estimator.setVariationalRefinementIterations(refinements)
    return estimator


class Dis:
    """Estimates directly between a group's first and last frames, since errors add up in a chain.

    That loses fast motion, so it starts from a chain of coarse flows through the frames between.
    It holds OpenCV objects, which remember a frame size and cannot be pickled: make one per clip.
    """

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.coarse = create(stride=4, descents=12, refinements=0)
        self.forward = create(stride=4, descents=12, refinements=2)
        self.backward = create(stride=6, descents=8, refinements=1)  # it only fills gaps

    def __call__(self, frames: Sequence[Array]) -> Motion:
        picture = frames[0].shape[:2]
        size = shrunk(picture, min(max(min(picture) // WANTED_SIDE, 1), MOST_SHRINK))
        greys = [small_grey(frame, size) for frame in frames]
        first, last = greys[0], greys[-1]
        forward = self.estimate(self.forward, first, last, self.chain(greys))
        return Motion(
            from_opencv(forward),
            from_opencv(self.estimate(self.backward, last, first, reversed_roughly(forward))),
        )

    def chain(self, greys: Sequence[Array]) -> Array | None:
        if len(greys) == 2:
            return None
        size = greys[0].shape
        coarse = [resize_image(grey, shrunk(size, 2)) for grey in greys]
        links = [calc(self.coarse, *pair, None) for pair in itertools.pairwise(coarse)]
        return to_opencv(resize_flow(compose([Flow(from_opencv(link)) for link in links]), size))

    def estimate(
        self, estimator: cv2.DISOpticalFlow, first: Array, last: Array, guess: Array | None
    ) -> Array:
        return keep_evident(calc(estimator, first, last, guess), first, last, self.threshold)


def calc(estimator: cv2.DISOpticalFlow, first: Array, second: Array, guess: Array | None) -> Array:
    return estimator.calc(first, second, guess)  # type: ignore[arg-type]


def reversed_roughly(flow: Array) -> Array:
    """A guess at the backward flow: each vector, negated, where it ends. The longest come last."""
    height, width = flow.shape[:2]
    ends = (pixel_grid(height, width) + flow + 0.5).reshape(-1, 2).astype(np.int32)
    at = ends[:, 1].clip(0, height - 1) * width + ends[:, 0].clip(0, width - 1)
    order = np.argsort(cv2.convertScaleAbs(cv2.magnitude(*cv2.split(flow))), None, "stable")
    backward = -flow
    vectors = backward.view(np.int64).ravel()  # both parts of a vector as one element
    vectors[at[order]] = vectors[order]
    return backward
