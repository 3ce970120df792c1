"""Nearness (1 / depth): estimating it for an image, and viewing it from a moved camera."""

import collections
import os
from pathlib import Path

import cv2
import numpy as np
import torch

from flowwarp.media.arrays import Array
from flowwarp.media.files import PathLike, require
from flowwarp.media.images import bands, read_image
from flowwarp.scenes.camera import Shot, reproject

UNKNOWN = -1.0
SKY = 1e9  # Blender and others give the background a depth of 1e10
MAX_NEARNESS = 1e3
METRIC_MODELS = ("zoedepth", "depth_pro", "glpn", "prompt_depth_anything")  # the rest give inverse
MAX_WIDTH = 64  # pixels; no point is drawn wider than this


def inverted(depth: Array) -> Array:
    """Converts depth to inverse depth. A depth of 0, which sensors use for unknown, becomes NaN."""
    with np.errstate(all="ignore"):
        return np.where(depth > 0, np.where(depth < SKY, 1 / depth, 0), np.nan)


def estimate_depth(image: PathLike, model: PathLike) -> Array:
    """Estimate an image's inverse depth, as float32 [h, w].

    `model` is the folder or Hub name of a transformers depth model.
    """
    transformers = require("transformers", "a depth model")
    pixels, name = read_image(Path(image)), os.fspath(model)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    network = transformers.AutoModelForDepthEstimation.from_pretrained(name, use_safetensors=True)
    with torch.no_grad():
        output = network(**processor(images=pixels.copy(), return_tensors="pt"))
    sizes = {"target_sizes": [pixels.shape[:2]]}
    if network.config.model_type == "zoedepth":  # which pads its input
        sizes["source_sizes"] = sizes["target_sizes"]
    [found] = processor.post_process_depth_estimation(output, **sizes)
    values: Array = found["predicted_depth"].float().numpy()
    kind = getattr(network.config, "depth_estimation_type", None)
    is_metric = kind == "metric" or network.config.model_type in METRIC_MODELS
    return inverted(values) if is_metric else values


def as_nearness(inverse_depth: Array) -> Array:
    """Scales inverse depth so that the subject has a nearness of 1.

    The subject's depth is the median over the middle of the image, leaving out the sky.
    """
    step = max(1, min(inverse_depth.shape) // 256)
    some = inverse_depth[::step, ::step]
    middle = some[tuple(slice(side // 3, side - side // 3) for side in some.shape)]
    candidates = (part[(part > 0) & np.isfinite(part)] for part in (middle, some, inverse_depth))
    subject = np.median(next((values for values in candidates if values.size), 1))
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = (inverse_depth / subject).clip(0, MAX_NEARNESS).astype(np.float32)
    return np.nan_to_num(scaled, nan=UNKNOWN)


def seen_from(nearness: Array, rest: Shot, shot: Shot) -> Array:
    """Renders the points of `rest`'s grid as `shot` sees them, into a buffer of nearness.

    Pixels that show no point are UNKNOWN.
    """
    height, width = shot.grid.size
    # Enlarged points leave cracks, so each is drawn wider than its spacing and then trimmed. Those
    # that are up to 2, 4, 8... pixels wide go to a buffer each.
    levels = collections.defaultdict[int, Array](
        lambda: np.full(height * width, UNKNOWN, np.float32)
    )
    for rows in bands(*rest.grid.size):
        (x, y), nearer = reproject(rest, np.maximum(nearness[rows], 0), shot, rows)
        widths = np.minimum(nearer * np.float32(shot.zoom), MAX_WIDTH)
        beyond = np.maximum(
            abs(x - (width - 1) / 2) - width / 2, abs(y - (height - 1) / 2) - height / 2
        )
        in_view = beyond < np.maximum(widths - 1, 0) / 2  # a large point reaches in from outside
        x, y = (np.rint(at[in_view]).clip(0, side - 1) for at, side in ((x, width), (y, height)))
        pixels = y.astype(np.intp) * width + x.astype(np.intp)
        values, widths, side = nearness[rows][in_view], widths[in_view], 2
        while len(pixels):
            larger = widths > side
            np.maximum.at(levels[side], pixels, np.where(larger, np.float32(UNKNOWN), values))
            pixels, values, widths, side = pixels[larger], values[larger], widths[larger], 2 * side
    buffer = cv2.dilate(levels[2].reshape(height, width), np.ones((3, 3), np.uint8))
    for side in levels.keys() - {2}:
        square = np.ones((side + 1, side + 1), np.uint8)
        np.maximum(buffer, cv2.dilate(levels[side].reshape(height, width), square), out=buffer)
    return cv2.erode(buffer, np.ones((3, 3), np.uint8))


def filled(nearness: Array) -> Array:
    """Fills each gap with the nearness of its farther end, since what was hidden lies behind.

    Rows are filled first, which suits level ground.
    """
    if nearness.min() < 0:
        nearness = filled_rows(nearness)
    if nearness.min() < 0:
        nearness = np.maximum(filled_rows(nearness.T).T, 0)
    return np.ascontiguousarray(nearness)


def filled_rows(nearness: Array) -> Array:
    values = np.pad(nearness, ((0, 0), (1, 1)), constant_values=np.inf).ravel()
    gaps = values < 0
    edges = np.flatnonzero(np.diff(gaps))
    before, after = edges[::2], edges[1::2] + 1
    farther = np.nan_to_num(np.minimum(values[before], values[after]), posinf=UNKNOWN)
    values[gaps] = np.repeat(farther, after - before - 1)
    return values.reshape(len(nearness), -1)[:, 1:-1]
