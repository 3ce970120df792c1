"""Times flowwarp on one CPU thread beside torch.randn, and prints a Markdown table.

python bench/speed.py [VIDEO ...]

The steps follow each video's own flow. With no video, it uses the sample clip.
"""

import platform
import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import torch
from torch import Tensor

import flowwarp

ROUNDS = 30
LATENT_FIELD = (16, 480, 720)


def beside_randn(work: Callable[[], object], shape: tuple[int, ...]) -> tuple[float, float]:
    """The best milliseconds of each. They take turns, so that a busy machine slows both."""
    best = [float("inf")] * 2
    for _ in range(ROUNDS):
        for index, timed in enumerate((work, lambda: torch.randn(shape))):
            start = time.perf_counter()
            timed()
            best[index] = min(best[index], 1e3 * (time.perf_counter() - start))
    return best[0], best[1]


def raw_flow(video: Path, size: tuple[int, ...]) -> Tensor:
    """Unfiltered DIS flow: noisy, and so harder work than what warp_video passes on."""
    first, second = flowwarp.read_video(video, size=size, num_frames=49)[:2, 1].numpy()
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(first, second, None)
    return torch.from_numpy(flow).movedim(-1, 0).contiguous()


def fourth_step(video: Path, shape: tuple[int, ...]) -> Callable[[], object]:
    """By then the carried offsets differ between neighbours, so more pixels split and merge."""
    warp_step, flow = torch.ops.flowwarp.warp_step, raw_flow(video, shape[1:])
    noise, density, offset = torch.randn(shape), torch.ones(shape[1:]), None
    for step in range(3):
        noise, density, offset = warp_step(noise, density, flow, 0, step, None, offset)
    return lambda: warp_step(noise, density, flow, 0, 3, None, offset)


def jobs(video: Path) -> dict[str, tuple[Callable[[], object], tuple[int, ...]]]:
    """Each job, and the shape of the plain noise that it is set against."""
    frames = flowwarp.read_video(video, size=LATENT_FIELD[1:], num_frames=49)
    flow = raw_flow(video, LATENT_FIELD[1:])
    warper = flowwarp.NoiseWarper(*LATENT_FIELD)
    return {
        "`warp_step`, 16×480×720": (fourth_step(video, LATENT_FIELD), LATENT_FIELD),
        "`warp_step`, 1×1024×1024": (fourth_step(video, (1, 1024, 1024)), (1, 1024, 1024)),
        "`NoiseWarper.step`, 16×480×720": (lambda: warper.step(flow), LATENT_FIELD),
        "`warp_video`, 49×480×720 frames": (lambda: flowwarp.warp_video(frames), LATENT_FIELD),
        "`warp_video`, from the file": (lambda: flowwarp.warp_video(video), LATENT_FIELD),
        "`warp_flows`, 48×480×720": (
            lambda: flowwarp.warp_flows(flow.expand(48, -1, -1, -1)),
            LATENT_FIELD,
        ),
    }


def main(videos: list[Path]) -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    vectors = torch.backends.cpu.get_cpu_capability()
    print(f"{platform.machine()}, {vectors}, torch {torch.__version__}\n")
    print("| Video | Work | ms | randn, ms | Ratio |\n|---|---|---|---|---|")
    for video in videos:
        for name, (work, shape) in jobs(video).items():
            ours, plain = beside_randn(work, shape)
            print(
                f"| {video.stem} | {name} | {ours:.1f} | {plain:.1f} | {ours / plain:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(argument) for argument in sys.argv[1:]]
        if not paths:
            paths = [Path(folder) / "sample.mp4"]
            runpy.run_path(str(Path(__file__).parents[1] / "examples/sample_clip.py"))["main"](
                paths[0]
            )
        main(paths)
