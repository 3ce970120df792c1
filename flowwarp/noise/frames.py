"""The noise at every video frame, for the outputs that show more than the latent frames."""

from collections.abc import Callable, Iterator

from flowwarp.media.arrays import Array
from flowwarp.motion.base import Motion, Step
from flowwarp.noise.state import NoiseState

type Watcher = Callable[[Step], None]  # is called with each step, on the noise's grid


def frame_by_frame(
    state: NoiseState, motion: Motion, step: Step
) -> Iterator[tuple[Array, NoiseState]]:
    """Yields each new picture of a step, with the first item's noise moved that far."""
    height, width = state.noise.shape[-2:]
    if state.steps == 0:
        yield step.picture(0), state
    for frame in step.frames[1:]:
        pair = (
            step.flows if frame == step.frames[-1] else motion.within(step, frame, (height, width))
        )
        yield (
            step.picture(frame),
            state.moved(*pair.each(lambda flow: flow[:1]).to(state.noise.device)[:2]),
        )
