"""Latent noise from a motion, and the shortcuts that start from a video, flows or a scene."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from flowwarp.flow.estimators import STILL_THRESHOLD, Estimator
from flowwarp.flow.estimators.function import FlowFunction
from flowwarp.media.arrays import Array
from flowwarp.media.excerpt import Excerpt
from flowwarp.media.files import PathLike, check_output, is_path
from flowwarp.media.images import keep_to_worker_thread
from flowwarp.motion.base import Batched, Motion, Step
from flowwarp.motion.estimated import open_video
from flowwarp.motion.file import motion_from_tensors
from flowwarp.motion.given import motion_from_flows
from flowwarp.noise.frames import Watcher
from flowwarp.noise.gwtf import writing_folder
from flowwarp.noise.latents import Plan, Reduction, WarpOptions, warp_latents
from flowwarp.noise.preview import previewing
from flowwarp.noise.seeds import choose_seed
from flowwarp.scenes.format import Scene
from flowwarp.scenes.renderer import Renderer
from flowwarp.spec import GRID, LatentSpec, spec_of

type Progress = Callable[[int, int], object]  # is given the steps done and the steps in all


@contextlib.contextmanager
def watched_steps(
    motion: Motion,
    plan: Plan,
    seed: int,
    device: torch.device,
    preview: PathLike | None = None,
    gwtf_folder: PathLike | None = None,
    progress: Progress | None = None,
) -> Iterator[Iterator[Step]]:
    """Gives one pass over the motion's steps, during which the other outputs are written too."""
    watchers, report = list[Watcher](), progress or (lambda *_: None)

    def steps() -> Iterator[Step]:
        report(0, plan.steps)
        for done, step in enumerate(motion.steps(plan.stride, plan.noise_size, device), 1):
            if watchers:
                shown = step._replace(flows=step.flows.resized(plan.noise_size))
                for watch in watchers:
                    watch(shown)
            yield step
            report(done, plan.steps)

    with contextlib.ExitStack() as outputs:
        if gwtf_folder is not None:
            writing = writing_folder(gwtf_folder, motion, plan, seed, device)
            watchers.append(outputs.enter_context(writing))
        if preview is not None:
            watchers.append(outputs.enter_context(previewing(preview, motion, plan, seed)))
        yield steps()


def as_motion(given: object) -> Motion:
    if isinstance(given, list | tuple):
        return Batched([as_motion(item) for item in given])
    if isinstance(given, Mapping):
        return motion_from_tensors(given)
    if not isinstance(given, Motion):
        raise TypeError(
            f"motion must be a Motion, got {type(given).__name__}; estimate_motion, load_motion "
            "and motion_from_flows make one"
        )
    return given


def warp_motion(
    motion: Motion | Sequence[Motion] | Mapping[str, Tensor],
    model: str | LatentSpec = "cogvideox",
    *,
    seed: int | None = None,
    degradation: float | Sequence[float] | Tensor = 0.0,
    step_per_frame: bool = False,
    grid: int = GRID,
    reduction: Reduction = "nearest",
    device: torch.device | str | None = None,
    preview: PathLike | None = None,
    gwtf_folder: PathLike | None = None,
    progress: Progress | None = None,
) -> Tensor:
    """Draw latent noise that follows a motion: float32 [T', C, h, w], or a batch for a batch.

    Args:
        motion: a `Motion`, a list of them, or the dict that `motion_to_tensors` gave, which may
            have been collated into a batch. The noise has the motion's own size and length.
        device: where to warp. The default is the device that the motion's tensors are on.
        degradation: one number from 0 to 1, or a list or a tensor with one for each item.

    The other arguments are those of `warp_video`.
    """
    options, seed = WarpOptions.among(locals()), choose_seed(seed)
    keep_to_worker_thread()
    motion = as_motion(motion)
    plan = Plan(spec_of(model), motion.size, motion.num_frames, options)
    place = torch.device(motion.device if device is None else device)
    with watched_steps(motion, plan, seed, place, preview, gwtf_folder, progress) as steps:
        latents = warp_latents(plan, (step.flows for step in steps), motion.items, seed, place)
    return latents if motion.is_batch else latents[0]


