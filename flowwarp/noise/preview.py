"""A video of a clip beside its flow and its noise."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from flowwarp.media.clips import Clip
from flowwarp.media.files import PathLike
from flowwarp.media.frames import Frame, on_host
from flowwarp.media.panels import flow_panel, noise_panel, panel_size, side_by_side
from flowwarp.media.video import video_writer
from flowwarp.motion.fields import Motion
from flowwarp.noise.field import Field
from flowwarp.noise.latents import Plan

LEAST_FPS, MOST_FPS = 8, 60  # noise that is shown more slowly does not seem to move


@contextlib.contextmanager
def previewing(
    path: PathLike, clip: Clip, plan: Plan, seed: int
) -> Iterator[Callable[[Sequence[Frame], Motion], None]]:
    """A function to call with each step's frames and its motion, of which it shows item 0.

    Draws are counted by channel, so a field of three channels repeats the real one's first three.
    """
    field = Field.start((1, min(3, plan.spec.channels), *plan.noise_size), seed, "cpu")
    size = panel_size(clip.size)
    fps = (clip.count - 1) / clip.seconds if clip.seconds else plan.spec.fps or LEAST_FPS

    with video_writer(path, (size[0], 3 * size[1]), min(max(fps, LEAST_FPS), MOST_FPS)) as write:

        def add_step(frames: Sequence[Frame], motion: Motion) -> None:
            nonlocal field
            gaps = len(frames) - 1
            forward, backward = motion.forward[:1].cpu(), motion.backward[:1].cpu()
            flow = flow_panel(forward[0].numpy() / gaps)
            pictures = on_host(frames[1:] if field.steps else frames)
            fields = field.through(forward, backward, gaps)
            for picture, field in zip(pictures, fields, strict=True):
                noise = noise_panel(field.noise[0].numpy(), plan.grid)
                write(side_by_side({"clip": picture, "flow": flow, "noise": noise}, size))

        yield add_step
