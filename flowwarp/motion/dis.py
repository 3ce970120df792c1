"""Flow from OpenCV's DIS (Kroeger et al., 2016), which needs no download and no GPU."""

import itertools
from collections.abc import Sequence

import cv2
import torch
from torch import Tensor

from flowwarp.media.frames import Array, Frame, on_host
from flowwarp.media.images import resize_image
from flowwarp.motion.evidence import keep_evident
from flowwarp.motion.fields import Flow, Motion, compose, resize_flow
from flowwarp.motion.grey import from_opencv, grey_size, shrunk, small_grey, to_opencv
from flowwarp.motion.inverse import with_inverse


def create(*, refinements: int) -> cv2.DISOpticalFlow:
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(0)  # the frames come already shrunk
    estimator.setPatchStride(4)
    estimator.setGradientDescentIterations(12)
    estimator.setVariationalRefinementIterations(refinements)
    return estimator


class Dis:
    """Estimates directly between a group's first and last frames, since errors add up in a chain.

    That loses fast motion, so it starts from a chain of coarse flows through the frames between.
    It holds OpenCV objects, which remember a frame size and cannot be pickled: make one per clip.
    """

    def __init__(self, threshold: float, device: torch.device) -> None:
        self.threshold, self.device = threshold, device
        self.coarse, self.fine = create(refinements=0), create(refinements=2)

    def __call__(self, groups: Sequence[Sequence[Frame]], size: tuple[int, int]) -> Motion:
        frames, length = on_host(list(itertools.chain(*groups))), len(groups[0])
        flows = [self.estimate(frames[at : at + length]) for at in range(0, len(frames), length)]
        return with_inverse(torch.cat(flows).to(self.device), size)

    def estimate(self, frames: Sequence[Array]) -> Tensor:
        greys = [small_grey(frame, grey_size(frames[0].shape[:2])) for frame in frames]
        first, last = greys[0], greys[-1]
        flow = calc(self.fine, first, last, self.chain(greys))
        return from_opencv(keep_evident(flow, first, last, self.threshold))

    def chain(self, greys: Sequence[Array]) -> Array | None:
        if len(greys) == 2:
            return None
        size = greys[0].shape
        coarse = [resize_image(grey, shrunk(size, 2)) for grey in greys]
        links = [calc(self.coarse, *pair, None) for pair in itertools.pairwise(coarse)]
        return to_opencv(resize_flow(compose(Flow(from_opencv(link)) for link in links), size))


def calc(estimator: cv2.DISOpticalFlow, first: Array, second: Array, guess: Array | None) -> Array:
    return estimator.calc(first, second, guess)  # type: ignore[arg-type]