def warp_video(
    video: Any,
    model: str | LatentSpec = "cogvideox",
    *,
    size: Sequence[int] | None = None,
    num_frames: int | None = None,
    start: float = 0.0,
    duration: float | None = None,
    fps: float | None = None,
    whole_clip: bool = False,
    flow: str | FlowFunction | None = None,
    still_threshold: float = STILL_THRESHOLD,
    raft_weights: PathLike | None = None,
    seed: int | None = None,
    degradation: float | Sequence[float] | Tensor = 0.0,
    step_per_frame: bool = False,
    grid: int = GRID,
    reduction: Reduction = "nearest",
    device: torch.device | str | None = None,
    preview: PathLike | None = None,
    gwtf_folder: PathLike | None = None,
    progress: Progress | None = None,
) -> Tensor:
    """Draw latent noise that moves as a video does: float32 [T', C, h, w], or a batch for a batch.

    It gives the same noise as `warp_motion(estimate_motion(video, model), model)`, but it keeps
    only a few frames and flows in memory at a time.

    Args:
        video: a video file, a folder of images, a list of images, or a tensor or array (TCHW or
            THWC; uint8, or float in [0, 1] or [-1, 1]). A file or a folder is fitted to the model's
            size and length. Frames in memory are taken as they are.
        model: the name of one of `PRESETS`, or a `LatentSpec`.
        size: (height, width). Frames are scaled to cover it, and their centre is cropped.
        num_frames: how many frames to take, at evenly spaced times.
        start: how many seconds of a file to skip.
        duration: how many seconds of a file to spread the frames over, in place of `fps`.
        fps: the rate at which to take a file's frames. The default is the model's.
        whole_clip: speed a long file up to fit, instead of using only its start.
        flow: "dis" (the default), "raft", or a function that takes two uint8 [3, H, W] frames and
            returns the [2, h, w] flow from the first to the second, in pixels of its own grid.
        still_threshold: the smallest change, in grey levels, that DIS or RAFT may count as motion.
            0 keeps all of their flow.
        raft_weights: a local file of RAFT's weights, to use instead of the download.
        device: where to warp. The default is the device of a tensor `video`, or else the CPU.
        seed: from 0 to 2**63 - 1. By default it is drawn from torch's generator and the rank.
        degradation: how much independent noise to mix in, from 0 (the default) to 1.
        step_per_frame: move the noise at every video frame, and not only at every latent frame.
        grid: how many noise pixels lie along each side of a latent cell. The default is 8.
        reduction: how video frames become latent frames: "nearest" (the default), "blend" or
            "blend_norm".
        preview: an .mp4 file to write, which shows the first clip beside its flow and its noise.
        gwtf_folder: a new folder to write the first clip's noise to, as Go-with-the-Flow does.
        progress: a function that is called with the steps done and the steps in all.
    """
    excerpt, estimator, spec = Excerpt.among(locals()), Estimator.among(locals()), spec_of(model)
    options = dict(WarpOptions.among(locals()))
    motion = open_video(video, spec, excerpt, estimator, device)
    if preview is not None:
        check_output(preview, video)
    return warp_motion(
        motion,
        spec,
        seed=seed,
        preview=preview,
        gwtf_folder=gwtf_folder,
        progress=progress,
        **options,
    )


def warp_flows(
    flows: Any,
    model: str | LatentSpec = "cogvideox",
    *,
    backward_flows: Any = None,
    size: Sequence[int] | None = None,
    **options: Any,
) -> Tensor:
    """Draw latent noise that follows `flows`: float32 [T', C, h, w], or a batch for a batch.

    Args:
        flows: [T-1, 2, H, W], as (dx, dy) in pixels from each frame to the next. NaN is unknown.
        backward_flows: the flows from each next frame back. By default `flows` are inverted.
        size: the picture's (height, width), if the flows are on a grid of another size.
        options: those of `warp_motion`, such as `seed`, `degradation` and `device`.
    """
    motion = motion_from_flows(flows, backward_flows, size=size)
    spec_of(model).latent_frames(motion.num_frames, given="flows")
    return warp_motion(motion, model, **options)


def warp_scene(
    scene: Scene | PathLike,
    model: str | LatentSpec = "cogvideox",
    *,
    size: Sequence[int] | None = None,
    num_frames: int | None = None,
    inverse_depth: Array | None = None,
    **options: Any,
) -> Tensor:
    """Draw latent noise that moves as a scene does: float32 [T', C, h, w].

    Args:
        scene: a `flowwarp.scenes.Scene`, or its file.
        size: the (height, width) to fit its image to. The default is the model's.
        num_frames: play the scene over this many frames, instead of its own number.
        inverse_depth: an [H, W] map to use in place of the scene's. `estimate_depth` gives one.
        options: those of `warp_motion`, such as `seed`, `degradation` and `preview`.
    """
    keep_to_worker_thread()
    spec, loaded = spec_of(model), Scene.load(scene) if is_path(scene) else scene
    if not isinstance(loaded, Scene):
        raise TypeError(f"scene must be a Scene or a path, got {type(scene).__name__}")
    if (size := spec.size if size is None else size) is None:
        raise ValueError("this LatentSpec has no size of its own; pass size")
    return warp_motion(
        Renderer(loaded, size, num_frames, inverse_depth=inverse_depth), spec, **options
    )
