"""Arrays of numbers: in memory, in NumPy files and in OpenEXR files."""

import tokenize
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowwarp.media.files import existing_file, require
from flowwarp.media.limits import check_picture

type Array = NDArray[Any]


def as_tensor(data: Any, name: str) -> Tensor:
    """Converts a tensor, an array or a Pillow image to a tensor, sharing memory if possible."""
    if isinstance(data, Tensor):
        return data.detach()
    if hasattr(data, "convert"):  # Pillow, which would clip deep grey rather than scale it
        usual = "I;16" if data.mode == "I" else "RGBA" if data.has_transparency_data else "RGB"
        is_ready = data.mode in (usual, "F") or data.mode.startswith("I;16")
        data = np.asarray(data if is_ready else data.convert(usual))
    if not isinstance(data, np.ndarray):
        raise TypeError(f"{name} must be a tensor or an array, got {type(data).__name__}")
    if min(data.strides, default=0) < 0 or not data.dtype.isnative:
        data = np.array(data, data.dtype.newbyteorder("="), order="C")
    if data.flags.writeable:
        return torch.from_numpy(data)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns of a read-only array; nothing writes to it
        return torch.from_numpy(data)


def open_array(path: Path) -> Array:
    """Maps a .npy file into memory, read-only, without unpickling it."""
    existing_file(path)
    try:
        array = np.lib.format.open_memmap(path, "r")
    except (ValueError, OverflowError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise ValueError(f"{path}: not a whole NumPy array of numbers ({error})") from error
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{path}: it holds {array.dtype}, not real numbers")
    return array


def read_exr(path: Path) -> dict[str, Array]:
    """Reads each channel by name, as float32 over the display window. Missing data is NaN."""
    OpenEXR = require("OpenEXR", f"{path}: an EXR file")
    name = str(existing_file(path))
    try:
        parts = OpenEXR.File(name, header_only=True).parts
        windows = [p.header[key] for p in parts for key in ("dataWindow", "displayWindow")]
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"{path}: not a readable EXR file") from error
    for first, last in windows:
        check_picture(path, int(last[1]) - int(first[1]) + 1, int(last[0]) - int(first[0]) + 1)
    try:
        whole = OpenEXR.File(name, separate_channels=True)
        channels = {
            key: displayed(channel.pixels, part.header["dataWindow"], part.header["displayWindow"])
            for part in whole.parts
            for key, channel in part.channels.items()
        }
    except (RuntimeError, ValueError, TypeError) as error:
        raise ValueError(f"{path}: not a whole EXR file of plain pixels") from error
    if len(whole.parts) < len(parts) or not channels:  # it leaves out a part that it cannot read
        raise ValueError(f"{path}: not a whole EXR file")
    return channels


def displayed(pixels: Array, data: tuple[Array, Array], display: tuple[Array, Array]) -> Array:
    """Places the data window's pixels in the display window, and fills the rest with NaN.

    Each window is given by its first and last (x, y). The two differ when a renderer crops the data
    or adds a margin.
    """
    corners = np.array([data, display], np.int64)[..., ::-1]
    first = corners[:, 0].max(0)
    end = np.maximum(corners[:, 1].min(0) + 1, first)
    source, target = (tuple(map(slice, first - origin, end - origin)) for origin in corners[:, 0])
    shown = np.full(corners[1, 1] - corners[1, 0] + 1, np.nan, np.float32)
    shown[target] = pixels[source]
    return shown
