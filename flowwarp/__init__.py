"""Gaussian noise that follows motion, for video diffusion models."""

from flowwarp import diffusion
from flowwarp.diffusion.families import as_latents
from flowwarp.kernels import backend
from flowwarp.media.clips import read_video
from flowwarp.media.flow_files import read_flow
from flowwarp.media.noise_file import save_noise
from flowwarp.noise.degradation import degrade
from flowwarp.noise.from_flows import warp_flows
from flowwarp.noise.from_scene import warp_scene
from flowwarp.noise.from_video import warp_video
from flowwarp.noise.presets import PRESETS, LatentSpec
from flowwarp.noise.stored import load_noise, load_noise_settings
from flowwarp.noise.warper import NoiseWarper
from flowwarp.version import __version__

__all__ = [
    "PRESETS",
    "LatentSpec",
    "NoiseWarper",
    "__version__",
    "as_latents",
    "backend",
    "degrade",
    "diffusion",
    "load_noise",
    "load_noise_settings",
    "read_flow",
    "read_video",
    "save_noise",
    "warp_flows",
    "warp_scene",
    "warp_video",
]
