"""Scoring stored noise, or a generated clip, against the motion that it should have."""

import collections
import contextlib
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flowwarp.flow.estimators import make_estimator
from flowwarp.flow.fields import resize_flow
from flowwarp.media.arrays import Array, as_tensor
from flowwarp.media.clips import open_whole, shown_size
from flowwarp.media.files import PathLike
from flowwarp.media.images import on_host
from flowwarp.metrics.learned import ClipScores, Lpips, Scores
from flowwarp.metrics.likeness import psnr, ssim
from flowwarp.metrics.motion import NothingInViewError, motion_score
from flowwarp.metrics.steadiness import warping_error
from flowwarp.metrics.whiteness import ks_test, morans_i
from flowwarp.noise.drivers import Driver, Estimated
from flowwarp.noise.file import is_stored_noise, load_noise, load_noise_settings
from flowwarp.noise.latents import Plan
from flowwarp.noise.precompute import A_FILE
from flowwarp.sources import Reading, kind_of
from flowwarp.spec import LatentSpec, spec_of

CPU = torch.device("cpu")
REACH = 3  # cells; 16 channels are too few samples to look for covariance everywhere
# What a noise file says of how its source was read.
RECORDED: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("start", "duration", "fps", "still_threshold"), float),
    **dict.fromkeys(("camera", "depth_model", "exr_vectors", "flow"), str),
    "whole_clip": "True".__eq__,
}


def evaluate(
    result: PathLike,
    motion: PathLike | None = None,
    *,
    model: str | LatentSpec | None = None,
    prompt: str | None = None,
    lpips: str | None = None,
    clip_model: PathLike | None = None,
    device: torch.device | str = "cpu",
    **reading: Any,
) -> Scores:
    """Score stored noise or a generated clip. What cannot be measured is left out.

    Args:
        result: a noise file, a Go-with-the-Flow folder, a video or a folder of images.
        motion: the clip, scene or flows that it should follow.
        model: whose noise it is, if the file does not say; and whose frame rate a folder has.
        prompt: what the clip should show, for CLIP.
        lpips: "alex", "vgg" or "squeeze", to add LPIPS.
        clip_model: a CLIP model's folder or Hub name, to add its scores.
        reading: how `motion` was read, as the commands' flags: start, whole_clip, camera and so on.
            By default, as a noise file records; for a clip, at its own frame rate.
    """
    path, source = Path(result), None if motion is None else Path(motion)
    if is_stored_noise(path):
        if prompt or lpips or clip_model:
            raise ValueError(f"{path}: it is noise, and LPIPS and CLIP score pictures")
        return evaluate_noise(path, source, model, reading)
    if prompt and not clip_model:
        raise ValueError("a prompt is scored by CLIP; name its model too")
    if lpips and (source is None or kind_of(source) == "flows"):
        raise ValueError("LPIPS needs a clip or a scene to compare with")
    judges: list[Callable[[Array, Array | None], Scores]] = []
    judges += [Lpips(lpips, torch.device(device))] if lpips else []
    judges += [ClipScores(clip_model, prompt, torch.device(device))] if clip_model else []
    return means(
        clip_scores(
            path,
            source,
            Reading(**reading),
            spec_of(model or "cogvideox").fps,
            judges,
            torch.device(device),
        )
    )


def means(rows: Iterable[Scores]) -> Scores:
    columns = collections.defaultdict(list)
    for name, value in itertools.chain.from_iterable(row.items() for row in rows):
        if value is not None and not math.isnan(value):
            columns[name].append(value)
    return {name: math.fsum(values) / len(values) for name, values in columns.items()}


