"""A scene as a clip: its frames, and the motion between them."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from flowwarp.flow.fields import FlowPair
from flowwarp.media.arrays import Array
from flowwarp.media.images import centre_crop, fit_image
from flowwarp.media.limits import check_num_frames, check_size
from flowwarp.motion.base import Motion, Time
from flowwarp.scenes.assets import Assets, fitted_nearness
from flowwarp.scenes.camera import Rig
from flowwarp.scenes.format import Scene
from flowwarp.scenes.layers import Cutout
from flowwarp.scenes.painter import Painter
from flowwarp.scenes.stage import Stage
from flowwarp.spec import Size


class Renderer(Motion):
    """A scene as a `Motion`, with exact flows and rough pictures. It needs no display.

    Args:
        size: (height, width). The image is scaled to cover it, and its centre is cropped.
        num_frames: play the scene over this many frames, instead of its own number.
        inverse_depth: [H, W], in place of the scene's depth map.
        assets: the scene's files, if they have been read already.
    """

    has_pictures = True

    def __init__(
        self,
        scene: Scene,
        size: Sequence[int],
        num_frames: int | None = None,
        *,
        inverse_depth: Array | None = None,
        assets: Assets | None = None,
    ) -> None:
        self.size = check_size(size)
        self.num_frames = scene.frames if num_frames is None else check_num_frames(num_frames)
        self.pace = (scene.frames - 1) / max(self.num_frames - 1, 1)  # scene frames per frame
        assets = assets or Assets(scene.image, self.size)
        self.image, self.image_size = assets.image, assets.size
        self.box = centre_crop(self.image_size, self.size)
        self.cutouts = [Cutout(layer, assets.bitmap(layer)) for layer in scene.layers]
        for index, cutout in enumerate(self.cutouts):
            spans = np.ptp(cutout.corners.clip(0, self.image_size[::-1]), axis=0)
            if cutout.bitmap is None and spans.min() <= 1:
                raise ValueError(
                    f"layers[{index}].polygon: it covers next to nothing of the image, whose "
                    "pixels go from [0, 0] to [{1}, {0}]".format(*self.image_size)
                )
        self.rig = Rig(scene.camera, self.image_size)
        if inverse_depth is None:
            self.nearness = assets.nearness(scene.camera)
        else:
            self.nearness = fitted_nearness(
                np.asarray(inverse_depth), assets.size, assets.has_image, "inverse_depth"
            )
        if self.nearness is None and any(key.dolly >= 1 for key in scene.camera.keys):
            raise ValueError("with no depth map, a dolly of 1 or more goes through the picture")
        self.stage_over = functools.partial(
            Stage, self.image_size, self.cutouts, self.rig, self.nearness
        )

    @functools.cached_property
    def stage(self) -> Callable[[Size], Stage]:
        return functools.cache(functools.partial(self.stage_over, self.box))

    def __getstate__(self) -> dict[str, object]:
        """Leaves out the caches, which cannot be pickled for a DataLoader's workers."""
        return {name: v for name, v in vars(self).items() if name not in ("stage", "painter")}

    @functools.cached_property
    def painter(self) -> Painter:
        return Painter(self.stage(self.size), self.image)

    def frame(self, index: int) -> Array:
        """Draw a frame as uint8 RGB [H, W, 3]. If nothing has moved, it is the fitted image."""
        time = index * self.pace
        if np.array_equal(self.rig.track.at(time), self.rig.rest) and all(
            cutout.picture is None and np.allclose(cutout.placement(time), np.eye(3))
            for cutout in self.cutouts
        ):
            return fit_image(self.image, self.size)
        return self.painter.frame(time)

    def motion(self, first: Time, last: Time, size: Size | None = None) -> FlowPair:
        """Compute the exact flows between two frames, each [1, 2, H, W], on a grid of any size.

        `forward` is NaN where a point gets covered, and `backward` where one is uncovered.
        """
        flows = self.stage(size or self.size).flows(first * self.pace, last * self.pace)
        forward, backward = (torch.from_numpy(flow)[None] for flow in flows)
        return FlowPair(forward, backward)

    def flows(self, times: Sequence[Time], size: Size, device: torch.device) -> Iterator[FlowPair]:
        return (self.motion(first, last, size) for first, last in itertools.pairwise(times))
