"""flowwarp's random stream in plain PyTorch. `csrc/common/random.h` draws the same numbers."""

import enum
import math

import torch
from torch import Tensor

WORD = 0xFFFFFFFF


class Draw(enum.IntEnum):
    """What a random number is for. Part of the counter, so that no two draws share one."""

    LANDED_EDGE = 0  # counted by source pixel
    PULLED_EDGE = 1  # counted by target pixel
    NEW_PIXEL = 2
    FIRST_FRAME = 3
    DEGRADATION = 4


def philox(seed: int, c0: Tensor, c1: Tensor, c2: Tensor, c3: Tensor) -> list[Tensor]:
    """Philox4x32-10 (Salmon et al., 2011), on 32-bit words held in int64."""
    k0, k1 = seed & WORD, seed >> 32
    for _ in range(10):
        p0, p1 = c0 * 0xD2511F53, c2 * 0xCD9E8D57  # these wrap, which keeps all 64 bits
        c0, c1, c2, c3 = ((p1 >> 32) ^ c1 ^ k0) & WORD, p1, ((p0 >> 32) ^ c3 ^ k1) & WORD, p0
        k0, k1 = (k0 + 0x9E3779B9) & WORD, (k1 + 0xBB67AE85) & WORD
    return [c0, c1 & WORD, c2, c3 & WORD]


def box_muller(radius_word: Tensor, angle_word: Tensor) -> list[Tensor]:
    """Two float64 standard normals from two random words."""
    uniform = ((radius_word >> 1) | 1).float().double() / 2**31  # in (0, 1], as float32 holds it
    radius = (-2 * uniform.log()).sqrt()
    angle = angle_word.double() * (2 * math.pi / 2**32)
    return [radius * angle.cos(), radius * angle.sin()]


def normals(
    seed: int, step: int, item: int, kind: Draw | Tensor, channels: int, pixels: Tensor
) -> Tensor:
    """float64 [channels, len(pixels)]. One counter serves four neighbouring channels."""
    rows = []
    for group in range((channels + 3) // 4):
        c1, c2, c3 = (torch.as_tensor(c, device="cpu") for c in (8 * group + kind, item, step))
        words = philox(seed, pixels, c1, c2, c3)
        rows += box_muller(*words[:2]) + box_muller(*words[2:])
    return torch.stack(rows[:channels])
