"""Flow from OpenCV's DIS (Kroeger et al., 2016), which needs no download and no GPU."""

import itertools
from collections.abc import Sequence

import cv2

from flowwarp.media.frames import Array
from flowwarp.media.images import resize_image
from flowwarp.motion.evidence import keep_evident
from flowwarp.motion.fields import Flow, Motion, compose, resize_flow
from flowwarp.motion.grey import from_opencv, small_grey, to_opencv

LEAST_SIDE = 32  # on less, DIS can crash the process
WANTED_SIDE = 96  # frames shrink, up to fourfold, while their shorter side keeps this much


def shrunk(size: Sequence[int], factor: int) -> tuple[int, int]:
    return max(LEAST_SIDE, size[0] // factor), max(LEAST_SIDE, size[1] // factor)


def create(preset: int) -> cv2.DISOpticalFlow:
    estimator = cv2.DISOpticalFlow.create(preset)
    estimator.setFinestScale(0)  # the frames come already shrunk
    return estimator


class Dis:
    """Estimates directly between a group's first and last frames, since errors add up in a chain.

    That loses fast motion, so it starts from a chain of coarse flows through the frames between.
    It holds OpenCV objects, which remember a frame size and cannot be pickled: make one per clip.
    """

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.fine = create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self.coarse = create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)

    def __call__(self, frames: Sequence[Array]) -> Motion:
        picture = frames[0].shape[:2]
        size = shrunk(picture, next((n for n in (4, 2) if min(picture) >= n * WANTED_SIDE), 1))
        greys = [small_grey(frame, size) for frame in frames]
        coarse = [resize_image(grey, shrunk(size, 2)) for grey in greys]
        forward = self.estimate(greys[0], greys[-1], coarse)
        backward = self.estimate(greys[-1], greys[0], coarse[::-1])
        return Motion(from_opencv(forward), from_opencv(backward))

    def estimate(self, first: Array, last: Array, coarse: Sequence[Array]) -> Array:
        guess = None
        if len(coarse) > 2:
            links = [calc(self.coarse, *pair, None) for pair in itertools.pairwise(coarse)]
            chained = compose([Flow(from_opencv(link)) for link in links])
            guess = to_opencv(resize_flow(chained, first.shape))
        return keep_evident(calc(self.fine, first, last, guess), first, last, self.threshold)


def calc(estimator: cv2.DISOpticalFlow, first: Array, second: Array, guess: Array | None) -> Array:
    return estimator.calc(first, second, guess)  # type: ignore[arg-type]
