"""Writes a short clip to try flowwarp on: a beach ball bounces while the camera pans.

python examples/sample_clip.py sample.mp4
"""

import math
import sys
from collections.abc import Iterator

import cv2
import numpy as np

from flowwarp.media.arrays import Array

HEIGHT, WIDTH, FRAMES, FPS = 480, 720, 49, 16
PAN, RADIUS = 2, 90  # pixels per frame, and pixels


def clouds(rng: np.random.Generator, height: int, width: int) -> Array:
    """[height, width, 1], with detail at every scale for the flow to hold on to."""
    octaves = [
        cv2.resize(
            rng.normal(size=(height // n, width // n)), (width, height), None, 0, 0, cv2.INTER_CUBIC
        )
        * n**0.4
        for n in (4, 8, 16, 32, 64)
    ]
    return (sum(octaves) / 7)[..., None]


def landscape(rng: np.random.Generator) -> Array:
    width = WIDTH + PAN * FRAMES
    y, x = np.mgrid[:HEIGHT, :width, :1][:2]
    texture = clouds(rng, HEIGHT, width)
    picture = (125, 175, 230) + texture * (36, 24, 9)
    for top, wave, colour in ((230, 130, (60, 115, 85)), (330, 210, (205, 180, 120))):
        picture = np.where(y > top + 30 * np.sin(x / wave + top), colour + texture * 18, picture)
    return picture


def ball(rng: np.random.Generator) -> Array:
    """Colour, premultiplied by the opacity that follows it."""
    y, x = np.mgrid[-RADIUS:RADIUS, -RADIUS:RADIUS] + 0.5
    stripes = np.array([(225, 60, 50), (240, 240, 235), (245, 195, 40), (240, 240, 235)])
    colour = stripes[np.floor(np.arctan2(y, x) * 4 / math.pi).astype(int) % 4]
    opacity = (RADIUS - np.hypot(x, y)).clip(0, 1)[..., None]
    return np.dstack([(colour + clouds(rng, *x.shape) * 12) * opacity, opacity])


def frames() -> Iterator[Array]:
    rng = np.random.default_rng(0)
    background, sprite = landscape(rng), ball(rng)
    for t in range(FRAMES):
        pose = cv2.getRotationMatrix2D((RADIUS, RADIUS), -1.5 * t, 1)
        pose[:, 2] += 40 + 9 * t, 250 - 150 * abs(math.sin(t * math.pi / 24))
        layer = cv2.warpAffine(sprite, pose, (WIDTH, HEIGHT))
        frame = background[:, PAN * t : PAN * t + WIDTH] * (1 - layer[..., 3:]) + layer[..., :3]
        yield frame.clip(0, 255).astype(np.uint8)


def main(path: str) -> None:
    from flowwarp.media.video import video_writer  # frames() serves without PyAV

    with video_writer(path, (HEIGHT, WIDTH), FPS) as write:
        for frame in frames():
            write(frame)


if __name__ == "__main__":
    main(sys.argv[1])
