"""Putting images into a video while it is denoised, optionally along a given motion."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from flowwarp.flow.fields import Flow, FlowPair, compose, resize_flow, sampling_grid
from flowwarp.noise.latents import Plan, warp_latents
from flowwarp.noise.seeds import named_seed
from flowwarp.steering import flexti2v
from flowwarp.steering.edits import Level
from flowwarp.steering.flexti2v import FlexTI2V


def by_latent_frame(keyframes: Mapping[int, Any], num_frames: int, group: int) -> dict[int, Any]:
    """Maps the keyframes to their latent frames, in order.

    Each latent frame after the first covers `group` video frames.
    """
    if not isinstance(keyframes, Mapping):
        raise TypeError(f"keyframes must map frames to images, got {type(keyframes).__name__}")
    positions: dict[int, int] = {}
    for position in keyframes:
        if not hasattr(position, "__index__") or not -num_frames <= position < num_frames:
            raise ValueError(
                f"keyframe {position!r} is not one of the video's frames: 0 to {num_frames - 1}, "
                f"or -{num_frames} to -1 from the end"
            )
        latent = math.ceil(operator.index(position) % num_frames / group)
        if latent in positions:
            frames = f"{(latent - 1) * group + 1} to {latent * group}"
            raise ValueError(
                f"keyframes {positions[latent]} and {position} fall on the same latent frame"
                + (f", which covers frames {frames}" if latent and group > 1 else "")
            )
        positions[latent] = position
    return {latent: keyframes[positions[latent]] for latent in sorted(positions)}


def moved_along(latents: Tensor, home: int, pairs: Sequence[FlowPair]) -> Tensor:
    """Moves a still image's latents from frame `home` to every frame. Unseen cells are NaN."""
    cells = latents.shape[2], latents.shape[3]
    to_home = {home: latents.new_zeros(1, 2, *cells)}
    for frame in (*range(home + 1, len(latents)), *reversed(range(home))):
        nearer = frame - 1 if frame > home else frame + 1
        flow = pairs[nearer].backward if frame > home else pairs[frame].forward
        to_home[frame] = compose(map(Flow, (resize_flow(flow.to(latents), cells), to_home[nearer])))
    flows = torch.cat([to_home[frame] for frame in range(len(latents))])
    grid = sampling_grid(flows.nan_to_num())
    moved = F.grid_sample(latents, grid, padding_mode="border", align_corners=False)
    is_seen = (grid.abs() <= 1).all(-1) & flows.isfinite().all(1)
    return moved.where(is_seen[:, None], torch.nan)


class Keyframes:
    """FlexTI2V as an edit, for one run of a sampler."""

    def __init__(
        self,
        plan: Plan,
        stills: Mapping[int, Tensor],
        pairs: Sequence[FlowPair] | None,
        settings: FlexTI2V,
        steps: int,
        items: int,
        seed: int,
    ) -> None:
        """Prepares the keyframes for a run of `steps` denoising steps.

        `stills` maps rising latent frames to the [F, C, h, w] latents of a still clip.

        `pairs` has the flows from each latent frame to the next, on the plan's noise grid.
        """
        if pairs is not None and settings.window is None:
            settings = settings.but(window="late")
        self.plan, self.settings, self.items, self.seed = plan, settings, items, seed
        clips = list(stills.values())
        frames, device = plan.latent_frames, clips[0].device
        self.pairs = None
        if pairs is not None:
            clips = [moved_along(*pair, pairs) for pair in zip(clips, stills, strict=True)]
            self.pairs = [
                pair.each(lambda flow: flow.to(device).expand(items, -1, -1, -1)) for pair in pairs
            ]
        bounds = flexti2v.bounding_images(list(stills), frames)
        self.sides, self.image_count = bounds.images.to(device), len(stills)
        clean = torch.stack(clips)[self.sides, torch.arange(frames, device=device)][:, None]
        self.clean, self.is_seen = clean.nan_to_num(), clean[:, :, :, :1].isfinite()
        self.first_clean = clips[0].nan_to_num()[None]
        self.is_keyed = (bounds.distances[0] == 0).to(device) & settings.replacement
        counts = flexti2v.swap_counts(settings, bounds.distances, steps, math.prod(plan.cells))
        self.counts, self.swaps = counts.to(device), counts.flatten(1).any(1).tolist()
        self.draws = torch.Generator(device).manual_seed(seed)

    def randn(self, *leading: int) -> Tensor:
        shape = *leading, *self.clean.shape[-3:]
        return torch.randn(shape, generator=self.draws, device=self.draws.device)

    def warped(self, pairs: Sequence[FlowPair], name: object) -> Tensor:
        seed = named_seed(self.seed, name)
        return warp_latents(self.plan, pairs, self.items, seed, self.clean.device)

    def start(self, level: Level) -> Tensor:
        """Returns the starting latents: the first image, fully noised, in every frame."""
        if self.pairs is not None:
            noise = self.warped(self.pairs, "start")
        else:
            noise = self.randn(self.items, 1 if self.settings.inversion else len(self.is_keyed))
        if not self.settings.inversion:
            return noise
        return level.noised(self.first_clean, noise)

    def __call__(self, latents: Tensor, step: int, level: Level | None) -> Tensor:
        images = self.clean
        if level is None:
            return flexti2v.replace_frames(latents, images, self.is_keyed)
        if self.settings.inversion:
            if self.pairs is not None and self.swaps[step]:
                noise = self.warped(self.pairs, step)
            else:  # a draw for each image, which is the same in every frame
                noise = self.randn(self.image_count, self.items)[self.sides].transpose(1, 2)
            images = level.noised(images, noise)
        latents = flexti2v.replace_frames(latents, images, self.is_keyed)
        if not self.swaps[step]:
            return latents
        masks = flexti2v.random_masks(self.counts[step], self.items, self.plan.cells, self.draws)
        return flexti2v.swap_patches(latents, images, masks & self.is_seen)
