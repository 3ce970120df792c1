"""Flow from torchvision's RAFT (Teed and Deng, 2020), which Go-with-the-Flow used."""

import functools
import hashlib
import io
import math
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from flowwarp.flow.estimators.cuts import has_cut, is_cut
from flowwarp.flow.estimators.evidence import keep_evident
from flowwarp.flow.estimators.grey import from_opencv, small_grey, to_opencv
from flowwarp.flow.fields import FlowPair
from flowwarp.flow.inverse import with_inverse
from flowwarp.media.files import PathLike, existing_file, require
from flowwarp.media.images import Frame, on_device, on_host, resize_image
from flowwarp.spec import Size

optical_flow = require("torchvision.models.optical_flow", "RAFT", "torchvision")

MAX_PIXELS = 240 * 360  # RAFT's memory grows with the square of this
MAX_PAIRS = 8  # in one batch
MIN_SIDE, SIDE_MULTIPLE = 128, 8


class Raft:
    """Estimates flow directly between a group's first and last frames."""

    def __init__(self, weights: PathLike | None, threshold: float, device: torch.device) -> None:
        path = None if weights is None else existing_file(weights).resolve()
        self.model = load_model(path, path.stat().st_mtime_ns if path else 0, device)
        self.threshold, self.device = threshold, device

    def __call__(self, groups: Sequence[Sequence[Frame]], size: Size) -> FlowPair:
        picture = groups[0][0].shape[:2]
        scale = min(1, math.sqrt(MAX_PIXELS / math.prod(picture))) / SIDE_MULTIPLE
        height, width = (max(MIN_SIDE, round(side * scale) * SIDE_MULTIPLE) for side in picture)

        def small(frame: Frame) -> Tensor:
            return resize_image(on_device(frame, self.device), (height, width))

        ends = torch.stack([small(f) for frames in groups for f in (frames[0], frames[-1])])
        pairs = ends.unflatten(0, (-1, 2))
        flows = torch.cat([self.estimate(chunk) for chunk in pairs.split(MAX_PAIRS)])
        return with_inverse(self.evident(flows, pairs, groups) if self.threshold else flows, size)

    @torch.no_grad()
    def estimate(self, pairs: Tensor) -> Tensor:
        """Runs RAFT on uint8 [B, 2, H, W, 3] pairs of frames, and returns [B, 2, H, W] flows."""
        first, last = (
            end.movedim(-1, 1).contiguous().float() / 127.5 - 1 for end in pairs.unbind(1)
        )
        flows: Tensor = self.model(first, last)[-1]
        return flows.float()

    def evident(self, flows: Tensor, pairs: Tensor, groups: Sequence[Sequence[Frame]]) -> Tensor:
        """Removes motion that the frames do not support, and makes the flow across a cut NaN.

        The tests run on the CPU, so the whole batch is moved there and back once.
        """
        kept = []
        for flow, pair, frames in zip(
            flows.cpu().split(1), pairs.cpu().numpy(), groups, strict=True
        ):
            first, last = (small_grey(frame, frame.shape[:2]) for frame in pair)
            kept.append(from_opencv(keep_evident(to_opencv(flow), first, last, self.threshold)))
            if is_cut(first, last) and has_cut(
                [small_grey(f, first.shape) for f in on_host(frames)]
            ):
                kept[-1].fill_(math.nan)
        return torch.cat(kept).to(self.device)


@functools.lru_cache(maxsize=1)
def load_model(path: Path | None, _modified: int, device: torch.device) -> torch.nn.Module:
    state = download_weights() if path is None else read_weights(path)
    is_large = any(name.startswith("mask_predictor.") for name in state)
    # Building a model draws its first weights, which must not disturb the caller's random state.
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        model: torch.nn.Module = (
            optical_flow.raft_large() if is_large else optical_flow.raft_small()
        )
    try:
        model.load_state_dict(state)
    except RuntimeError:
        raise ValueError(f"{path}: these are not weights of torchvision's RAFT") from None
    return model.float().eval().to(device)


def download_weights() -> dict[str, Tensor]:
    weights = optical_flow.Raft_Large_Weights.DEFAULT
    try:
        return dict(weights.get_state_dict(check_hash=True, weights_only=True, map_location="cpu"))
    except OSError as error:
        raise OSError(
            f"could not download RAFT's weights ({error}); fetch {weights.url} and pass it as "
            "raft_weights"
        ) from error


def published_checksums() -> tuple[str, ...]:
    """Returns the SHA-256 prefixes of torchvision's RAFT files, taken from their names."""
    every = *optical_flow.Raft_Large_Weights, *optical_flow.Raft_Small_Weights
    return tuple(Path(weights.url).stem.rpartition("-")[2] for weights in every)


def read_weights(path: Path) -> dict[str, Tensor]:
    """Reads a safetensors file or an unaltered torchvision download, and refuses other pickles."""
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest().startswith(published_checksums()):
        return dict(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True))
    try:
        return safetensors.torch.load(content)
    except safetensors.SafetensorError:
        raise ValueError(
            f"{path}: the file is neither safetensors nor one of torchvision's published RAFT "
            "files. Other pickles can run code; save yours with safetensors.torch.save_file"
        ) from None
