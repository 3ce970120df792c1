"""Every command and function that needs no model, from a new process, on small and large inputs."""

import shutil
from pathlib import Path
from typing import Any

import cv2
import pytest
from inputs import frames_of, real_flows, scene_with
from timing import Timer, peak_of, run

import flowwarp

pytestmark = pytest.mark.cpu

WARP = "-o out.safetensors"
COMMANDS = {
    "`--help`": "--help",
    "`doctor`": "doctor",
    "`warp`, 720p clip": f"warp 720p.mp4 {WARP}",
    "`warp --preview`": f"warp 720p.mp4 {WARP} --preview out.mp4",
    "`warp --format gwtf`": "warp 720p.mp4 --format gwtf -o out",
    "`warp`, 4K clip": f"warp 4k.mp4 {WARP}",
    "`warp`, 4K clip to 4K noise": f"warp 4k.mp4 {WARP} --size 2160x3840",
    "`warp`, 64×64": f"warp 720p.mp4 {WARP} --size 64x64",
    "`warp`, one frame": f"warp 720p.mp4 {WARP} --num-frames 1",
    "`warp`, 201 frames": f"warp long.mp4 {WARP} --num-frames 201",
    "`warp`, 2,001 frames": f"warp long.mp4 {WARP} --num-frames 2001",
    "`warp --start 4:00`": f"warp long.mp4 {WARP} --start 4:00",
    "`warp`, 49 JPEG files": f"warp frames {WARP}",
    "`warp`, 48 flow files": f"warp flows {WARP}",
    "`warp`, 5 layers": f"warp 5.json {WARP}",
    "`warp`, 250 layers": f"warp 250.json {WARP}",
    "`warp`, depth at 4K": f"warp depth.json {WARP} --size 2160x3840",
    "`warp`, depth, `--preview`": f"warp depth.json {WARP} --preview out.mp4",
    "`evaluate`, noise": "evaluate noise.safetensors --motion 720p.mp4",
    "`evaluate`, 720p clip": "evaluate 720p.mp4 --motion 720p.mp4",
}
NOISE = "flowwarp.load_noise('noise.safetensors')"
FUNCTIONS = {
    "`import flowwarp`": "",
    "`read_video`, 4K": "flowwarp.read_video('4k.mp4')",
    "`read_video`, 2,001 frames": "flowwarp.read_video('long.mp4')",
    "`read_flow`": "flowwarp.read_flow('flows/0.flo')",
    "`warp_flows`, 48 of 480×720": "flowwarp.warp_flows(torch.ones(48, 2, 480, 720))",
    "`NoiseWarper`, one step of 4×64×64": (
        "flowwarp.NoiseWarper(4, 64, 64).step(torch.ones(2, 64, 64))"
    ),
    "`load_noise`, `degrade`, `save_noise`": (
        f"flowwarp.save_noise('saved', flowwarp.degrade({NOISE}, 0.5))"
    ),
    "`as_latents`": f"flowwarp.as_latents({NOISE}, 'cogvideox')",
}
JOBS = {name: ["-m", "flowwarp", *line.split()] for name, line in COMMANDS.items()} | {
    name: ["-c", f"import torch, flowwarp; {call}"] for name, call in FUNCTIONS.items()
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config) -> Path:
    from flowwarp.media.video import write_video  # the GPU runs do without PyAV

    folder, video = tmp_path_factory.mktemp("cold"), (pytestconfig.option.video or [None])[0]
    frames = frames_of(video, (720, 1280), 49)
    write_video(folder / "720p.mp4", frames, 8)
    write_video(folder / "4k.mp4", frames_of(video, (2160, 3840), 49), 8)
    small = frames_of(video, (360, 640), 49)
    write_video(folder / "long.mp4", (small[abs(n % 96 - 48)] for n in range(2001)), 8)
    for name in ("frames", "flows"):
        (folder / name).mkdir()
    for index, frame in enumerate(frames.movedim(1, -1).contiguous().numpy()):
        cv2.imwrite(str(folder / f"frames/{index}.jpg"), frame)
    for index, flow in enumerate(real_flows(video, (480, 720), 49, 48).movedim(1, -1).contiguous()):
        cv2.writeOpticalFlow(str(folder / f"flows/{index}.flo"), flow.numpy())
    for name, parts in {"5": (5, "none"), "250": (250, "none"), "depth": (1, "with depth")}.items():
        scene_with(*parts).save(folder / f"{name}.json")
    flowwarp.save_noise(folder / "noise.safetensors", flowwarp.warp_video(folder / "720p.mp4"))
    return folder


@pytest.mark.parametrize("name", JOBS)
def test_cold(timer: Timer, inputs: Path, monkeypatch: pytest.MonkeyPatch, name: str) -> None:
    def fresh(measure: Any) -> Any:
        shutil.rmtree("out", ignore_errors=True)
        return measure(*JOBS[name])

    monkeypatch.chdir(inputs)
    if name in ("`--help`", "`import flowwarp`"):  # small differences of two unsteady times
        timer.seconds *= 40
    beside = {"`import torch`": lambda: run("-c", "import torch")}
    timer(
        "From a cold start", {"Job": name}, lambda: fresh(run), None, beside, lambda: fresh(peak_of)
    )
