"""Flows, clips and statistics that several test files share."""

import math
import subprocess
import sys
from fractions import Fraction

import numpy as np
import torch
import torch.nn.functional as F
from scipy import stats


def pixels(height, width):
    """[2, H, W], with each pixel's own (x, y)."""
    return torch.stack(
        torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy")
    ).float()


def uniform(dx, dy, height, width):
    return torch.tensor([dx, dy], dtype=torch.float32).view(2, 1, 1).repeat(1, height, width)


def zoom(factor, height, width):
    return (pixels(height, width) - uniform((width - 1) / 2, (height - 1) / 2, 1, 1)) * (factor - 1)


def to_centre(height, width):
    return uniform(width // 2, height // 2, 1, 1) - pixels(height, width)


def sprinkled(flow, *values):
    for value in values:
        flow = flow.where(torch.rand(flow.shape) > 0.1, value)
    return flow


# Each gives (flow, backward flow) for a height and width.
FLOWS = {
    "pan": lambda h, w: (uniform(0.4, -1.3, h, w), None),
    "zoom in": lambda h, w: (zoom(1.3, h, w), zoom(1 / 1.3, h, w)),
    "zoom far in": lambda h, w: (zoom(6, h, w), zoom(1 / 6, h, w)),
    "zoom out": lambda h, w: (zoom(0.8, h, w), None),
    "zoom far out": lambda h, w: (zoom(0.2, h, w), zoom(5, h, w)),
    "jitter": lambda h, w: (torch.randn(2, h, w), None),
    "scatter": lambda h, w: (torch.randn(2, h, w) * max(h, w) / 4, torch.randn(2, h, w) * 9),
    "unknown": lambda h, w: (
        sprinkled(torch.randn(2, h, w), math.nan, -math.nan, math.inf, -math.inf),
        sprinkled(torch.randn(2, h, w), math.nan, math.inf),
    ),
    "huge": lambda h, w: (
        sprinkled(torch.randn(2, h, w), 1e30, -1e30, 2.0**22, 2.0**24, -(2.0**32)),
        None,
    ),
    "all leave": lambda h, w: (uniform(w, 0, h, w), None),
    "all land on one": lambda h, w: (to_centre(h, w) + torch.rand(2, h, w) * 0.4, None),
    "all pull from one": lambda h, w: (uniform(math.nan, 0, h, w), to_centre(h, w)),
    "both on one": lambda h, w: (to_centre(h, w), to_centre(h, w)),
}


def departures_from_white(noise):
    """How far [..., C, H, W] noise is from independent standard normals, in standard errors."""
    noise = noise.double()
    blocks = F.avg_pool2d(noise.flatten(0, -3), 4) * 4
    samples = {
        "mean": noise,
        "variance": (noise**2 - 1) / 2**0.5,
        "fourth moment": (noise**4 - 3) / 96**0.5,
        "across": noise[..., 1:] * noise[..., :-1],
        "down": noise[..., 1:, :] * noise[..., :-1, :],
        "channels": noise[..., 1:, :, :] * noise[..., :-1, :, :],
        "blocks": (blocks**2 - 1) / 2**0.5,
    }
    errors = {name: abs(x.mean().item()) * x.numel() ** 0.5 for name, x in samples.items()}
    return errors | {"shape": stats.norm.isf(stats.kstest(noise.flatten(), "norm").pvalue / 2)}


def assert_white(noise):
    errors = departures_from_white(noise)
    assert all(error < 4.5 for error in errors.values()), errors


def correlation(a, b):
    """Of two tensors of unit-variance noise."""
    return (a.double() * b.double()).mean().item()


def texture(height, width, seed=0):
    """uint8 [3, H, W], with detail at several scales."""
    generator = torch.Generator().manual_seed(seed)
    layers = (
        torch.randn(1, 3, height // n + 2, width // n + 2, generator=generator) for n in (5, 11, 23)
    )
    mixed = sum(F.interpolate(layer, (height, width), mode="bicubic") for layer in layers)[0]
    return (128 + 35 * mixed).clamp(0, 255).byte()


def panning(count, height, width, dx, dy=0):
    """uint8 [T, 3, H, W], whose content moves right and down by whole pixels."""
    canvas = texture(height + count * dy, width + count * dx)
    corners = ((t * dy, t * dx) for t in range(count, 0, -1))
    return torch.stack([canvas[:, y : y + height, x : x + width] for y, x in corners])


def numbered(count, height=32, width=48):
    """Flat frames whose grey level is twice their index."""
    return (2 * torch.arange(count)).byte().view(-1, 1, 1, 1).repeat(1, 3, height, width)


def write_clip(path, frames, fps=8, milliseconds=None, prepare=None, codec="libx264rgb"):
    """Lossless by default. `prepare` may change the stream before the first frame."""
    import av  # which the GPU tests do without

    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, fps, {"crf": "0"} if codec == "libx264rgb" else {})
        stream.cctx.height, stream.cctx.width = frames.shape[2:]
        stream.cctx.pix_fmt = "rgb24" if codec == "libx264rgb" else "yuv420p"
        if milliseconds:
            stream.cctx.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for index, image in enumerate(frames.movedim(1, -1).numpy()):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
            if milliseconds:
                frame.pts, frame.time_base = milliseconds[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def write_exr(path, channels, **header):
    import OpenEXR

    planes = {name: np.ascontiguousarray(plane, np.float32) for name, plane in channels.items()}
    OpenEXR.File({"type": OpenEXR.scanlineimage, **header}, planes).write(str(path))


def started(*arguments, **pipes):
    """flowwarp in a new process that heeds Ctrl-C, which a background job's children ignore."""
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    code += "from flowwarp.cli import main; main()"
    return subprocess.Popen([sys.executable, "-c", code, *arguments], text=True, **pipes)
