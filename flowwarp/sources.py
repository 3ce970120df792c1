"""The one place that decides what a path holds, and opens it as a `Motion`."""

import warnings
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import Field

from flowwarp.flow.estimators import Estimator
from flowwarp.flow.files import ExrVectors
from flowwarp.flow.series import flow_paths
from flowwarp.media.arrays import open_array
from flowwarp.media.datasets import NOISES
from flowwarp.media.excerpt import Excerpt
from flowwarp.media.files import IMAGE_SUFFIXES
from flowwarp.media.images import is_animated
from flowwarp.media.tensor_files import read_header
from flowwarp.motion.base import CPU, Motion
from flowwarp.motion.estimated import open_video
from flowwarp.motion.file import load_motion
from flowwarp.motion.given import FlowFileMotion
from flowwarp.scenes.depth import estimate_depth
from flowwarp.scenes.format import Scene
from flowwarp.scenes.renderer import Renderer
from flowwarp.settings import Settings, take
from flowwarp.spec import LatentSpec, Size

type Kind = Literal["clip", "scene", "flows", "motion", "noise", "nothing"]

PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth")
A_FILE = "a file"  # recorded in place of a path, which would tell of the machine
# The options that only some kinds of source have a use for.
NEEDS = (
    (("camera", "depth", "inverse_depth", "depth_model"), ("scene",), "a scene or an image"),
    (("backward_flows", "exr_vectors"), ("flows",), "flow files"),
    (("start", "duration"), ("clip", "flows"), "a clip or flow files"),
)


def kind_of(path: Path) -> Kind:
    """A still image counts as a scene that has yet to get its camera move."""
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix == ".safetensors":
        return (
            "motion" if read_header(path, "noise or motion").get("content") == "motion" else "noise"
        )
    if suffix in PICKLE_SUFFIXES or (path / NOISES).exists() or path.name == NOISES:
        return "noise"
    if suffix == ".npy" and len(shape := open_array(path).shape) == 4 and 2 not in shape[1::2]:
        return "noise"
    if flow_paths(path):
        return "flows"
    is_image = suffix in IMAGE_SUFFIXES and not is_animated(path)
    return "scene" if is_image or suffix == ".json" else "clip"


class Source(Settings):
    """Where a command takes its motion from, and how that is read."""

    path: Path | None = None
    excerpt: Excerpt = Field(default_factory=Excerpt)
    estimator: Estimator = Field(default_factory=Estimator)
    camera: str | None = None
    """A camera move, such as pan=10,zoom=1.2. It can also set tilt, roll, orbit, dolly, truck,
    pedestal, ease and fov."""
    depth: Path | None = None
    """A depth map of the image, in which far things have large values."""
    inverse_depth: Path | None = None
    """A depth map of the image, in which near things have large values."""
    depth_model: str | None = None
    """The folder or Hub name of a transformers model that estimates the depth."""
    backward_flows: Path | None = None
    """Flow files that lead backward. By default the forward flows are inverted."""
    exr_vectors: ExrVectors | None = None
    """What an EXR file's channels mean, if their names do not tell."""

    @classmethod
    def of(cls, path: Any, /, **flags: Any) -> Self:
        """Sorts a command's flags into the excerpt, the estimator and the rest."""
        excerpt = Excerpt(**take(flags, Excerpt.model_fields))
        estimator = Estimator(**take(flags, Estimator.model_fields))
        return cls(path=path, excerpt=excerpt, estimator=estimator, **flags)

    @property
    def flags(self) -> dict[str, Any]:
        own = {name: value for name, value in self if type(self).model_fields[name].description}
        return dict(self.excerpt) | dict(self.estimator) | own

    @property
    def kind(self) -> Kind:
        return kind_of(self.path) if self.path else "scene" if self.camera else "nothing"

    def shaped(self, size: Size, num_frames: int) -> Self:
        return self.but(excerpt=self.excerpt.shaped(size, num_frames))

    def check_suits(self, kind: Kind) -> None:
        for options, kinds, wording in NEEDS:
            if kind not in kinds and (given := [name for name in options if self.flags[name]]):
                name = self.path or ("--camera" if self.camera else "with no --motion or --camera")
                raise ValueError(f"{name}: --{given[0].replace('_', '-')} is for {wording}")

    def open(self, spec: LatentSpec, device: torch.device = CPU) -> Motion:
        """Opens the motion at the size and length that were asked for, or else at the model's."""
        self.check_suits(kind := self.kind)
        excerpt, path = self.excerpt, self.path
        if kind == "scene" or path is None:
            size, count, _ = excerpt.footage(spec)
            return self.render(self.scene(count), spec, size)
        if kind == "flows":
            return FlowFileMotion(
                path, excerpt.for_model(spec), self.backward_flows, self.exr_vectors
            )
        if kind == "clip":
            return open_video(path, spec, excerpt, self.estimator, device)
        if kind == "noise":
            raise ValueError(f"{path}: it holds noise, and a source of motion is needed here")
        if (motion := load_motion(path)).is_batch:
            raise ValueError(f"{path}: it holds a batch of motions, and a command takes only one")
        return motion.fit(excerpt.size or motion.size).retime(
            excerpt.num_frames or motion.num_frames
        )

    def scene(self, frames: int) -> Scene:
        """Gives the scene, with the flags' camera move and depth map in place of its own."""
        if self.path is not None and self.path.suffix.lower() == ".json":
            return self.applied_to(Scene.load(self.path))
        if self.camera:
            return self.applied_to(Scene(image=self.path, frames=frames))
        raise ValueError(
            f"{self.path}: a still image has no motion; give it some with --camera, or with "
            "`flowwarp edit`"
        )

    def applied_to(self, scene: Scene) -> Scene:
        camera = scene.camera.with_move(self.camera, scene.frames) if self.camera else scene.camera
        if sum(map(bool, (self.depth, self.inverse_depth, self.depth_model))) > 1:
            raise ValueError("give only one of --depth, --inverse-depth and --depth-model")
        if self.depth or self.inverse_depth:
            maps = {"depth": self.depth, "inverse_depth": self.inverse_depth}
            camera = camera.model_copy(update=maps)
        return scene.model_copy(update={"camera": camera})

    def render(self, scene: Scene, spec: LatentSpec, size: Size) -> Motion:
        try:
            spec.latent_frames(self.excerpt.num_frames or scene.frames)
        except ValueError as error:
            raise ValueError(f"{error}. --num-frames plays a scene over another number") from None
        if scene.is_still and scene.frames > 1:
            warnings.warn("nothing in the scene moves; a move takes two keys", stacklevel=1)
        estimated = None
        if self.depth_model:
            if scene.image is None:
                raise ValueError("--depth-model needs an image")
            estimated = estimate_depth(scene.image, self.depth_model)
        return Renderer(scene, size, self.excerpt.num_frames, inverse_depth=estimated)
