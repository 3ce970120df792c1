"""Depth maps: a grey image of 8 or 16 bits, a NumPy array, or an EXR file."""

import re
from pathlib import Path

import numpy as np

from flowwarp.media.arrays import Array, open_array, read_exr
from flowwarp.media.images import decode_deep, open_image
from flowwarp.media.limits import check_picture

LOSSY_LEVELS = 3  # grey levels by which lossy compression can make a grey image's channels differ
EXR_DEPTH = re.compile(r"(?i)Z|(.*\.)?depth\.[ZV]")


def read_depth(path: Path) -> Array:
    """Reads a depth map as float32 [H, W], in the file's own units."""
    if path.suffix.lower() == ".npy":
        values = open_array(path).squeeze()
        if values.ndim != 2:
            raise ValueError(f"{path}: a depth map is [H, W], got {list(values.shape)}")
        check_picture(path, *values.shape)
        planes = [values]
    elif path.suffix.lower() == ".exr":
        channels = read_exr(path)
        named = [name for name in channels if EXR_DEPTH.fullmatch(name)]
        planes = [channels[name] for name in named or channels if name != "A"]
    else:
        with open_image(path) as image:
            image.load()  # raises for a truncated file, which OpenCV would accept
        pixels = decode_deep(path)
        planes = list(np.atleast_3d(pixels).transpose(2, 0, 1))
    rounding = LOSSY_LEVELS if planes and planes[0].dtype == np.uint8 else 0
    if not planes or not all(np.allclose(planes[0], p, 0, rounding, True) for p in planes[1:]):
        raise ValueError(
            f"{path}: its channels differ, as in a coloured picture of a depth map; save the "
            "values themselves, in one channel"
        )
    with np.errstate(all="ignore"):
        return np.array(planes[0], np.float32)
