"""Feeds hostile inputs of one kind to flowwarp, under a cap on time and memory.

python tests/support/fuzzing.py KIND FIRST COUNT

It works in the current folder. Each input comes from its number, which is printed first.
"""

import faulthandler
import json
import linecache
import math
import random
import resource
import sys
import warnings
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from samples import panning, write_clip, write_exr

import flowwarp
from flowwarp.scenes import Renderer, Scene
from flowwarp.sources import Source

SECONDS, BYTES = 20, 4 * 2**30  # for each input, and for the process
SPEC = flowwarp.LatentSpec(2, 8, 4, size=(16, 24), num_frames=9, fps=8)
NUMBERS = [
    0,
    -1,
    1,
    2,
    0.5,
    1e-3,
    1e-30,
    0.999,
    80,
    90,
    180,
    1e3,
    -1e3,
    1e6,
    -1e6,
    2**22,
    2**31,
    2**63,
]
NUMBERS += [1e38, 1e308, math.inf, -math.inf, math.nan]
JUNK = [
    None,
    True,
    "",
    "x",
    "\ud800",
    ".",
    "photo.png",
    "depth.npy",
    "absent",
    [],
    [[]],
    {},
    10**400,
]
KEYS = [{"frame": 0}, {"frame": 8, "move": [5, 3], "rotate": 30, "scale": 1.2, "path": "smooth"}]
SHOT = dict.fromkeys(("pan", "tilt", "roll", "dolly", "truck", "pedestal", "orbit"), 0.2)
SCENE = {
    "version": 1,
    "image": "photo.png",
    "frames": 9,
    "layers": [
        {"name": "a", "polygon": [[2, 2], [20, 4], [8, 14]], "keys": KEYS},
        {"mask": "photo.png", "keys": KEYS},
        {"picture": "photo.png", "keys": KEYS},
    ],
    "camera": {
        "fov": 60,
        "depth": "depth.npy",
        "keys": [{"frame": 0}, {"frame": 8, "zoom": 2, **SHOT}],
    },
}
FLOWS = ["a.flo", "a.pfm", "a.npy", "a.png", "a.exr"]
VIDEOS = {
    "a.mp4": "libx264",
    "a.mkv": "libx264",
    "a.webm": "libvpx",
    "a.avi": "mpeg4",
    "a.ts": "libx264",
}
PICTURES = ["photo.png", "photo.jpg", "photo.webp", "photo.tif", "depth.npy", "depth.exr"]


def write_samples():
    frames, flow = panning(9, 16, 24, 1), np.random.default_rng(0).random((16, 24, 2), np.float32)
    for name, codec in VIDEOS.items():
        write_clip(name, frames, codec=codec)
    for name in PICTURES[:4]:
        Image.fromarray(frames[0].movedim(0, -1).numpy()).save(name)
    cv2.writeOpticalFlow("a.flo", flow)
    cv2.imwrite("a.pfm", flow[..., [0, 1, 0]].copy())
    cv2.imwrite("a.png", np.dstack([np.ones((16, 24)), flow * 64 + 2**15]).astype(np.uint16))
    np.save("a.npy", flow)
    np.save("depth.npy", flow[..., 0])
    write_exr("a.exr", {f"Vector.{part}": flow[..., 0] for part in "XYZW"})
    write_exr("depth.exr", {"Z": flow[..., 0]})


def damaged(name, dice):
    """A copy that is cut off, or has bytes changed, mostly in its header."""
    content = bytearray(Path(name).read_bytes())
    if dice.random() < 0.35:
        del content[dice.randrange(len(content)) :]
    else:
        for _ in range(dice.choice([1, 1, 2, 8])):
            at = dice.randrange(min(len(content), dice.choice([32, 128, 512, len(content)])))
            new = dice.choice([dice.randbytes(1), b"\xff\xff\xff\x7f", b"\0" * 4, b"99999", b"-"])
            content[at : at + len(new) * (dice.random() < 0.9)] = new
    (copy := Path(f"damaged{Path(name).suffix}")).write_bytes(content)
    return copy


