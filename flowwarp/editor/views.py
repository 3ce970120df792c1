"""What the page shows of a scene. All of its motion comes from the commands' own renderer."""

import functools
import threading
from typing import Any

import numpy as np

from flowwarp.media.arrays import Array
from flowwarp.media.images import resize_image
from flowwarp.noise.latents import Plan
from flowwarp.noise.preview import noise_panel, shown_state
from flowwarp.scenes.assets import Assets
from flowwarp.scenes.format import Scene
from flowwarp.scenes.geometry import entire
from flowwarp.scenes.painter import Painter
from flowwarp.scenes.renderer import Renderer
from flowwarp.spec import GRID, LatentSpec, Size

PHOTO_SIDE, BACKDROP_SIDE = 1600, 960  # pixels, at most, on the longer side


def within(size: Size, side: int) -> Size:
    height, width = (max(1, round(length * min(1, side / max(size)))) for length in size)
    return height, width


class NoiseCursor:
    """A scene's noise at any frame. It keeps its place, so frames in order cost one step each."""

    def __init__(self, renderer: Renderer, spec: LatentSpec, seed: int) -> None:
        self.renderer, self.plan = renderer, Plan(spec, renderer.size, renderer.num_frames)
        self.state = self.start = shown_state(self.plan, seed)

    def at(self, frame: int) -> Array:
        """Returns the [3, H, W] noise at a frame.

        At a latent frame, it matches the noise that the model gets, before pooling.
        """
        stride, size = self.plan.stride, self.plan.noise_size
        if frame < self.state.steps * stride:
            self.state = self.start
        state = self.state
        for first in range(state.steps * stride, frame, stride):
            last = min(first + stride, frame)
            forward, backward, _ = self.renderer.motion(first, last, size)
            state = state.moved(forward, backward)
            if last % stride == 0:
                self.state = state
        return state.noise[0].numpy()


class Views:
    def __init__(self, scene: Scene, spec: LatentSpec, size: Size, seed: int) -> None:
        self.spec, self.size, self.seed = spec, size, seed
        self.assets = Assets(scene.image, size)
        self.photo = resize_image(self.assets.image, within(self.assets.size, PHOTO_SIDE))
        self.crop = self.renderer(scene).box
        # Each is kept for the last scene. A scene cannot be hashed, so its JSON is the key.
        self.painter = functools.lru_cache(1)(self.new_painter)
        self.cursor = functools.lru_cache(1)(self.new_cursor)
        self.warping = threading.Lock()

    def renderer(self, scene: Scene) -> Renderer:
        return Renderer(scene, self.size, assets=self.assets)

    def layout(self, scene: Scene) -> dict[str, Any]:
        """Returns each layer's shape, and the layers' and camera's poses at every frame."""
        renderer, frames = self.renderer(scene), np.arange(scene.frames)
        layers = [
            {
                "outline": [ring.tolist() for ring in cutout.outline()],
                "box": [*cutout.corners.min(0).tolist(), *cutout.corners.max(0).tolist()],
                "poses": cutout.track.at(frames).round(4).tolist(),
            }
            for cutout in renderer.cutouts
        ]
        return {
            "layers": layers,
            "camera": {"poses": renderer.rig.track.at(frames).round(4).tolist()},
        }

    def new_painter(self, text: str) -> Painter:
        renderer, size = self.renderer(Scene.model_validate_json(text)), self.assets.size
        return Painter(renderer.stage_over(entire(size), within(size, BACKDROP_SIDE)), self.photo)

    def new_cursor(self, text: str) -> NoiseCursor:
        return NoiseCursor(self.renderer(Scene.model_validate_json(text)), self.spec, self.seed)

    def backdrop(self, scene: Scene, frame: int) -> Array:
        """Draws what lies under the layers, over the whole image and not only the model's crop."""
        return self.painter(scene.model_dump_json()).backdrop(frame)

    def noise(self, scene: Scene, frame: int) -> Array:
        with self.warping:
            noise = self.cursor(scene.model_dump_json()).at(frame)
        return noise_panel(noise, GRID)
