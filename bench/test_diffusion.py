"""What `generate` adds to a pipeline, and how long `finetune` waits for its noise.

The models are tiny, which makes both shares far larger than a real model's.
"""

import functools
import json
import shutil
from pathlib import Path
from typing import Any

import pytest
import sample_clip
import torch
from timing import Timer

import flowwarp
from flowwarp.diffusion import finetune, generate
from flowwarp.diffusion.families import family_of
from flowwarp.media.clips import read_window

pytestmark = pytest.mark.cpu

SAMPLING_STEPS = 20


def pipeline(name: str) -> Any:
    # Imported here, since the GPU benchmarks do without diffusers.
    import pretrain
    import tiny_pipelines

    pipe = pretrain.new_pipeline() if name == "example" else tiny_pipelines.tiny(name)
    pipe.set_progress_bar_config(disable=True)
    return pipe


def idle(pipe: Any) -> Any:
    """The same pipeline with a call that does nothing. A difference of times would drown."""
    kind = type(pipe)
    nothing = functools.wraps(kind.__call__)(lambda *_, **__: None)
    twin = object.__new__(type(kind.__name__, (kind,), {"__call__": nothing}))
    vars(twin).update(vars(pipe))
    return twin


@pytest.mark.parametrize(
    ("name", "side"),
    [("example", 64), ("wan2.1-i2v", 256), ("cogvideox-5b", 256), ("animatediff", 128)],
)
def test_generate(timer: Timer, name: str, side: int) -> None:
    from PIL import Image

    pipe = pipeline(name)
    family, shape = family_of(pipe), {"height": side, "width": side, "num_frames": 17}
    noise = flowwarp.warp_flows(torch.ones(16, 2, side, side), family.spec)
    arguments = {"prompt": "a cat", "num_inference_steps": SAMPLING_STEPS, "output_type": "pt"}
    if family.takes_image:
        arguments["image"] = Image.new("RGB", (1920, 1080))
    timer(
        "generate",
        {"Model": name, "Video": f"17×{side}×{side}"},
        functools.partial(generate, idle(pipe), noise=noise, **arguments),
        None,
        {"Pipeline": functools.partial(pipe, **shape, **arguments)},
    )
    info = timer.benchmark.extra_info
    info["row"]["Added, %"] = 100 * info["ms"] / info["beside"]["Pipeline"]


@pytest.mark.parametrize(
    ("name", "size", "frames", "steps"),
    [("example", (64, 64), 17, 60), ("example", (256, 256), 17, 12), ("wan2.1", (480, 720), 49, 4)],
)
def test_finetune(
    timer: Timer,
    video: Path | None,
    tmp_path: Path,
    name: str,
    size: tuple[int, int],
    frames: int,
    steps: int,
) -> None:
    model, clip = tmp_path / "model", tmp_path / "data" / "clip.mp4"
    pipe = pipeline(name)
    if name != "example":
        pipe.transformer.register_to_config(rope_max_seq_len=64)
    pipe.save_pretrained(model)
    clip.parent.mkdir()
    shutil.copy(video, clip) if video else sample_clip.main(str(clip))
    clip.with_suffix(".txt").write_text("a cat", encoding="utf-8")

    row: dict[str, object] = {"Model": name, "Window": "{}×{}×{}".format(frames, *size)}
    for workers, label in enumerate(("no worker", "one worker")):
        run, shape = tmp_path / label, {"size": size, "num_frames": frames}
        finetune(model, clip.parent, run, steps=steps, workers=workers, sample_every=0, **shape)
        log = list(map(json.loads, (run / "log.jsonl").read_text("utf-8").splitlines()))[1:]
        waited, seconds = (sum(step[key] for step in log) for key in ("waited", "seconds"))
        row[f"Waiting with {label}, %"] = 100 * waited / seconds
    row["Step, ms"] = 1e3 * seconds / len(log)

    read = functools.partial(read_window, clip, size, frames, 16, 0.5)
    warp = functools.partial(flowwarp.warp_video, read(), family_of(pipe).spec, degradation=0.5)
    timer("finetune", row, warp, None, {"Decoding": read})
