"""Whatever a command is given to take motion from: a clip, a scene, a camera move, or flows."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias

import torch

from flowwarp.flow.estimators import STILL_THRESHOLD, make_estimator
from flowwarp.flow.files import ExrVectors
from flowwarp.flow.series import flow_paths
from flowwarp.media.clips import open_path
from flowwarp.media.files import IMAGE_SUFFIXES
from flowwarp.media.images import is_animated
from flowwarp.motion.given import FlowSequence
from flowwarp.noise.drivers import Driver, Estimated, Known
from flowwarp.noise.warp import Timing
from flowwarp.scenes import Renderer, Scene, estimate_depth
from flowwarp.spec import LatentSpec

Kind: TypeAlias = Literal["clip", "scene", "flows"]

# The options that only some kinds have a use for.
NEEDS = (
    (("camera", "depth", "inverse_depth", "depth_model"), ("scene",), "a scene or an image"),
    (("backward_flows", "exr_vectors"), ("flows",), "flow files"),
    (("start", "duration"), ("clip", "flows"), "a clip or flow files"),
)


def kind_of(path: Path | None) -> Kind:
    """An image, or nothing at all, is a scene that has yet to get its camera move."""
    if path is None or path.suffix.lower() == ".json":
        return "scene"
    if flow_paths(path):
        return "flows"
    is_image = path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()
    return "scene" if is_image and not is_animated(path) else "clip"


@dataclass(frozen=True, kw_only=True)
class Reading(Timing):
    """How to read a source. These are the commands' flags."""

    size: tuple[int, int] | None = None
    flow: str = "dis"
    raft_weights: Path | None = None
    still_threshold: float = STILL_THRESHOLD
    camera: str | None = None
    depth: Path | None = None
    inverse_depth: Path | None = None
    depth_model: str | None = None
    backward_flows: Path | None = None
    exr_vectors: ExrVectors | None = None

    def shaped(self, size: tuple[int, int], num_frames: int) -> "Reading":
        """For a result that was made with these flags, and came out at that size and length."""
        return replace(self, size=size, num_frames=num_frames, duration=self.span)

    def check_suits(self, name: object, kind: str) -> None:
        for options, kinds, wording in NEEDS:
            if kind not in kinds and (given := [o for o in options if getattr(self, o)]):
                raise ValueError(f"{name}: --{given[0].replace('_', '-')} is for {wording}")

    def open(self, path: Path | None, spec: LatentSpec, device: torch.device) -> Driver:
        kind = kind_of(path)
        self.check_suits(path or "--camera", kind)
        size, count, _ = spec.footage(self.size, self.length(spec))
        if kind == "scene" or path is None:
            return self.open_scene(self.scene(path, count), spec, size)
        if kind == "flows":
            ways = self.backward_flows, self.exr_vectors
            flows = FlowSequence(path, size, count, self.excerpt(spec), *ways)
            return Known(flows, flows.trimmed, flows.slowed)
        clip = open_path(path, size, count, self.excerpt(spec))
        estimate = make_estimator(self.flow, self.raft_weights, self.still_threshold, device)
        return Estimated([clip], estimate)

    def scene(self, path: Path | None, frames: int) -> Scene:
        if path is not None and path.suffix.lower() == ".json":
            scene = Scene.load(path)
        elif self.camera:
            scene = Scene(image=path, frames=frames)
        else:
            raise ValueError(
                f"{path}: a still image has no motion; give it some with "
                "--camera, or with `flowwarp edit`"
            )
        return self.applied_to(scene)

    def applied_to(self, scene: Scene) -> Scene:
        """With the flags' camera move and depth map in place of its own."""
        camera = scene.camera.with_move(self.camera, scene.frames) if self.camera else scene.camera
        if sum(map(bool, (self.depth, self.inverse_depth, self.depth_model))) > 1:
            raise ValueError("give only one of --depth, --inverse-depth and --depth-model")
        if self.depth or self.inverse_depth:
            maps = {"depth": self.depth, "inverse_depth": self.inverse_depth}
            camera = camera.model_copy(update=maps)
        return scene.model_copy(update={"camera": camera})

    def open_scene(self, scene: Scene, spec: LatentSpec, size: tuple[int, int]) -> Driver:
        try:
            spec.latent_frames(self.num_frames or scene.frames)
        except ValueError as error:
            raise ValueError(f"{error}. --num-frames plays a scene over another number") from None
        if scene.is_still and scene.frames > 1:
            warnings.warn("nothing in the scene moves; a move takes two keys", stacklevel=1)
        estimated = None
        if self.depth_model:
            if scene.image is None:
                raise ValueError("--depth-model needs an image")
            estimated = estimate_depth(scene.image, self.depth_model)
        return Known(Renderer(scene, size, self.num_frames, inverse_depth=estimated))
