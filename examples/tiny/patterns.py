"""The tiny model's world: soft tinted patterns that slide, and a measure of how they slide."""

import math

import torch
from torch import Tensor

SIZE, FRAMES, FPS = (96, 96), 17, 16
PRETRAINING_SIZE = 64, 64
DIRECTIONS = 8
SPEED = 2  # pixels a frame, which is one latent cell a latent frame
WAVES, WAVELENGTHS = 12, (28, 56)  # pixels
TINTS = {
    "lava": (170, 100, 80),
    "sea": (80, 130, 175),
    "moss": (105, 160, 85),
    "plum": (150, 90, 165),
}
CAPTIONS = list(TINTS)
CONTRAST = 80  # grey levels each way


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)


def any_direction(length: Tensor) -> Tensor:
    """[..., 2], as (dx, dy)."""
    return torch.view_as_real(torch.polar(length, uniform(0, math.tau, *length.shape)))


def velocities(count: int) -> Tensor:
    """[count, 2], each in one of the directions."""
    angles = torch.randint(DIRECTIONS, (count,)) * (math.tau / DIRECTIONS)
    return SPEED * torch.stack([angles.cos(), angles.sin()], 1)


def some_clips(
    count: int, frames: int = FRAMES, size: tuple[int, int] = SIZE
) -> tuple[Tensor, list[str], Tensor]:
    """uint8 [count, T, 3, H, W], with their captions, which take turns, and their velocities."""
    captions, moves = [CAPTIONS[n % len(CAPTIONS)] for n in range(count)], velocities(count)
    clips = [sliding(*pair, frames, size) for pair in zip(captions, moves, strict=True)]
    return torch.stack(clips), captions, moves


def sliding(
    caption: str, velocity: Tensor, frames: int = FRAMES, size: tuple[int, int] = SIZE
) -> Tensor:
    """A new pattern, uint8 [T, 3, H, W], that moves by `velocity` in each frame."""
    kx, ky = any_direction(math.tau / uniform(*WAVELENGTHS, WAVES)).T[..., None, None, None]
    time = torch.arange(frames).view(-1, 1, 1)
    x = torch.arange(size[1]) - velocity[0] * time
    y = torch.arange(size[0])[:, None] - velocity[1] * time
    waves = (kx * x + ky * y + uniform(0, math.tau, WAVES, 1, 1, 1)).sin()
    shade = CONTRAST * (0.3 * waves.sum(0)).tanh()[:, None]
    return (torch.tensor(TINTS[caption]).view(3, 1, 1) + shade).round().byte()


def measure_slide(clip: Tensor, gap: int = 4) -> tuple[Tensor, float]:
    """The one velocity that best explains a [T, 3, H, W] clip, and the share of variance it does.

    It tries every whole-pixel shift over `gap` frames, so it owes nothing to flowwarp's flow.
    """
    grey, reach = clip.float().mean(1), round(1.5 * SPEED * gap)
    later = grey[gap:, reach:-reach, reach:-reach]
    windows = grey[:-gap].unfold(1, later.shape[1], 1).unfold(2, later.shape[2], 1)
    errors = (windows - later[:, None, None]).square().mean((0, 3, 4))
    row, column = divmod(int(errors.argmin()), errors.shape[1])
    unrelated = 2 * grey.var((1, 2)).mean()
    return torch.tensor([reach - column, reach - row]) / gap, float(1 - errors.min() / unrelated)
