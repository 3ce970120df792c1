"""Measures keyframes on the tiny model: FlexTI2V's ablations, and keyframes with motion.

python examples/tiny/keyframes.py MODEL FOLDER [EFFORT]

FOLDER is the one that proof.py wrote. EFFORT scales the number of clips, and is 1 by default.
"""

import math
import sys
from pathlib import Path
from typing import Any

import diffusers
import torch
import torch.nn.functional as F
from patterns import FRAMES, SIZE, measure_slide, some_clips
from proof import GUIDANCE, SAMPLING_STEPS
from torch import Tensor

import flowwarp
from flowwarp.diffusion import FlexTI2V, generate, load_pipeline
from flowwarp.diffusion.families import family_of
from flowwarp.media.video import write_video

CLIPS = 24
TASKS = {"Animation": [0], "Outpainting": [8], "Rewinding": [16], "Interpolation": [0, 16]}
ABLATIONS = {
    "full": FlexTI2V(window="early"),
    "no frame replacement": FlexTI2V(window="early", replacement=False),
    "no swapping": FlexTI2V(swapping=False),
    "no dynamic control": FlexTI2V(window="early", dynamic=False),
    "late swapping": FlexTI2V(window="late"),
}
DEGRADATION = 0.5


def sample(pipe: diffusers.WanPipeline, caption: str, seed: int, **arguments: Any) -> Tensor:
    """[T, 3, H, W], in grey levels."""
    output = generate(
        pipe,
        prompt=caption,
        height=SIZE[0],
        width=SIZE[1],
        num_frames=FRAMES,
        num_inference_steps=SAMPLING_STEPS,
        guidance_scale=GUIDANCE,
        generator=torch.Generator().manual_seed(seed),
        output_type="pt",
        **arguments,
    )
    return 255 * output.frames[0]


def overlaps(first: Tensor, second: Tensor) -> Tensor:
    """The sum of their product, at each shift of up to half of a side."""
    height, width = SIZE
    one, other = (torch.fft.rfft2(x, (2 * height, 2 * width)) for x in (first, second))
    sums = torch.fft.irfft2(one * other.conj())
    return sums.roll((height // 2, width // 2), (0, 1))[: height + 1, : width + 1]


def likeness(video: Tensor, clip: Tensor, positions: list[int]) -> float:
    """How much the frames outside the images' latent frames show the nearest image, in any place.

    It is their correlation at the best shift that leaves half of each side overlapping.
    """
    keyed = {math.ceil(position / 4) for position in positions}
    found, ones = [], torch.ones(SIZE)
    for frame in (n for n in range(FRAMES) if math.ceil(n / 4) not in keyed):
        image = clip[min(positions, key=lambda position: abs(position - frame))]
        grey, reference = (x.float().mean(0) - x.float().mean() for x in (video[frame], image))
        norms = overlaps(grey.square(), ones) * overlaps(ones, reference.square())
        found.append((overlaps(grey, reference) / norms.sqrt()).max())
    return float(torch.stack(found).mean())


def scores(video: Tensor, clip: Tensor, velocity: Tensor, positions: list[int]) -> list[float]:
    found, coherence = measure_slide(video)
    error = (found - velocity).norm()
    return [likeness(video, clip, positions), float(found.norm()), float(error), coherence]


def cells(rows: list[list[float]], columns: list[int]) -> list[str]:
    """Means, each with its standard error."""
    table = torch.tensor(rows)[:, columns]
    errors = table.std(0, correction=0) / math.sqrt(len(table))
    return [f"{mean:.2f} ±{error:.2f}" for mean, error in zip(table.mean(0), errors, strict=True)]


def markdown(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def ablation_table(pipe: diffusers.WanPipeline, cases: list[Any]) -> str:
    rows = [["Task", "Variant", "Likeness", "Motion, px a frame", "Coherence"]]
    for task, positions in TASKS.items():
        real = [scores(clip, clip, velocity, positions) for clip, _, velocity in cases]
        rows.append([task, "the real clip", *cells(real, [0, 1, 3])])
        for name, settings in ABLATIONS.items():
            measured = []
            for seed, (clip, caption, velocity) in enumerate(cases):
                keyframes = {position: clip[position] for position in positions}
                video = sample(pipe, caption, seed, keyframes=keyframes, flexti2v=settings)
                measured.append(scores(video, clip, velocity, positions))
            rows.append(["", name, *cells(measured, [0, 1, 3])])
    return markdown(rows)


def motion_table(pipe: diffusers.WanPipeline, cases: list[Any], folder: Path) -> str:
    """The first frame is the image, and the motion is the true one."""
    measured: dict[str, list[list[float]]] = {}
    for seed, (clip, caption, velocity) in enumerate(cases):
        flows = velocity.view(2, 1, 1).expand(FRAMES - 1, 2, *SIZE)
        noise = flowwarp.warp_flows(flows, family_of(pipe).spec, degradation=DEGRADATION, seed=seed)
        alone = {"keyframes": {0: clip[0]}}
        both = alone | {"noise": noise}
        variants = {
            "keyframe alone": alone,
            "warped noise alone": {"noise": noise},
            "both": both,
            "both, no swapping": both | {"flexti2v": ABLATIONS["no swapping"]},
            "both, and flows, early swapping": both
            | {"flows": flows, "flexti2v": ABLATIONS["full"]},
            "both, and flows, late swapping": both | {"flows": flows},
        }
        videos = {name: sample(pipe, caption, seed, **given) for name, given in variants.items()}
        for name, video in videos.items():
            measured.setdefault(name, []).append(scores(video, clip, velocity, [0]))
        if seed == 0:
            shown = torch.cat([clip, *(video.round().byte() for video in videos.values())], -1)
            write_video(folder / "keyframes.mp4", F.interpolate(shown, scale_factor=3), 8)
    header = ["Given", "Likeness", "Motion error, px a frame", "Coherence"]
    return markdown([header, *([name, *cells(rows, [0, 2, 3])] for name, rows in measured.items())])


def main(model: str, name: str, effort: str = "1") -> None:
    pipe, folder = load_pipeline(model), Path(name)
    pipe.set_progress_bar_config(disable=True)
    torch.manual_seed(4)
    cases = list(zip(*some_clips(math.ceil(float(effort) * CLIPS)), strict=True))
    text = ablation_table(pipe, cases)
    pipe.load_lora_weights(folder / "lora")
    text += "\n" + motion_table(pipe, cases, folder)
    (folder / "keyframes.md").write_text(text, encoding="utf-8")
    print(f"{text}\nOpen {folder / 'keyframes.mp4'}: a real clip, then the last table's rows")


if __name__ == "__main__":
    main(*sys.argv[1:])
