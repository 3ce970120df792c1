"""FlexTI2V's edits to a video's latents, written from the paper (Lai et al., 2025, Algorithm 1).

Latents are [B, F, C, h, w]. Each latent frame answers to two images: the nearest at or before it,
and the nearest after it. What belongs to those has a leading axis of these two sides.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from flowwarp.diffusion.noising import Noising

PAPER_STEPS, PAPER_GAPS = 20, 15  # denoising steps, and gaps between frames, that its settings suit


@dataclass(frozen=True, kw_only=True)
class FlexTI2V:
    """How keyframes steer a video. The numbers are the paper's P0, t0, δ1 and δ2."""

    share: float = 0.3  # of a frame's cells, swapped for the image's
    steps: float = 10  # out of 20, in which they are swapped
    share_decay: float = 0.005  # for each fifteenth of the video between the frame and the image
    step_decay: float = 0.3  # likewise
    # As in the paper's prose, or as in its Eq. 5. Late swaps hold the image's own place, which
    # freezes a video unless flows move it. So None is late with flows, and otherwise early.
    window: Literal["early", "late"] | None = None
    inversion: bool = True  # off, the images go in clean, and the start is independent noise
    replacement: bool = True
    swapping: bool = True
    dynamic: bool = True  # off, nothing decays

    def __post_init__(self) -> None:
        limits = {"share": 1, "steps": PAPER_STEPS, "share_decay": 1, "step_decay": PAPER_STEPS}
        for name, most in limits.items():
            if not 0 <= getattr(self, name) <= most:
                raise ValueError(f"{name} must be from 0 to {most}, got {getattr(self, name)}")
        if self.window not in ("early", "late", None):
            raise ValueError(f"window must be 'early' or 'late', got {self.window!r}")


class Bounds(NamedTuple):
    images: Tensor  # [2, F], which image
    distances: Tensor  # [2, F], in latent frames; infinite where a side has none


def bounding_images(positions: Sequence[int], frames: int) -> Bounds:
    """`positions` rise. A frame that has an image of its own answers to that one alone."""
    places, frame = torch.tensor(positions), torch.arange(frames)
    after = torch.searchsorted(places, frame, right=True)
    sides = torch.stack([after - 1, after])
    images = sides.clamp(0, len(places) - 1)
    distances = (places[images] - frame).abs().double().where(sides == images, math.inf)
    distances[1, places] = math.inf
    return Bounds(images, distances)


def swap_counts(settings: FlexTI2V, distances: Tensor, steps: int, cells: int) -> Tensor:
    """Eq. 5, as [steps, 2, F] numbers of cells, each rounded to the nearest."""
    exists = distances.isfinite() & settings.swapping
    scale = PAPER_GAPS / max(distances.shape[1] - 1, 1) if settings.dynamic else 0
    gaps = distances.where(exists, 0) * scale
    counts = ((settings.share - settings.share_decay * gaps).clamp(min=0) * cells).round().long()
    lengths = (settings.steps - settings.step_decay * gaps) * steps / PAPER_STEPS
    order = torch.arange(steps).view(-1, 1, 1)
    within = (order.flip(0) if settings.window == "late" else order) < lengths - 1e-9
    return counts * (within & exists)


def random_masks(
    counts: Tensor, items: int, cells: Sequence[int], draws: torch.Generator
) -> Tensor:
    """[2, B, F, 1, h, w], each with exactly its count of cells set, for all channels alike."""
    shape = 2, items, counts.shape[1], 1, math.prod(cells)
    shuffled = torch.rand(shape, generator=draws, device=draws.device).argsort(-1)
    return shuffled.lt(counts[:, None, :, None, None]).view(*shape[:-1], *cells)


def invert(noising: Noising, clean: Tensor, noise: Tensor, timestep: Tensor) -> Tensor:
    """Section 4.1: the clean latents, noised to this step's level."""
    return noising.apply(clean, noise, timestep.view(1))[0]


def replace_frames(latents: Tensor, images: Tensor, is_keyed: Tensor) -> Tensor:
    """Eq. 3. `is_keyed` is [F]."""
    return images[0].where(is_keyed.view(-1, 1, 1, 1), latents)


def swap_patches(latents: Tensor, images: Tensor, masks: Tensor) -> Tensor:
    """Eq. 4, with the image before and then with the one after."""
    return images[1].where(masks[1], images[0].where(masks[0], latents))