def evaluate_noise(
    path: Path, source: Path | None, model: str | LatentSpec | None, given: dict[str, Any]
) -> Scores:
    settings = load_noise_settings(path)
    spec = spec_of(model or settings.get("model", "cogvideox"))
    noise = load_noise(path, model=spec)
    try:
        scores = whiteness(noise)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    is_camera_alone = "camera" in settings and "source_bytes" not in settings
    if source is None and not (given.get("camera") or is_camera_alone):
        return scores
    if lacking := [
        name for name, value in settings.items() if value == A_FILE and name not in given
    ]:
        raise ValueError(
            f"{path}: it was made with --{lacking[0].replace('_', '-')}; give that too"
        )
    recorded = {name: read(settings[name]) for name, read in RECORDED.items() if name in settings}
    size = noise.shape[2] * spec.spatial, noise.shape[3] * spec.spatial
    count = (len(noise) - 1) * spec.temporal + 1
    reading = Reading(**recorded | given, num_frames=count if "duration" in recorded else None)
    driver = reading.shaped(size, count).open(source, spec, CPU)
    steps = driver.steps(Plan(spec, size, driver.clip.count), CPU)
    # Two pixels to a cell would blur a layer's edge; four do not, and are a quarter to keep.
    flows = [
        resize_flow(s.motion.forward, (4 * noise.shape[2], 4 * noise.shape[3]))[0] for s in steps
    ]
    each = (followed("motion_score_step", noise[n : n + 2], [flow]) for n, flow in enumerate(flows))
    return scores | means(each) | (followed("motion_score", noise, flows) if flows else {})


def whiteness(noise: Tensor) -> Scores:
    """Each test's worst frame. Its p-value allows for the number of frames (Bonferroni)."""
    scores: Scores = {"mean": float(noise.mean()), "variance": float(noise.var())}
    for name, test in (("morans_i", morans_i), ("ks", ks_test)):
        worst = min(
            map(test, noise), key=lambda verdict: (verdict.p_value, -abs(verdict.statistic))
        )
        scores |= {name: worst.statistic, f"{name}_p": min(1, worst.p_value * len(noise))}
    return scores


def followed(name: str, noise: Tensor, flows: Sequence[Tensor]) -> Scores:
    with contextlib.suppress(NothingInViewError):
        return {name: motion_score(noise[0], noise[-1], torch.stack(list(flows)), REACH)}
    return {}


def clip_scores(
    path: Path,
    source: Path | None,
    reading: Reading,
    usual_fps: float | None,
    judges: Sequence[Callable[[Array, Array | None], Scores]],
    device: torch.device,
) -> Iterator[Scores]:
    """Frame by frame, keeping none. With no source, the clip is judged along its own flow."""
    clip = open_whole(path, shown_size(path))
    if clip.count < 2:
        raise ValueError(f"{path}: it has one frame, and so no motion")
    # A pixel to a cell and a frame to a step, so that flows come as the clip's own frames do.
    plan = Plan(LatentSpec(1, 1, 1, fps=clip.fps or usual_fps), clip.size, clip.count, grid=1)
    estimate = make_estimator(reading.flow, reading.raft_weights, reading.still_threshold, device)
    drivers: list[Driver] = [Estimated([clip], estimate)]
    if source is not None or reading.camera:
        drivers.append(reading.shaped(clip.size, clip.count).open(source, plan.spec, device))
        if drivers[1].clip.slowed:
            warnings.warn(f"{source} is shorter than {path}, and was slowed down", stacklevel=1)
    else:
        reading.check_suits("with no --motion", "nothing")
    has_pictures = source is not None and kind_of(source) != "flows"
    references = drivers[-1].clip.read() if has_pictures else None

    steps = zip(*(driver.steps(plan, device) for driver in drivers), strict=True)
    for index, (own, *others) in enumerate(steps):
        pictures, wanted = own.pictures(), (others[0] if others else own).motion
        if others:
            found, true = own.motion.forward[0].nan_to_num(), wanted.forward[0]
            for name, flow in (("flow_error", found.sub_(true)), ("flow_size", true)):
                yield {name: float(torch.hypot(*flow).nanmean())}
        pair = torch.stack([as_tensor(picture, "frame").movedim(-1, 0) for picture in pictures])
        yield {"warping_error": warping_error(pair.to(device), wanted.backward)}
        for picture in pictures[index > 0 :]:
            reference = on_host([next(references)])[0] if references else None
            if reference is not None:
                yield {"psnr": psnr(picture, reference), "ssim": ssim(picture, reference)}
            yield from (judge(picture, reference) for judge in judges)
