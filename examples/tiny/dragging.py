"""Measures whether the tiny model's video moves as a scene says, through `flowwarp generate`.

python examples/tiny/dragging.py MODEL FOLDER [EFFORT]

FOLDER is the one that proof.py wrote. EFFORT scales the number of scenes, and is 1 by default.
"""

import math
import sys
from pathlib import Path
from typing import Any

import torch
from keyframes import markdown
from patterns import DIRECTIONS, FRAMES, SIZE, measure_slide, some_clips
from proof import GUIDANCE, SAMPLING_STEPS

import flowwarp
from flowwarp import cli
from flowwarp.media.images import write_png
from flowwarp.scenes import Camera, CameraKey, Key, Layer, Scene

SCENES, SIDE = 16, SIZE[0]
STARTS = {
    "the image": [],
    "the image, early swapping": ["--swap-window", "early"],
    "noise alone": ["--motion-only"],
}
FOCAL = SIDE / 2 / math.tan(math.radians(Camera().fov / 2))
MIDDLE = slice(SIDE // 4, -SIDE // 4)  # where the motion is measured


def moves(dx: float, dy: float) -> dict[str, dict[str, Any]]:
    """Ways to slide the middle of the picture that far. The squares pass through the middle."""

    def square(side: int) -> dict[str, Any]:
        left, top = (SIDE - side - dx) / 2, (SIDE - side - dy) / 2
        corners = [(left + x * side, top + y * side) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))]
        keys = [Key(frame=0), Key(frame=FRAMES - 1, move=(dx, dy))]
        return {"layers": [Layer(polygon=corners, keys=keys)]}

    last = CameraKey(frame=FRAMES - 1, truck=-dx / FOCAL, pedestal=dy / FOCAL)
    camera = Camera(keys=[CameraKey(frame=0), last])
    return {
        "the camera": {"camera": camera},
        "a square of 80": square(80),
        "a square of 56": square(56),
    }


def main(model: str, name: str, effort: str = "1") -> None:
    folder = Path(name)
    image, scene, made = folder / "first.png", folder / "scene.json", folder / "dragged.mp4"
    paths = "--model", model, "--lora", folder / "lora", "--motion", scene, "-o", made
    settings = f"--size {SIDE}x{SIDE} --steps {SAMPLING_STEPS} --guidance {GUIDANCE}".split()
    measured: dict[tuple[str, str], list[list[float]]] = {}
    torch.manual_seed(5)
    cases = zip(*some_clips(math.ceil(float(effort) * SCENES), frames=1), strict=True)
    for seed, (clip, caption, velocity) in enumerate(cases):
        write_png(image, clip[0].movedim(0, -1).contiguous().numpy())
        for kind, parts in moves(*(velocity * (FRAMES - 1)).tolist()).items():
            Scene(image=image, frames=FRAMES, **parts).save(scene)
            for start, flags in STARTS.items():
                words = *paths, *settings, *flags, "--prompt", caption, "--seed", seed
                cli.main(["generate", *map(str, words)])
                found, _ = measure_slide(flowwarp.read_video(made)[..., MIDDLE, MIDDLE])
                follows = torch.cosine_similarity(found, velocity, 0) > math.cos(
                    math.pi / DIRECTIONS
                )
                measured.setdefault((kind, start), []).append([follows, (found - velocity).norm()])
    rows = [["What moves", "From", "Follows", "Error, px a frame"]]
    for labels, values in measured.items():
        share, error = torch.tensor(values).mean(0)
        rows.append([*labels, f"{share:.0%}", f"{error:.2f}"])
    (folder / "dragging.md").write_text(text := markdown(rows), encoding="utf-8")
    print(f"\n{text}\nOpen {made}")


if __name__ == "__main__":
    main(*sys.argv[1:])
