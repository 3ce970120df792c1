"""Restyles moving crops of your clips with a real image model, under each kind of noise.

python examples/restyle_crops.py FOLDER clip.mp4 other.mp4 ...

It downloads google/ddpm-cifar10-32, and writes a table and a picture of the frames to FOLDER.
"""

import itertools
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import Tensor

import flowwarp
from flowwarp.diffusion import load_image_pipeline, restyle
from flowwarp.flow.fields import Flow, resize_flow
from flowwarp.media.images import write_png
from flowwarp.metrics import BASELINES, warping_error

MODEL, SIZE = "google/ddpm-cifar10-32", (32, 32)
SETTINGS = {"strength": 0.2, "num_inference_steps": 25}
CROP, FRAMES, CROPS_PER_CLIP = 128, 8, 2
NOISES: dict[str, dict[str, Any]] = {
    "warped": {},
    **{
        name: {"warper": BASELINES[name], "grid": 1}
        for name in ("fixed", "independent", "bilinear", "bicubic", "nearest")
    },
}


def judges_flows(frames: Tensor) -> Tensor:
    """From each frame to the next, by a finer estimator than `restyle` has."""
    greys = frames.float().mean(1).byte().numpy()
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flows = [estimator.calc(*pair, None) for pair in itertools.pairwise(greys)]
    return torch.from_numpy(np.stack(flows)).movedim(-1, 1)


def moving_crops(path: str) -> list[Tensor]:
    """Of every second frame, cut into tiles and runs, those with the greatest median speed."""
    frames = flowwarp.read_video(path, size=(2 * CROP, 3 * CROP))[:240:2]
    runs = (run for run in frames.split(FRAMES) if len(run) == FRAMES)
    crops = [tile for run in runs for row in run.split(CROP, 2) for tile in row.split(CROP, 3)]
    crops.sort(key=lambda crop: -judges_flows(crop).norm(dim=1).median())
    return crops[:CROPS_PER_CLIP]


def backward_flows(crop: Tensor) -> Tensor:
    """At the model's size. Unknown where the flows of the two directions disagree."""
    forward, backward = judges_flows(crop), judges_flows(crop.flip(0)).flip(0)
    agree = (backward + Flow(forward).at(backward)).norm(dim=1, keepdim=True) < 1
    return resize_flow(backward.where(agree, torch.nan), SIZE)


def scores(video: Tensor, original: Tensor, flows: Tensor) -> list[float]:
    pairs = list(zip(original.numpy(), video.numpy(), strict=True))
    return [
        warping_error(video, flows),
        float(np.mean([peak_signal_noise_ratio(*pair) for pair in pairs])),
        float(np.mean([structural_similarity(*pair, channel_axis=0) for pair in pairs])),
        float(video.float().diff().abs().mean() / original.float().diff().abs().mean()),
    ]


def table(results: dict[str, list[list[float]]]) -> str:
    """A difference from warped noise is taken crop by crop, and has its standard error."""
    lines = [
        "| Noise | Warping error | PSNR, dB | SSIM | Detail | Crops less steady than warped |",
        "|---" * 6 + "|",
    ]
    warped = torch.tensor(results["warped"])
    for name, rows in results.items():
        values = torch.tensor(rows)
        errors = (values - warped).std(0, correction=0) / math.sqrt(len(values))
        cells = [
            f"{mean:.{places}f}" + (f" ±{error:.{places}f}" if name != "warped" else "")
            for mean, error, places in zip(values.mean(0), errors, (0, 1, 3, 2), strict=True)
        ]
        worse = f"{int((values[:, 0] > warped[:, 0]).sum())} of {len(values)}"
        lines.append(f"| {name} | {' | '.join(cells)} | {worse if name != 'warped' else ''} |")
    return "\n".join(lines) + "\n"


def main(folder: Path, paths: Sequence[str], model: str = MODEL) -> None:
    pipe, results, strips = load_image_pipeline(model), {name: [] for name in NOISES}, []
    folder.mkdir(parents=True, exist_ok=True)
    for seed, crop in enumerate(crop for path in paths for crop in moving_crops(path)):
        original = F.interpolate(crop, SIZE, mode="bilinear", antialias=True)
        flows, videos = backward_flows(crop), [original]
        for name, noise in NOISES.items():
            videos.append(
                torch.stack(list(restyle(pipe, crop, size=SIZE, seed=seed, **noise, **SETTINGS)))
            )
            results[name].append(scores(videos[-1], original, flows))
        strips.append(torch.cat([torch.cat(list(video), 2) for video in videos], 1))
        print(f"crop {seed + 1} is done", flush=True)
    picture = F.interpolate(torch.cat(strips[:CROPS_PER_CLIP], 2)[None], scale_factor=2)[0]
    write_png(folder / "restyled.png", picture.movedim(0, -1).contiguous().numpy())
    (folder / "restyled.md").write_text(text := table(results), encoding="utf-8")
    print(f"\n{text}\n{folder / 'restyled.png'} has the first clip, then a row for each noise")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
