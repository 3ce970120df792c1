"""Go-with-the-Flow's output folder, which has a frame of latent noise for every video frame."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from flowwarp.media.arrays import open_array
from flowwarp.media.datasets import NOISES
from flowwarp.media.files import PathLike, atomic_folder, atomic_write
from flowwarp.media.images import write_png
from flowwarp.motion.base import CPU, Motion, Step
from flowwarp.noise.frames import Watcher, frame_by_frame
from flowwarp.noise.latents import Plan, Reduction, WarpOptions, pool, reduce_in_time
from flowwarp.noise.state import NoiseState
from flowwarp.spec import LatentSpec

FLOWS, CLIP, FIRST_FRAME = "flows_dxdy.npy", "input.mp4", "first_frame.png"
RECORD = "flowwarp.json"  # flowwarp's addition: the settings that a noise file has in its header
CLIP_FPS = 12


def read_record(folder: Path) -> dict[str, str]:
    """Reads the settings that flowwarp stored. A folder that Go-with-the-Flow wrote has none."""
    if not (path := folder / RECORD).exists():
        return {}
    try:
        return {name: str(value) for name, value in json.loads(path.read_bytes()).items()}
    except (ValueError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path}: not a JSON object") from error


def read_noises(path: Path, spec: LatentSpec, reduction: Reduction) -> Tensor:
    """Reads a folder's [T, h, w, C] noise array, and reduces it to [T', C, h, w] latent frames."""
    noises = open_array(path)
    if noises.dtype.kind != "f" or noises.shape[3:] != (spec.channels,) or noises.size == 0:
        raise ValueError(
            f"{path}: this model takes floats of shape [T, h, w, {spec.channels}], "
            f"got {noises.dtype} {list(noises.shape)}"
        )
    size = noises.shape[1] * spec.spatial, noises.shape[2] * spec.spatial
    plan = Plan(
        spec, size, len(noises), WarpOptions(grid=1, step_per_frame=True, reduction=reduction)
    )
    frames = (torch.from_numpy(np.array(noise, np.float32)).movedim(-1, 0) for noise in noises)
    return reduce_in_time(plan, frames, 1, CPU)[0]


@contextlib.contextmanager
def writing_folder(
    path: PathLike, motion: Motion, plan: Plan, seed: int, device: torch.device
) -> Iterator[Watcher]:
    """Writes a Go-with-the-Flow folder for item 0. Yields the function to call with each step."""
    from flowwarp.media.video import video_writer

    if plan.steps == 0:
        raise ValueError("Go-with-the-Flow's folder needs more than one frame")
    state = NoiseState.start((1, plan.spec.channels, *plan.noise_size), seed, device)
    flow_size = motion.size[0] // 2, motion.size[1] // 2
    noises: list[Tensor] = []
    flows: list[Tensor] = []

    with atomic_folder(path) as folder, video_writer(folder / CLIP, motion.size, CLIP_FPS) as write:

        def add_step(step: Step) -> None:
            nonlocal state
            moving = frame_by_frame(state, motion, step)
            for picture, state in moving:
                if not noises:
                    write_png(folder / FIRST_FRAME, picture)
                write(picture)
                noises.append(pool(state.noise, plan.options.grid).movedim(1, -1).half().cpu())
            # Its format has no mark for unknown flow.
            flows.append(motion.frame_flows(step, flow_size).nan_to_num().half().cpu())

        yield add_step
        for name, parts in ((NOISES, noises), (FLOWS, flows)):
            with atomic_write(folder / name) as file:
                np.save(file, torch.cat(parts).contiguous().numpy())
