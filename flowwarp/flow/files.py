"""Flows that other programs wrote: .flo, KITTI's PNG, .pfm, .npy and EXR motion vectors."""

import re
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from flowwarp.kernels.reference import FLOW_LIMIT
from flowwarp.media.arrays import Array, open_array, read_exr
from flowwarp.media.files import PathLike, existing_file
from flowwarp.media.images import decode_deep, open_image
from flowwarp.media.limits import check_picture

type ExrVectors = Literal["blender", "y-up", "y-down"]

EXR_VECTORS: tuple[str, ...] = get_args(ExrVectors.__value__)
FLOW_SUFFIXES = (".flo", ".pfm", ".npy", ".exr")  # a PNG is recognised by its content
PFM_HEADER = re.compile(rb"P([Ff])\s+(\d{1,9})\s+(\d{1,9})\s+(-?)[\d.eE+-]+[ \t\r]*\n")
PNG_16_BIT_RGB = re.compile(rb"(?s)\x89PNG.{20}\x10\x02")


def head_of(path: Path) -> bytes:
    with existing_file(path).open("rb") as file:
        return file.read(128)


def floats_after(path: Path, offset: int, dtype: str, shape: tuple[int, int, int]) -> Array:
    check_picture(path, *shape[:2])
    wanted, stored = 4 * shape[0] * shape[1] * shape[2], path.stat().st_size - offset
    if not wanted <= stored <= wanted + 2:  # a line's end may follow
        raise ValueError(
            f"{path}: its header says {shape[0]}x{shape[1]}, which takes {wanted:,} bytes, but it "
            f"has {stored:,}"
        )
    return np.fromfile(path, dtype, wanted // 4, offset=offset).reshape(shape)


def read_flo(path: Path) -> Array:
    head = head_of(path)
    if len(head) < 12 or not head.startswith(b"PIEH"):
        raise ValueError(f"{path}: not a .flo file, which starts with PIEH and its size")
    width, height = struct.unpack_from("<ii", head, 4)
    return floats_after(path, 12, "<f4", (height, width, 2)).transpose(2, 0, 1)


def read_pfm(path: Path) -> Array:
    if not (header := PFM_HEADER.match(head_of(path))):
        raise ValueError(f"{path}: not a .pfm file, which starts with PF, its size and its scale")
    kind, width, height, minus = header.groups()
    if kind == b"f":
        raise ValueError(f"{path}: it has one channel, as a disparity map has; a flow needs two")
    values = floats_after(
        path, header.end(), "<f4" if minus else ">f4", (int(height), int(width), 3)
    )
    return values[::-1, :, :2].transpose(2, 0, 1)  # its rows start from the bottom


def kitti_planes(path: Path) -> Array | None:
    """Returns the 16-bit RGB planes of a KITTI flow file, or None for an ordinary picture.

    KITTI's blue channel holds only 0 and 1.
    """
    if not PNG_16_BIT_RGB.match(head_of(path)):
        return None
    with open_image(path) as image:
        image.verify()
    pixels = decode_deep(path)
    is_flow = pixels[..., 0].max() == 1
    return pixels.transpose(2, 0, 1)[2::-1] if is_flow else None


def read_kitti(path: Path) -> Array:
    if (planes := kitti_planes(path)) is None:
        raise ValueError(
            f"{path}: it is a picture, not a flow. A KITTI flow is 16-bit RGB, with blue 1 where "
            "the flow is known and 0 elsewhere"
        )
    return np.where(planes[2] > 0, (planes[:2].astype(np.float32) - 2**15) / 64, np.nan)


def array_flows(path: Path) -> Array:
    """Reads a .npy file of one flow or several, channels first or last, as [T, 2, H, W]."""
    array = open_array(path)
    flows = array[None] if array.ndim == 3 else array
    if flows.ndim != 4 or 2 not in flows.shape[1::2] or len(flows) == 0:
        raise ValueError(
            f"{path}: a flow is [2, H, W] or [H, W, 2], and several are stacked; got "
            f"{list(array.shape)}"
        )
    if flows.shape[1] == flows.shape[3]:
        raise ValueError(f"{path}: {list(array.shape)} could be [2, H, W] or [H, W, 2]")
    if array.dtype.kind == "u":
        raise ValueError(f"{path}: it holds {array.dtype}, but a flow needs signed numbers")
    flows = flows if flows.shape[1] == 2 else flows.transpose(0, 3, 1, 2)
    check_picture(path, *flows.shape[2:])
    return flows


def read_npy(path: Path) -> Array:
    if len(flows := array_flows(path)) > 1:
        raise ValueError(
            f"{path}: it holds {len(flows)} flows; read it with numpy.load, then call warp_flows"
        )
    return np.asarray(flows[0])


def exr_flows(path: Path, vectors: ExrVectors | None) -> tuple[Array | None, Array | None]:
    """Reads the flows to the next frame and to the previous one. A missing flow is None."""
    if vectors not in (None, *EXR_VECTORS):
        raise ValueError(f"exr_vectors must be one of {', '.join(EXR_VECTORS)}, got {vectors!r}")
    channels = read_exr(path)

    def stacked(layer: str, *namings: str) -> Array | None:
        found = (layer_of(path, channels, layer, naming) for naming in namings)
        return next((planes for planes in found if planes is not None), None)

    y_up = np.array([1, 1 if vectors == "y-down" else -1], np.float32).reshape(2, 1, 1)
    nuke = stacked("forward", "uv"), stacked("backward", "uv")
    if vectors != "blender" and any(planes is not None for planes in nuke):
        forward, backward = (None if planes is None else planes * y_up for planes in nuke)
        return forward, backward
    if vectors in (None, "blender"):
        planes = stacked("vector", "xyzw", "rgba")
        if planes is None and vectors:
            planes = stacked("", "xyzw", "rgba")
        if planes is not None:  # motion to the previous frame, then from the next frame
            return -planes[2:] * y_up, planes[:2] * y_up
    else:
        for layer in ("motionvector", "velocity", "motion", ""):
            if (planes := stacked(layer, "xy", "uv", "rg")) is not None:
                return planes * y_up, None
    raise ValueError(
        f"{path}: it has no Blender Vector pass and no Nuke forward layer, only "
        f"{', '.join(list(channels)[:12])}. If those are motion vectors, give their "
        "convention with --exr-vectors: "
        f"{', '.join(EXR_VECTORS)}"
    )


def layer_of(path: Path, channels: Mapping[str, Array], layer: str, parts: str) -> Array | None:
    """Stacks the channels named `layer`.`part`, ignoring case and any view layer's prefix."""
    named = {name.lower(): values for name, values in channels.items()}
    pattern = rf"(.*\.)?{layer}\.{parts[0]}" if layer else parts[0]
    stems = [name[:-1] for name in named if re.fullmatch(pattern, name)]
    stems = [stem for stem in stems if all(stem + part in named for part in parts)]
    if len(stems) > 1:
        raise ValueError(f"{path}: it has several motion passes ({', '.join(stems)}); render one")
    return np.stack([named[stems[0] + part] for part in parts]) if stems else None


def as_flow(planes: Array) -> Tensor:
    """Copies a flow to a float32 tensor, with NaN in place of any marker for unknown flow."""
    with np.errstate(over="ignore", invalid="ignore"):
        flow = torch.from_numpy(np.array(planes, np.float32, order="C"))
    return flow.masked_fill_(~(flow.abs() < FLOW_LIMIT).all(0), torch.nan)


READERS: dict[str, Callable[[Path], Array]] = {
    ".flo": read_flo,
    ".png": read_kitti,
    ".pfm": read_pfm,
    ".npy": read_npy,
}


def read_flow(
    path: PathLike, *, exr_vectors: ExrVectors | None = None, backward: bool = False
) -> Tensor:
    """Read a flow file as float32 [2, H, W]: (dx, dy) in pixels, y down, and NaN where unknown.

    Args:
        path: a .flo, KITTI .png, .pfm, .npy or .exr file.
        exr_vectors: what an EXR file's channels mean, if their names do not tell: "blender", or
            pixels to the next frame with "y-up" or "y-down".
        backward: read an EXR file's vectors to the frame before, rather than to the next.
    """
    file = Path(path)
    if file.suffix.lower() == ".exr":
        planes = exr_flows(file, exr_vectors)[backward]
    elif reader := READERS.get(file.suffix.lower()):
        planes = None if backward else reader(file)
    else:
        raise ValueError(f"{path}: a flow file's name ends in {', '.join(READERS)} or .exr")
    if planes is None:
        raise ValueError(f"{path}: it has no {'backward' if backward else 'forward'} vectors")
    return as_flow(planes)
