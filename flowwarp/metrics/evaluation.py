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

from flowwarp.flow.fields import resize_flow
from flowwarp.media.arrays import Array, as_tensor
from flowwarp.media.clips import open_whole, shown_size
from flowwarp.media.files import PathLike
from flowwarp.metrics.learned import ClipScores, Lpips, Scores
from flowwarp.metrics.likeness import psnr, ssim
from flowwarp.metrics.motion import NothingInViewError, motion_score
from flowwarp.metrics.steadiness import warping_error
from flowwarp.metrics.whiteness import ks_test, morans_i
from flowwarp.motion.base import Motion
from flowwarp.motion.estimated import EstimatedMotion
from flowwarp.noise.file import load_noise, load_noise_settings
from flowwarp.sources import A_FILE, Source, kind_of
from flowwarp.spec import LatentSpec, spec_of

REACH = 3  # cells; 16 channels are too few samples to look for covariance everywhere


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
        motion: the clip, scene, flows or motion file that it should follow.
        model: the model that the noise is for, if the file does not say. A folder of images is
            taken to have this model's frame rate.
        prompt: what the clip should show, for CLIP.
        lpips: "alex", "vgg" or "squeeze", to add LPIPS.
        clip_model: a CLIP model's folder or Hub name, to add its scores.
        reading: options for reading `motion`, named like the commands' flags: start, whole_clip,
            camera and so on. For noise, the defaults are those that its file records. For a clip,
            `motion` is read at the clip's frame rate.
    """
    path, source = Path(result), Source.of(motion, **reading)
    if (kind := kind_of(path)) == "motion":
        raise ValueError(
            f"{path}: it is a motion file; give it as --motion, with a result to score"
        )
    if kind == "noise":
        if prompt or lpips or clip_model:
            raise ValueError(f"{path}: it is noise, but LPIPS and CLIP can only score pictures")
        return evaluate_noise(path, source.path, model, reading)
    if prompt and not clip_model:
        raise ValueError("a prompt is scored by CLIP; name its model too")
    if lpips and (motion is None or source.kind not in ("clip", "scene")):
        raise ValueError("LPIPS needs a clip or a scene to compare with")
    judges: list[Callable[[Array, Array | None], Scores]] = []
    judges += [Lpips(lpips, torch.device(device))] if lpips else []
    judges += [ClipScores(clip_model, prompt, torch.device(device))] if clip_model else []
    usual_fps = spec_of(model or "cogvideox").fps
    return means(clip_scores(path, source, usual_fps, judges, torch.device(device)))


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
    size, count = spec.video_shape(noise)
    recorded: dict[str, Any] = {name: settings[name] for name in Source().flags if name in settings}
    if source and kind_of(source) == "motion":  # which has been read with those flags already
        recorded = {}
    recorded |= {"size": size, "num_frames": count if "duration" in recorded else None}
    motion = Source.of(source, **recorded | given).shaped(size, count).open(spec)
    fine = spec.noise_size(size)
    forward = (resize_flow(step.flows.forward, fine) for step in motion.steps(spec.temporal, fine))
    # Four pixels along a cell's side take a quarter of the memory; two would blur a layer's edge.
    flows = [resize_flow(flow, spec.noise_size(size, 4))[0] for flow in forward]
    each = (followed("motion_score_step", noise[n : n + 2], [flow]) for n, flow in enumerate(flows))
    return scores | means(each) | (followed("motion_score", noise, flows) if flows else {})


def whiteness(noise: Tensor) -> Scores:
    """Runs the whiteness tests, and reports the worst frame for each.

    The p-values are Bonferroni-corrected for the number of frames.
    """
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
    source: Source,
    usual_fps: float | None,
    judges: Sequence[Callable[[Array, Array | None], Scores]],
    device: torch.device,
) -> Iterator[Scores]:
    """Scores a clip frame by frame. With no source, the clip is judged along its own flow."""
    made = EstimatedMotion([open_whole(path, shown_size(path))], source.estimator.build(device))
    motions, size = list[Motion]([made]), made.size
    if made.num_frames < 2:
        raise ValueError(f"{path}: it has one frame, and so no motion")
    if source.kind == "nothing":
        source.check_suits("nothing")
    else:
        spec = LatentSpec(1, 1, 1, fps=made.fps or usual_fps)  # which takes any size and length
        motions.append(source.shaped(size, made.num_frames).open(spec, device))
        if motions[1].slowed:
            warnings.warn(
                f"{source.path} is shorter than {path}, and was slowed down", stacklevel=1
            )
    is_compared = source.path is not None and motions[-1].has_pictures

    for own, *others in zip(*(motion.steps(1, size, device) for motion in motions), strict=True):
        wanted = (others[0] if others else own).flows.resized(size)
        if others:
            found, true = resize_flow(own.flows.forward, size)[0].nan_to_num(), wanted.forward[0]
            for name, flow in (("flow_error", found.sub_(true)), ("flow_size", true)):
                yield {name: float(torch.hypot(*flow).nanmean())}
        pair = torch.stack([as_tensor(own.picture(n), "frame").movedim(-1, 0) for n in own.frames])
        yield {"warping_error": warping_error(pair.to(device), wanted.backward)}
        for n in own.frames[own.frames.start > 0 :]:  # a step starts with the last one's end
            picture, reference = own.picture(n), others[0].picture(n) if is_compared else None
            if reference is not None:
                yield {"psnr": psnr(picture, reference), "ssim": ssim(picture, reference)}
            yield from (judge(picture, reference) for judge in judges)
