"""Storing a motion: as plain tensors for a trainer's cache, or as a safetensors file."""

import zlib
from collections.abc import Iterable, Iterator, Mapping

import torch
from safetensors.torch import load_file
from torch import Tensor

from flowwarp.flow.fields import FlowPair, checked_flows, resize_flow
from flowwarp.flow.quantize import dequantize, quantize
from flowwarp.kernels.checks import check_positive
from flowwarp.media.files import PathLike, check_version
from flowwarp.media.limits import check_num_frames, check_size
from flowwarp.media.tensor_files import read_header, versioned, write_tensors
from flowwarp.motion.base import Motion, Step
from flowwarp.motion.chained import RecordedMotion
from flowwarp.spec import Size

MOTION_VERSION = 1
# A stored forward flow has a value for every few pixels along a side: up to LARGEST_CELL, as long
# as the shorter side keeps WANTED_CELLS. That is as fine as the default estimator's flow.
LARGEST_CELL, WANTED_CELLS = 4, 88
# The backward flow only fills holes, so it is this much coarser, down to FEWEST_CELLS on a side.
BACKWARD_SHRINK, FEWEST_CELLS = 3, 32
WAYS = ("forward", "backward")


def shrunk_steps(steps: Iterable[Step], picture: Size) -> Iterator[Step]:
    """Yields each step with its flows on the grids on which they are stored."""
    cell = min(max(min(picture) // WANTED_CELLS, 1), LARGEST_CELL)

    def shrunk(flow: Tensor, factor: int) -> Tensor:
        height, width = (max(side // factor, min(side, FEWEST_CELLS)) for side in picture)
        return resize_flow(flow, (height, width))

    for step in steps:
        forward, backward, _ = step.flows
        yield step._replace(
            flows=FlowPair(shrunk(forward, cell), shrunk(backward, cell * BACKWARD_SHRINK))
        )


def packed(motion: Motion, stride: int | None) -> dict[str, Tensor]:
    """Gives a motion as float16 flows, in which unknown flow is NaN, and a few facts."""
    if not isinstance(motion, Motion):
        raise TypeError(f"motion must be a Motion, got {type(motion).__name__}")
    stride = motion.stride if stride is None else check_positive("stride", stride)
    if (gaps := motion.num_frames - 1) % stride:
        raise ValueError(f"stride must divide the {gaps} gaps between the frames, got {stride}")
    steps = shrunk_steps(motion.steps(stride, motion.size, motion.device), motion.size)
    pairs = [step.flows.each(lambda flow: flow[:, None].half().cpu()) for step in steps]
    none = torch.empty(motion.items, 0, 2, 1, 1, dtype=torch.float16)
    tensors = {way: torch.cat([getattr(p, way) for p in pairs] or [none], 1) for way in WAYS}
    facts = {
        "shape": torch.tensor([motion.num_frames, *motion.size]),
        "seconds": torch.tensor([motion.seconds or 0.0], dtype=torch.float32),
        "version": torch.tensor([MOTION_VERSION]),
    }
    tensors |= {name: fact.repeat(motion.items, 1) for name, fact in facts.items()}
    return tensors if motion.is_batch else {name: batch[0] for name, batch in tensors.items()}


def unpacked(tensors: Mapping[str, Tensor], masked: bool) -> Motion:
    tensors = {name: value for name, value in tensors.items() if isinstance(value, Tensor)}
    if "version" in tensors:
        check_version("the motion", int(tensors["version"].max()), MOTION_VERSION)
    masks = [f"{way}_known" for way in WAYS] * masked
    if missing := [n for n in (*WAYS, *masks, "shape", "seconds", "version") if n not in tensors]:
        raise ValueError(f"it lacks the tensors {', '.join(missing)}")
    flows = [checked_flows(tensors[way], way).float() for way in WAYS]
    for way, name in enumerate(masks):
        if tensors[name].shape != flows[way].select(-3, 0).shape:
            raise ValueError(f"{name} must have the shape of its flow, without the axis of 2")
        flows[way] = flows[way].where(tensors[name].bool().unsqueeze(-3), torch.nan)
    shapes = tensors["shape"].long().tolist()
    shapes = shapes if flows[0].dim() == 5 else [shapes]
    if tensors["shape"].shape != (*flows[0].shape[:-4], 3) or any(s != shapes[0] for s in shapes):
        raise ValueError(
            f"shape must be the same frames, height and width for each item, got {shapes}"
        )
    gaps, steps = check_num_frames(shapes[0][0]) - 1, flows[0].shape[-4]
    if flows[0].shape[:-2] != flows[1].shape[:-2] or (
        gaps % steps or steps > gaps if steps else gaps
    ):
        raise ValueError(f"its flows do not divide its {gaps + 1} frames into equal steps")
    batches = (flow.reshape(len(shapes), *flow.shape[-4:]).unbind(1) for flow in flows)
    pairs = [FlowPair(forward, backward, True) for forward, backward in zip(*batches, strict=True)]
    motion = RecordedMotion(pairs, check_size(shapes[0][1:]), gaps + 1)
    motion.items, motion.is_batch = len(shapes), flows[0].dim() == 5
    motion.seconds = float(tensors["seconds"].flatten()[0]) or None
    return motion


def motion_to_tensors(motion: Motion, *, stride: int | None = None) -> dict[str, Tensor]:
    """Convert a motion to a dict of plain, finite tensors, which `default_collate` can batch.

    Unknown flow is stored as 0, and is marked in the masks `forward_known` and `backward_known`.
    `stride` is the number of frames in a stored step. By default the motion keeps its own steps.
    """
    tensors = packed(motion, stride)
    for way in WAYS:
        tensors[f"{way}_known"] = known = tensors[way].isfinite().all(-3)
        tensors[way] = tensors[way].where(known.unsqueeze(-3), 0)
    return tensors


def motion_from_tensors(tensors: Mapping[str, Tensor]) -> Motion:
    """Convert the dict that `motion_to_tensors` gave, or a collated batch of them, to a motion.

    The tensors may be on any device, and any other entries of the dict are ignored.
    """
    try:
        return unpacked(tensors, masked=True)
    except ValueError as error:
        raise ValueError(f"this dict is not a usable motion: {error}") from None


def checksum(tensors: Mapping[str, Tensor]) -> str:
    return str(
        zlib.crc32(
            b"".join(bytes(tensors[n].flatten().view(torch.uint8).numpy()) for n in sorted(tensors))
        )
    )


def save_motion(
    path: PathLike, motion: Motion, *, stride: int | None = None, **settings: object
) -> None:
    """Write a motion file, which appears only once it is complete. It holds no pictures.

    `stride` is the number of frames in a stored step. By default the motion keeps its own steps.
    Other keywords are stored in the header as text, unless they are None.
    """
    tensors = packed(motion, stride)
    for way in WAYS:
        parts = zip(*map(quantize, tensors[way].split(8, -4)), strict=True)  # to save memory
        tensors[way], tensors[f"{way}_bounds"] = (torch.cat(part, -4) for part in parts)
    header = versioned(MOTION_VERSION, **settings) | {
        "content": "motion",
        "crc32": checksum(tensors),
    }
    write_tensors(path, tensors, header)


def load_motion_settings(path: PathLike) -> dict[str, str]:
    if (header := read_header(path, "motion", MOTION_VERSION)).get("content") != "motion":
        raise ValueError(f"{path}: it is not a motion file; load_noise reads noise files")
    return header


def load_motion(path: PathLike) -> Motion:
    """Read a file that `save_motion` or `flowwarp warp --format motion` wrote."""
    header, tensors = load_motion_settings(path), load_file(path)
    try:
        if header.get("crc32") != checksum(tensors):
            raise ValueError("its checksum does not match its contents")
        flows = {way: dequantize(tensors[way], tensors[f"{way}_bounds"]) for way in WAYS}
        return unpacked(tensors | flows, masked=False)
    except (ValueError, KeyError) as error:
        raise ValueError(f"{path}: this motion file is damaged: {error}") from None
