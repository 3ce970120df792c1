"""The clips and flows that the benchmarks work on."""

import cmath
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import sample_clip
import torch
from torch import Tensor

import flowwarp
from flowwarp.flow.estimators.grey import from_opencv
from flowwarp.flow.fields import pixel_positions, resize_flow
from flowwarp.media.arrays import Array
from flowwarp.media.clips import open_frames
from flowwarp.media.excerpt import Excerpt

Size = tuple[int, int]
PICTURES = Path(__file__).parents[1] / "examples/scenes"
UHD = (2160, 3840)
MAX_ESTIMATED = 1024  # rows; the flow of a taller frame is enlarged from this


@functools.lru_cache(maxsize=2)
def frames_of(video: Path | None, size: Size, count: int) -> Tensor:
    """uint8 [count, 3, H, W], spread over `video` or, for None, over the sample clip."""
    if video:
        return flowwarp.read_video(video, size=size, num_frames=count)
    frames = open_frames(sample_frames(), Excerpt(size=size, num_frames=count)).read()
    return torch.stack([torch.as_tensor(frame).movedim(-1, 0) for frame in frames])


@functools.cache
def sample_frames() -> list[Array]:
    return list(sample_clip.frames())


def real_flows(video: Path | None, size: Size, frames: int, count: int) -> Tensor:
    """The first `count` flows of a clip of `frames` frames.

    They are unfiltered DIS flows: noisy, and so harder work than what warp_video passes on.
    """
    shrink = math.ceil(size[0] / MAX_ESTIMATED)
    greens = frames_of(video, (size[0] // shrink, size[1] // shrink), frames)[:, 1].numpy()
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flows = [from_opencv(dis.calc(greens[t], greens[t + 1], None)) for t in range(count)]
    return resize_flow(torch.cat(flows), size)


@functools.cache
def real_flow(video: Path | None, size: Size) -> Tensor:
    return real_flows(video, size, 49, 1)[0]


def camera(size: Size, pan: complex = 0, zoom: float = 1, degrees: float = 0) -> Tensor:
    x, y = pixel_positions(*size, "cpu")
    points = torch.complex(x - (size[1] - 1) / 2, y - (size[0] - 1) / 2)
    moves = points * (cmath.rect(zoom, math.radians(degrees)) - 1) + pan
    return torch.stack([moves.real, moves.imag])


def gathering(size: Size, count: int) -> Tensor:
    """Every pixel goes to one of `count` random pixels."""
    pixels = pixel_positions(*size, "cpu").flatten(1)
    places = torch.randperm(pixels.shape[1])[:count]
    return (pixels[:, places[torch.randint(count, pixels.shape[1:])]] - pixels).view(2, *size)


# Each gives (flow, backward flow) for a size.
FLOWS: dict[str, Callable[[Size], tuple[Tensor, Tensor | None]]] = {
    "still": lambda size: (camera(size), None),
    "pan": lambda size: (camera(size, pan=2.4 - 1.3j), None),
    "zoom": lambda size: (camera(size, zoom=1.01), None),
    "random": lambda size: (gathering(size, math.prod(size)), gathering(size, math.prod(size))),
    "collapse to 1 pixel": lambda size: (gathering(size, 1), gathering(size, 1)),
    "collapse to 500 pixels": lambda size: (gathering(size, 500), gathering(size, math.prod(size))),
}


def scene_with(layers: int, camera: str) -> Any:
    """49 frames of 480×720, with layers of about 180 pixels that cross, turn and grow."""
    from flowwarp.scenes import Camera, CameraKey, Key, Layer, Scene  # the GPU runs do without

    def layer(index: int) -> Layer:
        x, y, turns = 100 + 131 * index % 520, 100 + 97 * index % 280, np.linspace(0, 6, 12)
        polygon = np.c_[x + 90 * np.cos(turns), y + 90 * np.sin(turns)].tolist()
        last = Key(frame=48, move=(720 - 2 * x, 480 - 2 * y), rotate=40, scale=1.3)
        return Layer(polygon=polygon, keys=[Key(frame=0), last])

    keys = [CameraKey(frame=0), CameraKey(frame=48, orbit=4, dolly=0.1)] * (camera != "none")
    depth = PICTURES / "beach-inverse-depth.png" if camera == "with depth" else None
    moving = {
        "layers": list(map(layer, range(layers))),
        "camera": Camera(inverse_depth=depth, keys=keys),
    }
    return Scene(image=PICTURES / "beach.jpg", frames=49, **moving)
