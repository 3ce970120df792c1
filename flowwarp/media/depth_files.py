"""Depth maps: a grey image of 8 or 16 bits, a NumPy array, or an EXR file."""

import re
from pathlib import Path

import numpy as np

from flowwarp.media.arrays import open_array, read_exr
from flowwarp.media.frames import Array
from flowwarp.media.images import open_image, upright
from flowwarp.media.limits import check_picture

EXR_DEPTH = re.compile(r"(?i)Z|(.*\.)?depth\.[ZV]")


def read_depth(path: Path) -> Array:
    """float32 [H, W], in the file's own units."""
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
            is_plain = image.mode in ("L", "I", "F") or image.mode.startswith("I;16")
            pixels = np.asarray(upright(image) if is_plain else upright(image).convert("RGB"))
        planes = [pixels] if is_plain else list(pixels.transpose(2, 0, 1))
    if not planes or not all(np.array_equal(planes[0], p, equal_nan=True) for p in planes[1:]):
        raise ValueError(
            f"{path}: its channels differ, as in a coloured picture of a depth map; save the "
            "values themselves, in one channel"
        )
    with np.errstate(over="ignore"):
        return np.array(planes[0], np.float32)
