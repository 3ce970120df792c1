"""A video of a clip beside its flow and its noise."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from flowwarp.media.arrays import Array
from flowwarp.media.files import PathLike
from flowwarp.media.images import resize_image
from flowwarp.motion.base import Motion, Step
from flowwarp.noise.frames import Watcher, frame_by_frame
from flowwarp.noise.latents import Plan
from flowwarp.noise.state import NoiseState
from flowwarp.spec import Size

PANEL_SIDE = 480  # pixels, on the longer side
FULL_SPEED = 0.015  # of the longer side, per frame; fixed, so that slight motion looks slight


def panel_size(size: Size) -> Size:
    """Returns the size of one panel, with even sides as H.264 requires."""
    height, width = (2 * max(1, round(side / max(size) * PANEL_SIDE / 2)) for side in size)
    return height, width


def flow_panel(flow: Array) -> Array:
    """Draws a [2, h, w] flow, given in pixels per frame.

    Hue shows direction and saturation shows speed. Unknown flow is black.
    """
    known = np.isfinite(flow[0]) & np.isfinite(flow[1])
    dx, dy = np.where(known, flow, 0)
    speed, degrees = cv2.cartToPolar(dx, dy, angleInDegrees=True)
    colour = np.sqrt(np.minimum(speed / (FULL_SPEED * max(known.shape)), 1))
    hsv = cv2.merge([degrees, colour, known.astype(np.float32)])
    return cv2.convertScaleAbs(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), alpha=255)


def noise_panel(noise: Array, cell: int) -> Array:
    """Draws up to three channels of [C, H, W] noise as RGB, pooled over a sliding cell.

    At the centre of each latent cell this is the latent's value. Between them it shows motion of
    less than a cell, which blocks would show only as flicker.
    """
    image = cv2.merge([noise[c % len(noise)] for c in range(3)])
    pooled = cv2.blur(image, (cell, cell), borderType=cv2.BORDER_CONSTANT)
    return np.asarray((pooled * (56 * cell) + 128).clip(0, 255), np.uint8)


def side_by_side(panels: dict[str, Array], size: Size) -> Array:
    """Joins the panels side by side, each resized to `size` and labelled with its name."""
    picture = np.hstack([resize_image(panel, size) for panel in panels.values()])
    for index, name in enumerate(panels):
        left, font = index * size[1], cv2.FONT_HERSHEY_SIMPLEX
        (width, _), _ = cv2.getTextSize(name, font, 0.55, 1)
        cv2.rectangle(picture, (left, 0), (left + width + 16, 25), (24, 24, 24), cv2.FILLED)
        cv2.putText(picture, name, (left + 8, 18), font, 0.55, (255, 255, 255), 1, cv2.LINE_AA)
    return picture


SLOWEST_FPS, FASTEST_FPS = 8, 60  # noise that is shown more slowly does not seem to move


def shown_state(plan: Plan, seed: int) -> NoiseState:
    """Starts a noise state that has only the channels that are shown, at most three.

    Each channel has its own random draws, so these match the full state's first channels.
    """
    return NoiseState.start((1, min(3, plan.spec.channels), *plan.noise_size), seed, "cpu")


@contextlib.contextmanager
def previewing(path: PathLike, motion: Motion, plan: Plan, seed: int) -> Iterator[Watcher]:
    """Writes a preview video of item 0. Yields the function to call with each step."""
    from flowwarp.media.video import video_writer

    if Path(path).suffix.lower() != ".mp4":
        raise ValueError(f"{path}: a preview's name must end in .mp4")
    if plan.steps == 0:
        raise ValueError("a preview needs more than one frame")
    state, size = shown_state(plan, seed), panel_size(motion.size)
    fps = motion.fps or plan.spec.fps or SLOWEST_FPS

    with video_writer(
        path, (size[0], 3 * size[1]), min(max(fps, SLOWEST_FPS), FASTEST_FPS)
    ) as write:

        def add_step(step: Step) -> None:
            nonlocal state
            flow = flow_panel(step.flows.forward[0].cpu().numpy() / plan.stride)
            moving = frame_by_frame(state, motion, step)
            for picture, state in moving:
                noise = noise_panel(state.noise[0].numpy(), plan.options.grid)
                write(side_by_side({"clip": picture, "flow": flow, "noise": noise}, size))

        yield add_step
