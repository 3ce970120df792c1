"""The base class of the adapters in `families/`, which has one for each family of video models.

Outside an adapter, latents and noise are float32 [B, T', C, h, w], and frames are uint8
[B, T, 3, H, W].
"""

import dataclasses
import inspect
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from flowwarp.diffusion.noising import FlowMatching, Noising
from flowwarp.media.excerpt import Excerpt, Footage
from flowwarp.spec import PRESETS, LatentSpec, Size, batch_of, to_layout

type Conditions = dict[str, Tensor]  # each has a leading batch axis
type StepEdit = Callable[[Tensor, int], Tensor]  # edits the pipeline's latents after a step


def as_pillow(images: Tensor) -> list[Any]:
    """Converts uint8 [B, 3, H, W] images to a list of Pillow images."""
    return [Image.fromarray(image) for image in images.movedim(1, -1).cpu().numpy()]


def converted(scheduler: Any, kind: Any, **changes: Any) -> Any:
    """Builds a scheduler of class `kind` from those of `scheduler`'s settings that it accepts.

    diffusers' `from_config` would warn about the other settings.
    """
    names = inspect.signature(kind).parameters
    return kind(**{name: v for name, v in scheduler.config.items() if name in names} | changes)


class Family(ABC):
    """An adapter around one pipeline, which may have configs and no weights."""

    # Names of pipeline classes. Others that start with one of `prefixes` have the same latents.
    prefixes: ClassVar[tuple[str, ...]]
    text_to_video: ClassVar[str]
    image_to_video: ClassVar[str | None] = None

    preset: str
    # Where the pipeline has its latent channels, and its VAE's spatial and temporal factors.
    vae_shape = (
        "vae.config.latent_channels",
        "vae_scale_factor_spatial",
        "vae_scale_factor_temporal",
    )
    denoisers: ClassVar[tuple[str, ...]] = ("transformer",)  # the components that take a LoRA
    float32_parts: ClassVar[tuple[str, ...]] = ()  # the components that must keep that dtype
    casts_latents: ClassVar[bool] = True  # if not, `latents=` must have the denoiser's dtype

    def __init__(self, pipe: Any, denoiser: str | None = None) -> None:
        """Wraps `pipe`. If the model has several denoisers, `denoiser` names the one to use."""
        present = [name for name in self.denoisers if getattr(pipe, name, None) is not None]
        if denoiser not in (None, *present):
            raise ValueError(f"this model has no {denoiser}, only {' and '.join(present)}")
        self.pipe, self.denoiser_name = pipe, denoiser or present[0]
        self.denoiser = getattr(pipe, self.denoiser_name)
        self.config = self.denoiser.config
        self.parameters = inspect.signature(pipe.__call__).parameters
        self.takes_image = "image" in self.parameters
        self.spec = self.read_spec()
        # The frame rate of the clips in use, for models that take it as an input.
        self.fps = Excerpt().footage(self.spec).fps

    @classmethod
    def serves_both(cls, index: Mapping[str, Any]) -> bool:
        """Says whether the model with this model_index.json works with and without an image."""
        return False

    # Shapes.

    def read_spec(self) -> LatentSpec:
        """Gives the family's preset, with the shape of this pipeline's own VAE."""
        channels, spatial, temporal = operator.attrgetter(*self.vae_shape)(self.pipe)
        return dataclasses.replace(
            PRESETS[self.preset], channels=channels, spatial=spatial, temporal=temporal
        )

    @property
    def patch(self) -> int:
        """The number of latent cells along each side of a token."""
        return 1

    def check_shape(self, size: Size, num_frames: int) -> None:
        self.spec.latent_frames(num_frames)
        dataclasses.replace(self.spec, spatial=self.spec.spatial * self.patch).latent_size(size)

    def footage(self, excerpt: Excerpt) -> Footage:
        """Fills in the model's defaults, and refuses a shape that the model cannot make."""
        footage = excerpt.footage(self.spec)
        self.check_shape(footage.size, footage.num_frames)
        return footage

    def video_shape(self, noise: Tensor) -> tuple[Size, int]:
        """Returns the video size and frame count for `noise`, or raises if they are invalid."""
        size, num_frames = self.spec.video_shape(batch_of(noise, self.spec))
        self.check_shape(size, num_frames)
        return size, num_frames

    # Sampling.

    def starting_latents(self, noise: Tensor, images: Tensor | None) -> Tensor:
        """Converts noise to the layout and dtype that the pipeline's `latents=` takes."""
        dtype = torch.float32 if self.casts_latents else self.denoiser.dtype
        return to_layout(noise, self.spec).to(dtype)

    def edit_after_steps(self, arguments: dict[str, Any], edit: StepEdit) -> None:
        """Adds a callback to `arguments` that applies `edit` after any existing callback."""
        theirs, names = arguments.get("callback_on_step_end"), "callback_on_step_end_tensor_inputs"

        def callback(pipe: Any, step: int, timestep: Any, tensors: dict[str, Any]) -> Any:
            changed = theirs(pipe, step, timestep, dict(tensors)) if theirs else {}
            return {**changed, "latents": edit(changed.get("latents", tensors["latents"]), step)}

        wanted = getattr(theirs, "tensor_inputs", arguments.get(names, []))
        arguments.update({"callback_on_step_end": callback, names: list({*wanted, "latents"})})

    def rate_arguments(self) -> dict[str, Any]:
        """Returns the arguments that pass the frame rate, if the pipeline takes one."""
        return {}

    def plain_scheduler(self) -> Any:
        """Returns a scheduler like the pipeline's that adds no noise of its own."""
        from diffusers import FlowMatchEulerDiscreteScheduler

        changes = {"shift": self.shift, "stochastic_sampling": False}
        return converted(self.pipe.scheduler, FlowMatchEulerDiscreteScheduler, **changes)

    @property
    def shift(self) -> float:
        config = self.pipe.scheduler.config
        return float(config.get("flow_shift") or config.get("shift") or 1)

    # LoRAs.

    def load_lora_weights(self, path: Path, adapter_name: str) -> None:
        self.pipe.load_lora_weights(
            str(path.parent), adapter_name, weight_name=path.name, **self.lora_options()
        )

    def lora_options(self) -> dict[str, Any]:
        return {"use_safetensors": True}

    # Training.

    @property
    def device(self) -> torch.device:
        """The device that the VAE computes on, even while it is offloaded."""
        from diffusers.utils.torch_utils import get_module_execution_device

        return torch.device(get_module_execution_device(self.pipe.vae))

    def pixels(self, frames: Tensor) -> Tensor:
        """Scales uint8 frames to [-1, 1], on the VAE's device and in its dtype."""
        return (frames.to(self.device) / 127.5 - 1).to(self.pipe.vae.dtype)

    def run_vae(self, frames: Tensor) -> Tensor:
        latents = self.pipe.vae.encode(self.pixels(frames).transpose(1, 2)).latent_dist.mode()
        return torch.as_tensor(latents).transpose(1, 2)

    def normalise(self, encoded: Tensor) -> Tensor:
        return encoded * float(self.pipe.vae.config.scaling_factor)

    @torch.no_grad()
    def encode(self, frames: Tensor) -> Tensor:
        """Encodes frames as clean latents, on the scale that the denoiser works in."""
        return self.normalise(self.run_vae(frames).float())

    def noising(self, latents: Tensor) -> Noising:
        return FlowMatching(self.shift)

    @property
    def holds_first_latent(self) -> bool:
        """Whether the image takes the place of latent frame 0, which is then never denoised."""
        return False

    def with_first_latent(self, latents: Tensor, images: Tensor) -> Tensor:
        first = self.encode(images[:, None]).to(latents).expand(len(latents), -1, -1, -1, -1)
        return torch.cat([first, latents[:, 1:]], 1)

    def text_options(self) -> dict[str, Any]:
        """Returns options for `encode_prompt`, whose default length may not be the pipeline's."""
        length = self.parameters["max_sequence_length"].default
        return {"max_sequence_length": length, "device": self.device}

    @abstractmethod
    def condition(self, captions: list[str], images: Tensor, latents: Tensor) -> Conditions:
        """Runs the encoders on the captions and first frames. Only `latents`' shape is used.

        The entry "channels", if there is one, is joined to the noisy latents. The others are
        arguments of the denoiser.
        """

    def inputs(self, noisy: Tensor, timesteps: Tensor, conditions: Conditions) -> dict[str, Any]:
        """Gives the denoiser's arguments, as the pipeline makes them. It runs no encoder."""
        given = {name: value.to(noisy.device) for name, value in conditions.items()}
        if "channels" in given:
            noisy = torch.cat([noisy, given.pop("channels").to(noisy)], 2)
        states = to_layout(noisy, self.spec).to(self.denoiser.dtype)
        given = {name: v.to(states) if v.is_floating_point() else v for name, v in given.items()}
        return given | {"hidden_states": states, "timestep": timesteps}

    @torch.no_grad()
    def prepare(self, frames: Tensor, captions: list[str]) -> tuple[Tensor, Conditions]:
        """Runs the part of a training step that needs no noise or denoiser, and can be cached."""
        clean = self.encode(frames)
        conditions = self.condition(captions, frames[:, 0], clean)
        if self.holds_first_latent:
            conditions["first_latent"] = self.encode(frames[:, :1])
        return clean, conditions

    def loss(
        self, model: Any, clean: Tensor, conditions: Conditions, noise: Tensor, quantiles: Tensor
    ) -> Tensor:
        """Computes the denoising loss of a batch.

        `model` is the denoiser, or a wrapper around it. `quantiles` choose each item's timestep.
        """
        noising, conditions = self.noising(clean), dict(conditions)
        timesteps = noising.timesteps(quantiles).to(clean.device)
        noisy, target = noising.apply(clean, noise.to(clean), timesteps)
        counts = torch.ones_like(target)
        if self.holds_first_latent:
            noisy[:, :1], counts[:, 0] = conditions.pop("first_latent"), 0
        predicted = model(**self.inputs(noisy, timesteps, conditions), return_dict=False)[0].float()
        errors = F.mse_loss(predicted, to_layout(target, self.spec), reduction="none")
        counts = to_layout(counts, self.spec)
        return (errors * counts).sum() / counts.sum()
