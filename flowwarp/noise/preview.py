"""A video of a clip beside its flow and its noise."""

import contextlib
from collections.abc import Callable, Iterator

from flowwarp.media.clips import Clip
from flowwarp.media.files import PathLike
from flowwarp.media.panels import flow_panel, noise_panel, panel_size, side_by_side
from flowwarp.media.video import video_writer
from flowwarp.noise.drivers import Step, frame_by_frame
from flowwarp.noise.field import Field
from flowwarp.noise.latents import Plan

LEAST_FPS, MOST_FPS = 8, 60  # noise that is shown more slowly does not seem to move


def shown_field(plan: Plan, seed: int) -> Field:
    """Draws are counted by channel, so three channels repeat the real field's first three."""
    return Field.start((1, min(3, plan.spec.channels), *plan.noise_size), seed, "cpu")


@contextlib.contextmanager
def previewing(
    path: PathLike, clip: Clip, plan: Plan, seed: int
) -> Iterator[Callable[[Step], None]]:
    """A function to call with each step, of which it shows item 0."""
    if plan.steps == 0:
        raise ValueError("a preview needs more than one frame")
    field, size = shown_field(plan, seed), panel_size(clip.size)
    fps = clip.fps or plan.spec.fps or LEAST_FPS

    with video_writer(path, (size[0], 3 * size[1]), min(max(fps, LEAST_FPS), MOST_FPS)) as write:

        def add_step(step: Step) -> None:
            nonlocal field
            flow = flow_panel(step.motion.forward[0].cpu().numpy() / plan.stride)
            moving = frame_by_frame(field, step)
            for picture, field in moving:
                noise = noise_panel(field.noise[0].numpy(), plan.grid)
                write(side_by_side({"clip": picture, "flow": flow, "noise": noise}, size))

        yield add_step
