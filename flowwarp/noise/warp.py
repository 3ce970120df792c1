"""Latent noise from a video, whose flow is estimated on the way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from flowwarp.flow.estimators import STILL_THRESHOLD, FlowFunction, make_estimator
from flowwarp.media import clips
from flowwarp.media.clips import Clip, Excerpt
from flowwarp.media.files import PathLike, check_output, is_path
from flowwarp.media.images import keep_to_worker_thread
from flowwarp.noise.driven import warp_driven
from flowwarp.noise.drivers import Estimated
from flowwarp.noise.latents import GRID, Progress, Reduction
from flowwarp.noise.seeds import choose_seed
from flowwarp.spec import LatentSpec, spec_of


@dataclass(frozen=True, kw_only=True)
class Timing:
    """Which frames of a file to take. None leaves a choice to the model."""

    num_frames: int | None = None
    whole_clip: bool = False
    start: float = 0.0
    duration: float | None = None
    fps: float | None = None

    def excerpt(self, spec: LatentSpec) -> Excerpt:
        if self.whole_clip and self.duration is not None:
            raise ValueError("ask for the whole clip or for a duration, and not both")
        fps = spec.fps if self.fps is None else self.fps
        return Excerpt(self.start, math.inf if self.whole_clip else self.span, fps)

    @property
    def sets_length(self) -> bool:
        return self.num_frames is None and None not in (self.duration, self.fps)

    @property
    def span(self) -> float | None:
        """The seconds to spread the frames over, unless they come at a rate."""
        return None if self.sets_length else self.duration

    def length(self, spec: LatentSpec) -> int | None:
        """A duration and a rate together give the longest valid length that they have room for."""
        if not self.sets_length:
            return spec.num_frames if self.num_frames is None else self.num_frames
        given = Excerpt(self.start, self.duration, self.fps)
        gaps = min(given.seconds(0) * (given.fps or 0), 2**62)
        return int(gaps + 1e-6) // spec.temporal * spec.temporal + 1


def open_clips(
    video: Any, spec: LatentSpec, size: Sequence[int] | None, timing: Timing
) -> tuple[list[Clip], bool]:
    """The clips in `video`, fitted as `warp_video` says, and whether they are a batch."""
    fitted = None if size is None else clips.check_size(size)
    if is_path(video):
        fitted, length = fitted or spec.size, timing.length(spec)
        if fitted is None or length is None:
            raise ValueError(
                "this LatentSpec has no size and length of its own; pass size and num_frames"
            )
        excerpt = timing.excerpt(spec)
        return [clips.open_path(video, fitted, clips.check_num_frames(length), excerpt)], False
    if timing.start or timing.duration is not None or timing.fps is not None:
        raise ValueError("start, duration and fps are for files; slice frames that are in memory")
    count = None if timing.num_frames is None else clips.check_num_frames(timing.num_frames)
    videos, is_batch = clips.split_batch(video)
    batch = [clips.open_frames(frames, fitted, count) for frames in videos]
    if len({(clip.count, clip.size) for clip in batch}) > 1:
        raise ValueError(
            "the clips of a batch must have one size and length; pass size and num_frames"
        )
    return batch, is_batch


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
    start: float = 0.0,
    duration: float | None = None,
    fps: float | None = None,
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
        start: seconds of a file to skip.
        duration: seconds of a file to spread the frames over. By default they come at `fps`.
        fps: the rate to take a file's frames at. By default, the model's.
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
    keep_to_worker_thread()
    spec = spec_of(model)
    timing = Timing(
        num_frames=num_frames, whole_clip=whole_clip, start=start, duration=duration, fps=fps
    )
    batch, is_batch = open_clips(video, spec, size, timing)
    if preview is not None:
        check_output(preview, video)
    if device is None:
        device = video.device if isinstance(video, Tensor) else "cpu"
    place = torch.device(device)
    latents = warp_driven(
        Estimated(batch, make_estimator(flow, raft_weights, still_threshold, place)),
        spec,
        choose_seed(seed),
        place,
        degradation=degradation,
        grid=grid,
        step_per_frame=step_per_frame,
        reduction=reduction,
        preview=preview,
        gwtf_folder=gwtf_folder,
        progress=progress,
    )
    return latents if is_batch else latents[0]
