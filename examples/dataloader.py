"""Warping noise in a DataLoader's workers, as a training loop would.

python examples/dataloader.py clip.mp4 other.mp4 ...
"""

import sys
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

import flowwarp


class ClipsWithNoise(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, paths: Sequence[str], model: str | flowwarp.LatentSpec) -> None:
        self.paths, self.model = paths, model

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        # These are the frames at the model's own size, length and frame rate.
        frames = flowwarp.read_video(self.paths[index], model=self.model)
        # Crop or flip here: the noise must follow the frames that the VAE will see.
        # With no seed, each sample, worker, epoch and rank gets noise of its own.
        return frames, flowwarp.warp_video(frames, self.model, degradation=torch.rand(()).item())


def main(paths: Sequence[str]) -> None:
    torch.manual_seed(0)  # makes the whole run repeat
    loader = DataLoader(ClipsWithNoise(paths, "cogvideox"), batch_size=2, num_workers=2)
    for epoch in range(2):
        for frames, noise in loader:
            print(f"epoch {epoch}: frames {list(frames.shape)}, noise {list(noise.shape)}")


if __name__ == "__main__":
    main(sys.argv[1:])
