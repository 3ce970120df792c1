"""Training on cached latents, with fresh warped noise at every step.

python examples/cached_latents.py CACHE clip.mp4 other.mp4 ...

The VAE and the denoiser here are small stand-ins for your own, so that it runs anywhere. The one
line that differs from a usual flow-matching loop is marked.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader

import flowwarp

MODEL, SHAPE = "wan2.1", {"size": (128, 192), "num_frames": 17}


def encode(frames: Tensor) -> Tensor:
    """Stands in for a VAE. It turns uint8 [T, 3, H, W] frames into [T', 16, h, w] latents."""
    return F.avg_pool2d(frames[::4] / 127.5 - 1, 8).repeat(1, 6, 1, 1)[:, :16].contiguous()


def cache(clip: str, path: Path) -> None:
    """Stores the clip's motion beside its latents. The frames are never needed again."""
    frames = flowwarp.read_video(clip, model=MODEL, **SHAPE)
    motion = flowwarp.motion_to_tensors(flowwarp.estimate_motion(frames, MODEL))
    safetensors.torch.save_file({"latents": encode(frames), **motion}, path)


def train(paths: Sequence[Path], epochs: int) -> list[float]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    denoiser = torch.nn.Conv3d(16, 16, 3, padding=1, device=device)
    optimizer, losses = torch.optim.AdamW(denoiser.parameters(), 1e-2), []
    loader = DataLoader([safetensors.torch.load_file(path) for path in paths], 2, shuffle=True)
    for _ in range(epochs):
        for batch in loader:
            clean = batch["latents"].to(device)
            # The one changed line. It was: noise = torch.randn_like(clean)
            noise = flowwarp.warp_motion(
                batch, MODEL, degradation=torch.rand(len(clean)), device=device
            )
            noisy = clean.lerp(noise, torch.rand(len(clean), 1, 1, 1, 1, device=device))
            loss = F.mse_loss(denoiser(noisy.transpose(1, 2)), (noise - clean).transpose(1, 2))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses


def main(folder: Path, clips: Sequence[str]) -> list[float]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number}.safetensors" for number in range(len(clips))]
    for clip, path in zip(clips, paths, strict=True):
        cache(clip, path)
    losses = train(paths, epochs=30)
    print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}.")
    return losses


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
