"""What `generate` and its keyframes add to a pipeline, and how long `finetune` waits for its noise.

The models are tiny, which makes each share far larger than a real model's.
"""

import functools
import json
import shutil
from pathlib import Path
from typing import Any

import pytest
import sample_clip
import torch
from samples import zoom
from timing import Timer

import flowwarp
from flowwarp.diffusion import FlexTI2V, finetune, generate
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
    """The same pipeline with a call that only gives back its arguments.

    That shows what flowwarp adds, which a difference of two times would drown in their noise.
    """
    kind = type(pipe)
    nothing = functools.wraps(kind.__call__)(lambda *_, **arguments: arguments)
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


@pytest.mark.parametrize("has_flows", [False, True])
@pytest.mark.parametrize("name", ["modelscope", "animatediff"])
def test_keyframes(timer: Timer, name: str, has_flows: bool) -> None:
    pipe, side, frames = pipeline(name), 256, 16
    family, image = family_of(pipe), torch.rand(3, side, side)
    options = {"height": side, "width": side, "num_frames": frames, "prompt": "a cat"}
    flows = zoom(1.01, side, side).expand(frames - 1, -1, -1, -1) if has_flows else None
    twin = idle(pipe)
    options |= {"flows": flows, "flexti2v": FlexTI2V(window="early")}  # so that step 1 swaps
    given = generate(twin, keyframes={0: image, -1: image}, **options)
    twin.scheduler.set_timesteps(50)
    latents, timestep = given["latents"], twin.scheduler.timesteps[0]
    if name == "modelscope":
        edit = functools.partial(given["callback"], 0, timestep, latents.clone())
    else:
        edit = functools.partial(
            given["callback_on_step_end"], twin, 0, timestep, {"latents": latents}
        )
    guided = torch.randn(2, frames, *latents.shape[1:2], *latents.shape[3:])
    with torch.no_grad():
        inputs = family.inputs(guided, timestep, family.condition(["", "a cat"], image, guided))
        row = {"Model": name, "Flows": "yes" if has_flows else "no"}
        timer("Keyframes", row, edit, None, {"Denoiser": lambda: family.denoiser(**inputs)})
    info = timer.benchmark.extra_info
    info["row"]["Added, %"] = 100 * info["ms"] / info["beside"]["Denoiser"]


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
