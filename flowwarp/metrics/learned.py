"""The scores that need a pretrained network. Each takes frames in order, as uint8 [H, W, 3]."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor

from flowwarp.media.arrays import Array
from flowwarp.media.files import PathLike, require
from flowwarp.media.images import on_device

LPIPS_NETWORKS = ("alex", "vgg", "squeeze")
Scores = dict[str, float | None]


@contextlib.contextmanager
def old_checkpoints_allowed() -> Iterator[None]:
    """Lets torchmetrics read the weights inside its own package, which are in torch's old format.

    torch refuses that format by default. No file of the user's is read in this block.
    """
    with (
        mock.patch.dict(os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Environment variable TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
        yield


class Lpips:
    """The LPIPS distance (Zhang et al., 2018). torchvision downloads its weights on first use."""

    def __init__(self, network: Any, device: torch.device) -> None:
        require("torchvision", "LPIPS")
        lpip = require("torchmetrics.image.lpip", "LPIPS", "torchmetrics")
        try:
            with old_checkpoints_allowed():
                metric = lpip.LearnedPerceptualImagePatchSimilarity(network, normalize=True)
        except OSError as error:
            raise OSError(
                f"could not download the weights of LPIPS's {network} ({error})"
            ) from error
        self.metric, self.device = metric.to(device), device

    @torch.no_grad()
    def __call__(self, frame: Array, reference: Array | None) -> Scores:
        if reference is None:
            return {}
        pair = (on_device(f, self.device).movedim(-1, 0)[None] / 255 for f in (frame, reference))
        distance = float(self.metric(*pair))
        self.metric.reset()
        return {"lpips": distance}


class ClipScores:
    """The CLIP similarity of a frame to the prompt, the previous frame and the reference frame."""

    def __init__(self, model: PathLike, prompt: str | None, device: torch.device) -> None:
        transformers = require("transformers", "CLIP")
        self.processor: Any = transformers.CLIPProcessor.from_pretrained(os.fspath(model))
        self.model: Any = transformers.CLIPModel.from_pretrained(
            os.fspath(model), use_safetensors=True
        )
        self.model.to(device)
        self.text: Tensor | None = None
        self.previous: Tensor | None = None
        if prompt is not None:
            tokens = self.processor(text=prompt, truncation=True, return_tensors="pt").to(device)
            with torch.no_grad():
                self.text = self.model.get_text_features(**tokens).pooler_output

    @torch.no_grad()
    def embed(self, frame: Array) -> Tensor:
        pixels = self.processor(
            images=frame.copy(), input_data_format="channels_last", return_tensors="pt"
        )
        embedding: Tensor = self.model.get_image_features(
            **pixels.to(self.model.device)
        ).pooler_output
        return embedding

    def __call__(self, frame: Array, reference: Array | None) -> Scores:
        others = {
            "clip_text": self.text,
            "clip_frames": self.previous,
            "clip_image": None if reference is None else self.embed(reference),
        }
        self.previous = own = self.embed(frame)
        return {
            name: float(F.cosine_similarity(own, other))
            for name, other in others.items()
            if other is not None
        }
