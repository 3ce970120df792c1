"""Fine-tunes the tiny model and generates from it with flowwarp's commands, then measures both.

python examples/tiny/proof.py MODEL FOLDER [EFFORT]

EFFORT scales the amount of training and of testing, and is 1 by default.
"""

import math
import subprocess
import sys
from pathlib import Path

import diffusers
import torch
import torch.nn.functional as F
from patterns import (
    DIRECTIONS,
    FPS,
    FRAMES,
    PRETRAINING_SIZE,
    SIZE,
    measure_slide,
    sliding,
    some_clips,
)
from torch import Tensor

import flowwarp
from flowwarp.diffusion import generate, load_pipeline
from flowwarp.diffusion.families import family_of
from flowwarp.media.video import write_video

TRAINING_CLIPS, STEPS, HELD_OUT_CLIPS, BATCH = 600, 300, 96, 8
DEGRADATIONS = (0, 0.2, 0.5, 1)
SAMPLING_STEPS, GUIDANCE = 20, 1.0
SHAPE = ["--size", "{}x{}".format(*SIZE), "--num-frames", FRAMES]


def flowwarp_command(*arguments: object) -> None:
    print("$ flowwarp", *arguments, flush=True)
    subprocess.run([sys.executable, "-m", "flowwarp", *map(str, arguments)], check=True)


def fine_tune(model: str, folder: Path, clips: int, steps: int) -> None:
    data = folder / "clips"
    data.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(1)
    for number, (clip, caption, _) in enumerate(zip(*some_clips(clips, 2 * FRAMES), strict=True)):
        write_video(data / f"{number}.mp4", clip, FPS)
        (data / f"{number}.txt").write_text(caption, encoding="utf-8")
    settings = f"--steps {steps} --batch-size {BATCH} --rank 32 --learning-rate 1e-3 --workers 1"
    settings += " --log-every 50 --no-gradient-checkpointing"
    paths = "--model", model, "--data", data, "-o", folder / "lora"
    flowwarp_command("finetune", *paths, *SHAPE, *settings.split())


def transfer_motion(model: str, folder: Path) -> None:
    """Writes a clip that slides up and right, beside a new video that moves the same way."""
    driving, made = folder / "driving.mp4", folder / "generated.mp4"
    torch.manual_seed(2)
    write_video(driving, sliding("sea", torch.tensor([1.4, -1.4])), FPS)
    settings = f"--prompt lava --steps {SAMPLING_STEPS} --guidance {GUIDANCE} --seed 0"
    paths = "--model", model, "--lora", folder / "lora", "--motion", driving, "-o", made
    flowwarp_command("generate", *paths, *SHAPE, *settings.split())
    pair = torch.cat([flowwarp.read_video(path) for path in (driving, made)], -1)
    write_video(folder / "side-by-side.mp4", F.interpolate(pair, scale_factor=3, mode="bicubic"), 8)


def following(
    pipe: diffusers.WanPipeline, noise: Tensor, captions: list[str], moves: Tensor
) -> str:
    options = {"num_inference_steps": SAMPLING_STEPS, "guidance_scale": GUIDANCE}
    videos = (
        generate(pipe, noise=one, prompt=caption, output_type="pt", **options).frames[0]
        for one, caption in zip(noise, captions, strict=True)
    )
    found, coherence = zip(*map(measure_slide, videos), strict=True)
    velocities = torch.stack(found)
    follows = torch.cosine_similarity(velocities, moves) > math.cos(math.pi / DIRECTIONS)
    error = (velocities - moves).norm(dim=1).mean()
    return f"{follows.float().mean():.0%} | {error:.2f} | {sum(coherence) / len(coherence):.2f}"


@torch.no_grad()
def tables(model: str, lora: Path, count: int) -> str:
    """Both models get the same clips, noise and timesteps, none of which either trained on."""
    pipe = load_pipeline(model)
    pipe.set_progress_bar_config(disable=True)
    family = family_of(pipe)
    torch.manual_seed(3)
    clips, captions, moves = some_clips(count)
    warped = flowwarp.warp_video(clips, family.spec)
    degraded = {gamma: flowwarp.degrade(warped, gamma) for gamma in DEGRADATIONS}
    as_in_training = torch.stack([flowwarp.degrade(one, torch.rand(()).item()) for one in warped])
    quantiles = torch.rand(count)

    small = flowwarp.warp_video(
        clips[..., : PRETRAINING_SIZE[0], : PRETRAINING_SIZE[1]], family.spec, degradation=0.5
    )

    def loss(noise: Tensor) -> str:
        each = (
            family.loss(
                family.denoiser, *family.prepare(clips[n], captions[n]), noise[n], quantiles[n]
            )
            for n in (slice(at, at + 1) for at in range(count))
        )
        return f"{sum(each) / count:.3f}"

    motion = ["| Model | Side | γ | Follows | Error, px a frame | Coherence |", "|---" * 6 + "|"]
    losses = ["| Model | Loss, γ from U(0, 1) | γ 0 | γ 1 |", "|---" * 4 + "|"]
    for name in ("base", "with the LoRA"):
        if name != "base":
            pipe.load_lora_weights(lora)
        for gamma, noise in (*degraded.items(), (0.5, small)):
            side, cells = (
                noise.shape[-1] * family.spec.spatial,
                following(pipe, noise, captions, moves),
            )
            motion.append(f"| {name} | {side} | {gamma} | {cells} |")
        cells = " | ".join(map(loss, (as_in_training, degraded[0], degraded[1])))
        losses.append(f"| {name} | {cells} |")
    return "\n".join([*motion, "", *losses, ""])


def main(model: str, name: str, effort: str = "1") -> None:
    clips, steps, held_out = (
        math.ceil(float(effort) * amount) for amount in (TRAINING_CLIPS, STEPS, HELD_OUT_CLIPS)
    )
    folder = Path(name)
    fine_tune(model, folder, clips, steps)
    transfer_motion(model, folder)
    text = tables(model, folder / "lora", held_out)
    (folder / "tables.md").write_text(text, encoding="utf-8")
    print(f"\n{text}\nOpen {folder / 'side-by-side.mp4'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
