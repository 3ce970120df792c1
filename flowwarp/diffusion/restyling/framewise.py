"""Steady video from an image model: Go-with-the-Flow's section 3.2."""

import functools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from flowwarp.diffusion.restyling.image_models import ImageModel
from flowwarp.diffusion.sampling import GAVE_NAN
from flowwarp.flow.estimators import STILL_THRESHOLD, Estimator
from flowwarp.flow.estimators.function import FlowFunction
from flowwarp.flow.fields import FlowPair
from flowwarp.media.arrays import Array, as_tensor
from flowwarp.media.clips import open_whole, shown_size
from flowwarp.media.files import PathLike, is_path
from flowwarp.media.images import resize_image
from flowwarp.media.limits import check_size
from flowwarp.motion.estimated import EstimatedMotion
from flowwarp.noise.latents import pool
from flowwarp.noise.seeds import choose_seed, named_seed
from flowwarp.noise.warper import NoiseWarper
from flowwarp.spec import GRID

type FrameArguments = Callable[[int, Any], Mapping[str, Any]]

FIELD_SIDE = 512  # pixels; a smaller draw is pooled from a finer field, to follow slight motion
FLOW_SIDE = 256  # pixels; for smaller frames, flow is estimated at a higher resolution if possible


class WarpedDraws(TorchFunctionMode):
    """A torch mode that replaces each [n, ..., h, w] draw of normal noise with warped noise.

    The kth draw of every frame comes from the kth noise field, which moves from frame to frame.
    Each draw has its own field, so the draws within a frame are independent.
    """

    def __init__(self, warper: Any, grid: int | None, seed: int, device: torch.device) -> None:
        super().__init__()
        self.warper, self.grid, self.seed, self.device = warper, grid, seed, device
        self.fields: dict[tuple[int, torch.Size], Any] = {}
        self.next_frame(None)

    def next_frame(self, pair: FlowPair | None) -> None:
        self.flows_at, self.drawn = pair and functools.cache(pair.resized), 0

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        if function in (torch.randn, torch.randn_like) and result.dim() in (4, 5):
            result.copy_(self.draw(result.shape))
        return result

    def draw(self, shape: torch.Size) -> Tensor:
        grid = self.grid or min(math.ceil(FIELD_SIDE / min(shape[-2:])), GRID)
        size, key = (shape[-2] * grid, shape[-1] * grid), (self.drawn, shape)
        self.drawn += 1
        if not self.flows_at or key not in self.fields:
            seed = named_seed(self.seed, key[0], *shape)
            self.fields[key] = self.warper(
                math.prod(shape[:-2]), *size, seed=seed, device=self.device
            )
            return pool(self.fields[key].noise, grid).view(shape)
        forward, backward, _ = self.flows_at(size)
        return pool(self.fields[key].step(forward[0], backward[0]), grid).view(shape)


def restyle(
    pipe: Any,
    video: Any,
    *,
    size: Sequence[int] | None = None,
    seed: int | None = None,
    conditions: FrameArguments | None = None,
    flow: str | FlowFunction | None = None,
    still_threshold: float = STILL_THRESHOLD,
    raft_weights: PathLike | None = None,
    warper: Any = NoiseWarper,
    grid: int | None = None,
    **arguments: Any,
) -> Iterator[Tensor]:
    """Run an image pipeline on each frame, with noise that moves as the clip does.

    It yields uint8 [3, H, W] frames as they are made, and keeps none.

    Args:
        video: a clip in any form that `warp_video` takes. Every frame is used. `seed` and the flow
            options also work as they do in `warp_video`.
        size: (height, width) of the frames that the pipeline is given. By default, frames in memory
            keep their size, and a file is scaled to the model's usual area, except for an upscaler.
        conditions: a function that takes a frame's index and Pillow image, and returns the
            pipeline's arguments for that frame. By default the frame is passed as `image`.
        warper: the class that makes and moves each noise field. Pass one of
            `flowwarp.metrics.BASELINES` to compare with simpler noise.
        grid: how many noise pixels lie along each side of a drawn value. The default is at most 8,
            and is smaller for larger draws.
        arguments: passed on to the pipeline. An unconditional pipeline takes `strength`,
            `num_inference_steps` and DDIM's `eta`.
    """
    estimator = Estimator.among(locals())
    model, seed, own = ImageModel(pipe), choose_seed(seed), shown_size(video)
    model.check_arguments(type(pipe), arguments, has_conditions=conditions is not None)
    if size is None:
        size = model.usual_size(own) if is_path(video) else own
    fitted = check_size(size)
    detail = max(1, min(own[0] // fitted[0], own[1] // fitted[1], FLOW_SIDE // min(fitted)))
    clip = open_whole(video, (fitted[0] * detail, fitted[1] * detail))
    motion = EstimatedMotion([clip], estimator.build(model.device), reads_ahead=False)
    draws = WarpedDraws(warper, grid, seed, model.device)

    def make(index: int, frame: Array) -> Tensor:
        try:
            with draws, warnings.catch_warnings():
                # NaN would give a black image, and this warning is the only sign of it.
                warnings.filterwarnings("error", "invalid value encountered in cast")
                image = model.run(resize_image(frame, fitted), index, conditions, seed, arguments)
        except RuntimeWarning as error:
            raise RuntimeError(f"frame {index}: {GAVE_NAN}") from error
        if not draws.drawn:
            raise ValueError(f"this {type(pipe).__name__} drew no noise that could be warped")
        return as_tensor(image, "the pipeline's image").movedim(-1, 0).contiguous()

    def frames() -> Iterator[Tensor]:
        for step in motion.steps(1, motion.size, model.device):
            if step.frames.start == 0:
                yield make(0, step.picture(0))
            draws.next_frame(step.flows)
            yield make(step.frames[1], step.picture(step.frames[1]))
        if motion.num_frames == 1:
            yield make(0, motion.frame(0))

    return frames()
