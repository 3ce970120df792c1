"""Flow from OpenCV's DIS (Kroeger et al., 2016), which needs no download and no GPU."""

import itertools
import math
from collections.abc import Sequence

import cv2
import torch

from flowwarp.flow.estimators.cuts import has_cut
from flowwarp.flow.estimators.evidence import keep_evident
from flowwarp.flow.estimators.grey import from_opencv, small_grey, to_opencv
from flowwarp.flow.fields import Flow, FlowPair, compose, resize_flow
from flowwarp.flow.inverse import with_inverse
from flowwarp.media.arrays import Array
from flowwarp.media.images import Frame, on_host, resize_image
from flowwarp.spec import Size

MIN_SIDE = 32  # pixels; on smaller frames, DIS can crash the process
MAX_SIDE = 2**14  # OpenCV holds coordinates in 16 bits
WANTED_SIDE, MAX_SHRINK = 88, 4  # frames shrink while their shorter side keeps this much


def shrunk(size: Sequence[int], factor: int) -> Size:
    height, width = (min(max(side // factor, MIN_SIDE), MAX_SIDE) for side in size)
    return height, width


def grey_size(picture: Sequence[int]) -> Size:
    return shrunk(picture, min(max(min(picture) // WANTED_SIDE, 1), MAX_SHRINK))


def create(*, refinements: int) -> cv2.DISOpticalFlow:
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(0)  # the frames come already shrunk
    estimator.setPatchStride(5)
    estimator.setGradientDescentIterations(12)
    estimator.setVariationalRefinementIterations(refinements)
    return estimator


class Dis:
    """Estimates flow directly between a group's first and last frames, since chained errors add up.

    A direct estimate misses fast motion, so it starts from a chain of coarse flows through the
    frames between. Make one instance per job: its OpenCV objects remember a frame size and cannot
    be pickled.
    """

    def __init__(self, threshold: float, device: torch.device) -> None:
        self.threshold, self.device = threshold, device
        self.coarse, self.fine = create(refinements=0), create(refinements=2)

    def __call__(self, groups: Sequence[Sequence[Frame]], size: Size) -> FlowPair:
        frames, length = on_host(list(itertools.chain(*groups))), len(groups[0])
        greys = [small_grey(frame, grey_size(frame.shape[:2])) for frame in frames]
        runs = [greys[at : at + length] for at in range(0, len(greys), length)]
        guesses = self.chains(runs) if length > 2 else [None] * len(runs)
        flows = []
        for run, guess in zip(runs, guesses, strict=True):
            flow = keep_evident(
                calc(self.fine, run[0], run[-1], guess), run[0], run[-1], self.threshold
            )
            if self.threshold and has_cut(run):
                flow.fill(math.nan)
            flows.append(from_opencv(flow))
        # DIS's patches are several cells wide, so the inverse may be twice as coarse as usual.
        return with_inverse(torch.cat(flows).to(self.device), shrunk(size, 2))

    def chains(self, runs: Sequence[Sequence[Array]]) -> list[Array]:
        """Returns a rough flow from the first to the last frame of each run of grey frames."""
        links = zip(*map(self.links, runs), strict=True)
        chains = compose(Flow(torch.cat([from_opencv(flow) for flow in link])) for link in links)
        return [to_opencv(chain) for chain in resize_flow(chains, runs[0][0].shape).split(1)]

    def links(self, greys: Sequence[Array]) -> list[Array]:
        """Estimates a coarse flow from each frame to the next."""
        coarse = [resize_image(grey, shrunk(grey.shape, 2)) for grey in greys]
        return [calc(self.coarse, *pair, None) for pair in itertools.pairwise(coarse)]


def calc(estimator: cv2.DISOpticalFlow, first: Array, second: Array, guess: Array | None) -> Array:
    """Estimates the flow from `first` to `second`, starting from `guess`.

    An estimator that has been given a guess always needs one: with None, it would reuse the last.
    """
    return estimator.calc(first, second, guess)  # type: ignore[arg-type]
