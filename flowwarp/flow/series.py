"""A numbered folder of flow files, or a stack of flows in one file."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from flowwarp.flow import files
from flowwarp.flow.files import FLOW_SUFFIXES, ExrVectors, as_flow, read_flow
from flowwarp.media.files import IMAGE_SUFFIXES
from flowwarp.media.images import list_files


class Series(NamedTuple):
    """A flow for each gap between frames. Each flow is read only when it is asked for."""

    gaps: int
    read: Callable[[int], tuple[object, Tensor]]  # gives a gap's file and [2, H, W] flow


def flow_paths(path: Path) -> list[Path]:
    """Lists the flow files at a path, in order. A clip or a folder of frames has none."""
    if not path.is_dir():
        return [path] if is_flow_file(path) else []
    paths = list_files(path, FLOW_SUFFIXES)
    if 2 * len(paths) < len(list_files(path, IMAGE_SUFFIXES)):  # frames, with a stray array
        paths = list_files(path, [".png"])
    return paths if paths and is_flow_file(paths[0]) else []


def check_series(paths: Sequence[Path]) -> None:
    """Rejects a series that mixes file names or skips a number, which would give wrong motion."""
    kinds = {re.sub(r"\d+", "#", path.name.casefold()): path.name for path in reversed(paths)}
    if len(kinds) > 1:
        names = " and ".join(sorted(kinds.values())[:2])
        raise ValueError(f"{paths[0].parent}: {names} are not of one series; keep the flows apart")
    numbers = [[int(digits) for digits in re.findall(r"\d+", path.name)] for path in paths]
    strides = [[b - a for a, b in zip(*pair, strict=True)] for pair in itertools.pairwise(numbers)]
    for path, stride in zip(paths, strides, strict=False):
        if stride != min(strides):
            raise ValueError(f"{path}: the flow that is numbered after it is missing")


def is_flow_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    return files.kitti_planes(path) is not None if suffix == ".png" else suffix in FLOW_SUFFIXES


def open_series(path: Path, vectors: ExrVectors | None) -> tuple[Series, Series | None]:
    """Opens the forward flows, and the backward ones if the same files hold them."""
    if not (paths := flow_paths(path)):
        raise ValueError(f"{path}: not a flow file or a folder of them")
    check_series(paths)
    suffix = paths[0].suffix.lower()
    if suffix == ".npy" and len(paths) == 1:
        stack = files.array_flows(paths[0])
        return Series(len(stack), lambda gap: (paths[0], as_flow(stack[gap]))), None
    if suffix != ".exr" or len(paths) == 1:
        return Series(
            len(paths), lambda gap: (paths[gap], read_flow(paths[gap], exr_vectors=vectors))
        ), None

    # A renderer writes a file for each frame, with both its forward and its backward flow.
    both = functools.lru_cache(8)(lambda frame: files.exr_flows(paths[frame], vectors))

    def read(backward: bool, gap: int) -> tuple[object, Tensor]:
        if (planes := both(gap + backward)[backward]) is None:
            way = "backward" if backward else "forward"
            raise ValueError(f"{paths[gap + backward]}: it has no {way} vectors")
        return paths[gap + backward], as_flow(planes)

    forward, back = (Series(len(paths) - 1, functools.partial(read, b)) for b in (False, True))
    return forward, None if both(1)[1] is None else back
