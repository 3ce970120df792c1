"""Draws the pictures that the scenes in examples/scenes use.

python examples/scene_pictures.py examples/scenes
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from sample_clip import HEIGHT, RADIUS, WIDTH, ball, landscape

LEFT, TOP, HORIZON = 80, 260, 200  # of the ball, and of the ground, in pixels


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    photo, sprite = landscape(rng)[:, :WIDTH], ball(rng)
    box, opacity = np.s_[TOP : TOP + 2 * RADIUS, LEFT : LEFT + 2 * RADIUS], sprite[..., 3]
    photo[box] = photo[box] * (1 - opacity[..., None]) + sprite[..., :3]
    Image.fromarray(photo.clip(0, 255).astype(np.uint8)).save(folder / "beach.jpg", quality=80)

    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[box] = opacity > 0
    Image.fromarray(mask).save(folder / "ball-mask.png")
    sticker = np.dstack([sprite[..., 2::-1], 255 * (opacity > 0.5)]).clip(0, 255).astype(np.uint8)
    Image.fromarray(sticker[::2, ::2]).save(folder / "blue-ball.png")

    ground = (np.arange(HEIGHT) - HORIZON).clip(0)[:, None] * 200
    inverse_depth = np.where(mask, ground[TOP + 2 * RADIUS], ground)
    Image.fromarray(inverse_depth.astype(np.uint16)).save(folder / "beach-inverse-depth.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
