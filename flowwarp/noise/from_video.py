"""Latent noise from a video, whose flow is estimated on the way."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flowwarp.media import clips
from flowwarp.media.clips import Clip
from flowwarp.media.files import PathLike, check_output, is_path
from flowwarp.media.frames import Frame
from flowwarp.motion.estimators import (
    STILL_THRESHOLD,
    Estimator,
    FlowFunction,
    groups_of,
    make_estimator,
)
from flowwarp.motion.fields import Motion
from flowwarp.noise.field import choose_seed
from flowwarp.noise.latents import GRID, Plan, Progress, Reduction, warp_latents
from flowwarp.noise.presets import LatentSpec, spec_of


def open_clips(
    video: Any,
    spec: LatentSpec,
    size: Sequence[int] | None,
    num_frames: int | None,
    whole_clip: bool,
) -> tuple[list[Clip], bool]:
    """The clips in `video`, fitted as `warp_video` says, and whether they are a batch."""
    if isinstance(video, Clip):
        return [video], False
    fitted = None if size is None else clips.check_size(size)
    count = None if num_frames is None else clips.check_num_frames(num_frames)
    if is_path(video):
        fitted, count = fitted or spec.size, count or spec.num_frames
        if fitted is None or count is None:
            raise ValueError(
                "this LatentSpec has no size and length of its own; pass size and num_frames"
            )
        return [clips.open_path(video, fitted, count, None if whole_clip else spec.fps)], False
    videos, is_batch = clips.split_batch(video)
    batch = [clips.open_frames(frames, fitted, count) for frames in videos]
    if len({(clip.count, clip.size) for clip in batch}) > 1:
        raise ValueError(
            "the clips of a batch must have one size and length; pass size and num_frames"
        )
    return batch, is_batch


def check_preview(preview: PathLike, video: object, plan: Plan) -> None:
    if Path(preview).suffix.lower() != ".mp4":
        raise ValueError(f"{preview}: a preview's name must end in .mp4")
    if plan.steps == 0:
        raise ValueError("a preview needs more than one frame")
    check_output(preview, video)


def estimated_steps(
    batch: Sequence[Clip], plan: Plan, estimate: Estimator, place: torch.device
) -> Iterator[tuple[Sequence[Frame], Motion]]:
    """For each of the plan's steps, the first clip's frames, and all the clips' motion."""
    groups = zip(*(groups_of(clip.frames, plan.stride) for clip in batch), strict=True)
    for steps in plan.chunks(len(batch), batch[0].size, place):
        chunk = list(itertools.islice(groups, len(steps)))
        found = estimate(list(itertools.chain(*chunk)), plan.noise_size)
        for step, motion in zip(chunk, found.split(len(batch), plan.noise_size), strict=True):
            yield step[0], motion
    next(groups, None)  # lets each reader finish, and close its file


def warp_video(
    video: Any,
    model: str | LatentSpec = "cogvideox",
    *,
    size: Sequence[int] | None = None,
    num_frames: int | None = None,
    degradation: float = 0.0,
    flow: str | FlowFunction | None = None,
    seed: int | None = None,
    device: torch.device | str | None = None,
    whole_clip: bool = False,
    still_threshold: float = STILL_THRESHOLD,
    raft_weights: PathLike | None = None,
    step_per_frame: bool = False,
    grid: int = GRID,
    reduction: Reduction = "nearest",
    preview: PathLike | None = None,
    gwtf_folder: PathLike | None = None,
    progress: Progress | None = None,
) -> Tensor:
    """Latent noise that moves as `video` does: float32 [T', C, h, w], or a batch for a batch.

    Args:
        video: a video file, a folder of images, a list of images, or a tensor or array (TCHW or
            THWC; uint8, or float in [0, 1] or [-1, 1]). Files and folders are fitted to the model's
            size and length. Frames in memory are taken as they are.
        model: a preset's name, or a LatentSpec.
        size: (height, width). Frames are scaled to cover it, and their centre is cropped.
        num_frames: how many frames to take, at evenly spaced times.
        degradation: from 0, pure warped noise, to 1, independent noise.
        flow: "dis" (the default), "raft", or a function from two uint8 [3, H, W] frames to the
            [2, h, w] flow from the first to the second, in pixels of its own grid.
        seed: from 0 to 2**63 - 1. By default it is drawn from torch's generator and the rank.
        device: where to warp. By default, where a tensor `video` is, and otherwise the CPU.
        whole_clip: speed a long file up to fit, instead of using only its start.
        still_threshold: the least change, in grey levels, that DIS or RAFT may call motion. 0 keeps
            all of their flow.
        raft_weights: a local file to use instead of the download.
        step_per_frame: step once per video frame, not once per latent frame.
        grid: noise pixels along each side of a latent cell.
        reduction: how video frames become latent frames: "nearest", "blend" or "blend_norm".
        preview: an .mp4 file to write, showing the (first) clip beside its flow and noise.
        gwtf_folder: a new folder to write the (first) clip's noise to, as Go-with-the-Flow does.
        progress: called with the steps done and the steps in all.
    """
    from flowwarp.media.images import keep_to_worker_thread

    keep_to_worker_thread()
    spec = spec_of(model)
    batch, is_batch = open_clips(video, spec, size, num_frames, whole_clip)
    plan = Plan(
        spec,
        batch[0].size,
        batch[0].count,
        degradation=degradation,
        grid=grid,
        step_per_frame=step_per_frame,
        reduction=reduction,
    )
    if preview is not None:
        check_preview(preview, video, plan)
    if device is None:
        device = video.device if isinstance(video, Tensor) else "cpu"
    place, seed = torch.device(device), choose_seed(seed)
    estimate = make_estimator(flow, raft_weights, still_threshold, place)

    with contextlib.ExitStack() as outputs:
        watchers = []
        if gwtf_folder is not None:
            from flowwarp.noise.gwtf import writing_folder

            flows_from = make_estimator(flow, raft_weights, still_threshold, place)
            writing = writing_folder(gwtf_folder, batch[0], plan, seed, flows_from, place)
            watchers.append(outputs.enter_context(writing))
        if preview is not None:
            from flowwarp.noise.preview import previewing

            watchers.append(outputs.enter_context(previewing(preview, batch[0], plan, seed)))

        def motions() -> Iterator[Motion]:
            for frames, motion in estimated_steps(batch, plan, estimate, place):
                for watch in watchers:
                    watch(frames, motion)
                yield motion

        latents = warp_latents(plan, motions(), len(batch), seed, place, progress)
    return latents if is_batch else latents[0]