def warped(path, **flags):
    return flowwarp.warp_motion(Source.of(path, **flags).open(SPEC), SPEC, seed=0)


def flow_file(dice):
    return warped(damaged(dice.choice(FLOWS), dice))


def video(dice):
    return warped(damaged(dice.choice(list(VIDEOS)), dice), start=dice.choice([0, 0, 0.5, 1.01]))


def picture(dice):
    name = dice.choice(PICTURES)
    if name.startswith("photo") and dice.random() < 0.5:
        return warped(damaged(name, dice), camera="pan=9")
    return warped(Path("photo.png"), camera="orbit=9", inverse_depth=damaged(name, dice))


def scene(dice):
    data = json.loads(json.dumps(SCENE))
    for _ in range(dice.choice([1, 1, 2, 4])):
        holder, place = None, data
        while isinstance(place, dict | list) and place and (holder is None or dice.random() < 0.93):
            holder = place
            places = list(place) if isinstance(place, dict) else range(len(place))
            at = dice.choice(
                [p for p in places for _ in range(1 + 4 * isinstance(place[p], dict | list))]
            )
            place = holder[at]
        is_number = isinstance(place, int | float)
        if is_number or dice.random() < 0.3:
            new = dice.choice(NUMBERS if is_number and dice.random() < 0.9 else JUNK)
            holder[at] = json.loads(json.dumps(new))
    Path("scene.json").write_text(json.dumps(data))
    loaded = Scene.load(damaged("scene.json", dice) if dice.random() < 0.1 else "scene.json")
    assert Renderer(loaded, SPEC.size).frame(dice.randrange(loaded.frames)).shape == (*SPEC.size, 3)
    return flowwarp.warp_scene(loaded, SPEC, num_frames=9, seed=0)


def op(dice):
    torch.manual_seed(dice.getrandbits(32))
    batch, sides = [dice.randrange(3)] * dice.randrange(2), [dice.randint(1, 40) for _ in "hw"]

    def tensor(channels, is_wild=True):
        shape = [*batch, *channels, *sides]
        if dice.random() < 0.03:
            shape[dice.randrange(len(shape))] = dice.choice([0, 1, 3])
        values = torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))
        if is_wild:
            values *= dice.choice([0.3, 3, 300])
            for _ in range(dice.randrange(3)):
                values[torch.rand(shape) < dice.random()] = float(
                    torch.tensor(float(dice.choice(NUMBERS)))
                )
        return (
            dice.choice([values, values.contiguous()]) if dice.random() < 0.98 else values.double()
        )

    def count():
        return dice.choice([0, 1, 2**32 - 1] * 9 + [-1, 2**32, 2**63 - 1])

    first = tensor([dice.choice([1, 2, 5, 17])], False), tensor([]), tensor([2])
    optional = (dice.choice([None, tensor([2])]) for _ in range(2))
    outputs = torch.ops.flowwarp.warp_step(*first, count(), count(), *optional)
    return torch.cat([output.flatten() for output in outputs])


KINDS = {kind.__name__: kind for kind in (op, flow_file, scene, video, picture)}


def main(kind, first, count):
    write_samples()
    torch.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    faulthandler.enable()
    warnings.simplefilter("error", RuntimeWarning)  # which a user would see
    taken = 0
    for number in range(int(first), int(first) + int(count)):
        print(number, flush=True)
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        try:
            noise = KINDS[kind](random.Random(number))
        except (ValueError, TypeError, FileNotFoundError) as error:
            # A refusal is flowwarp's own, and not a library's that slipped through.
            frame = error.__traceback__
            while frame.tb_next:
                frame = frame.tb_next
            if not is_raise(frame):
                raise
        else:
            assert noise.isfinite().all()
            taken += 1
    faulthandler.cancel_dump_traceback_later()
    print(f"{taken} taken")


def is_raise(frame):
    name = frame.tb_frame.f_code.co_filename
    inside = Path(name).is_relative_to(Path(flowwarp.__file__).parent)
    return inside and linecache.getline(name, frame.tb_lineno).lstrip().startswith("raise")


if __name__ == "__main__":
    main(*sys.argv[1:])
