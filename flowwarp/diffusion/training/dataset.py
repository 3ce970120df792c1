"""Training samples: windows of clips with their warped noise, made in a DataLoader's workers."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from flowwarp.diffusion.training.recipe import Recipe
from flowwarp.media.clips import read_window
from flowwarp.media.datasets import CaptionedClip, worker_options
from flowwarp.media.excerpt import Footage
from flowwarp.noise.seeds import named_seed
from flowwarp.noise.warp import warp_video
from flowwarp.spec import LatentSpec

MAX_TRIES = 1000  # unusable clips in a row, after which the dataset is taken to have no others


class Batch(NamedTuple):
    frames: Tensor  # uint8 [B, T, 3, H, W]
    noise: Tensor  # [B, T', C, h, w]
    captions: list[str]
    quantiles: Tensor  # [B], uniform; they choose the timesteps
    skipped: list[str]  # a line for each clip that was passed over, with the cause


def joined(batches: Sequence[Batch]) -> Batch:
    frames, noise, captions, quantiles, skipped = zip(*batches, strict=True)
    return Batch(
        torch.cat(frames),
        torch.cat(noise),
        list(itertools.chain(*captions)),
        torch.cat(quantiles),
        list(itertools.chain(*skipped)),
    )


@functools.lru_cache(2)
def shuffled(count: int, seed: int, epoch: int) -> Any:
    return np.random.default_rng(named_seed(seed, "order", epoch)).permutation(count)


class Windows(Dataset[Batch]):
    """A dataset whose item n is the run's nth sample, as a batch of one, across all epochs.

    A sample depends only on the seed, the epoch and the clip. So a run is the same with any number
    of workers, and needs only a count of samples to resume.
    """

    def __init__(
        self, clips: Sequence[CaptionedClip], spec: LatentSpec, footage: Footage, recipe: Recipe
    ) -> None:
        self.clips, self.spec, self.footage, self.recipe = clips, spec, footage, recipe

    def __getitem__(self, index: int) -> Batch:
        return self.sample(index)

    def sample(self, index: int, degradation: float | None = None) -> Batch:
        """Makes sample `index`. By default its degradation is drawn from U(0, 1)."""
        count, spec, recipe = len(self.clips), self.spec, self.recipe
        epoch, position = divmod(index, count)
        own = int(shuffled(count, recipe.seed, epoch)[position])
        seed = named_seed(recipe.seed, "sample", epoch, own)
        draws = np.random.default_rng(seed)
        place, gamma, quantile, dropout = draws.random(4).tolist()
        stand_ins = draws.choice(count, min(count, MAX_TRIES), replace=False).tolist()

        skipped = []
        for clip in (self.clips[number] for number in dict.fromkeys([own, *stand_ins])):
            try:
                frames = read_window(clip.path, *self.footage, place)
            except (ValueError, OSError) as error:
                skipped.append(str(error))
                continue
            gamma = gamma if degradation is None else degradation
            noise = warp_video(
                frames, spec, degradation=gamma, seed=seed, reduction=recipe.reduction
            )
            caption = (
                "" if dropout < recipe.caption_dropout and degradation is None else clip.caption
            )
            quantiles = torch.tensor([quantile], dtype=torch.float64)
            return Batch(frames[None], noise[None], [caption], quantiles, skipped)
        raise ValueError(f"none of {len(skipped)} clips could be used; for one, {skipped[0]}")

    def batches(self, first: int, count: int, rank: int, ranks: int) -> Iterator[Batch]:
        """Returns this process's `count` batches. The processes share samples from `first` on."""
        size = self.recipe.batch_size
        starts = (first + (turn * ranks + rank) * size for turn in range(count))
        loader = DataLoader(
            self,
            batch_sampler=(list(range(start, start + size)) for start in starts),
            collate_fn=joined,
            pin_memory=torch.cuda.is_available(),
            **worker_options(self.recipe.workers),
        )
        return iter(loader)
