"""FlexTI2V's edits to a video's latents, written from the paper (Lai et al., 2025, Algorithm 1).

Latents are [B, F, C, h, w]. Two images steer each latent frame: the nearest at or before it, and
the nearest after it. Tensors about those images have a leading axis of 2, one for each side.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from flowwarp.settings import Settings

PAPER_STEPS, PAPER_GAPS = 20, 15  # denoising steps, and gaps between frames, that its settings suit


class FlexTI2V(Settings):
    """How keyframes steer a video. The first four are the paper's P0, t0, δ1 and δ2."""

    share: float = Field(default=0.3, ge=0, le=1)
    """The share of a frame's cells that are swapped for a keyframe's."""
    steps: float = Field(default=10, ge=0, le=PAPER_STEPS)
    """In how many steps, out of every 20, cells are swapped."""
    share_decay: float = Field(default=0.005, ge=0, le=1)
    """How much the share falls for each fifteenth of the video between a frame and the keyframe."""
    step_decay: float = Field(default=0.3, ge=0, le=PAPER_STEPS)
    """How much the number of steps falls over the same distance."""
    # Early is as in the paper's prose, and late as in its Eq. 5. Late swaps hold the image's own
    # place, which freezes a video unless a motion moves it.
    window: Literal["early", "late"] | None = None
    """Whether to swap in the first steps or the last. Late holds the keyframe more rigidly, and is
    the default when the motion is known."""
    inversion: bool = True
    """Noise each keyframe to the step's level. Otherwise it goes in clean."""
    replacement: bool = True
    """Replace a keyframe's own latent frame at every step."""
    swapping: bool = True
    """Swap cells of the other frames for the keyframe's."""
    dynamic: bool = True
    """Swap less in frames that are further from the keyframe."""


class Bounds(NamedTuple):
    images: Tensor  # [2, F], which image
    distances: Tensor  # [2, F], in latent frames; infinite where a side has none


def bounding_images(positions: Sequence[int], frames: int) -> Bounds:
    """Finds the images on either side of each frame, given their rising `positions`.

    A frame that has an image of its own is steered by that image alone.
    """
    places, frame = torch.tensor(positions), torch.arange(frames)
    after = torch.searchsorted(places, frame, right=True)
    sides = torch.stack([after - 1, after])
    images = sides.clamp(0, len(places) - 1)
    distances = (places[images] - frame).abs().double().where(sides == images, math.inf)
    distances[1, places] = math.inf
    return Bounds(images, distances)


def swap_counts(settings: FlexTI2V, distances: Tensor, steps: int, cells: int) -> Tensor:
    """Computes how many cells to swap (Eq. 5), as [steps, 2, F] counts rounded to the nearest."""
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
    """Draws [2, B, F, 1, h, w] masks, each with exactly its count of cells set in all channels."""
    shape = 2, items, counts.shape[1], 1, math.prod(cells)
    shuffled = torch.rand(shape, generator=draws, device=draws.device).argsort(-1)
    return shuffled.lt(counts[:, None, :, None, None]).view(*shape[:-1], *cells)


def replace_frames(latents: Tensor, images: Tensor, is_keyed: Tensor) -> Tensor:
    """Replaces each frame that the [F] mask `is_keyed` marks with its image (Eq. 3)."""
    return images[0].where(is_keyed.view(-1, 1, 1, 1), latents)


def swap_patches(latents: Tensor, images: Tensor, masks: Tensor) -> Tensor:
    """Swaps in the masked cells of the earlier image, and then of the later one (Eq. 4)."""
    return images[1].where(masks[1], images[0].where(masks[0], latents))
