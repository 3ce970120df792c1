"""The commands write and read motion files, and each decodes and estimates a clip only once."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from samples import panning, write_clip

import flowwarp
from flowwarp.cli import main
from flowwarp.diffusion import Request
from flowwarp.flow.estimators.dis import Dis
from flowwarp.media import video
from flowwarp.metrics import evaluate

SHAPE = "--size 32x64 --num-frames 9"
SAMPLE = "--prompt cat --steps 2 -o out.mp4"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(Path("clip.mp4"), panning(17, 32, 64, 2), fps=16)
    Image.new("RGB", (64, 32)).save("first.png")
    run(f"warp clip.mp4 -o m.safetensors --format motion --model wan2.1 {SHAPE}")


def run(line):
    main(line.split())


def test_the_command_stores_the_motion_that_python_estimates():
    motion = flowwarp.estimate_motion("clip.mp4", "wan2.1", size=(32, 64), num_frames=9)
    flowwarp.save_motion("own", motion)
    run("warp m.safetensors -o n.safetensors --seed 1 --preview p.mp4")
    expected = flowwarp.warp_motion(flowwarp.load_motion("own"), seed=1)
    assert torch.equal(flowwarp.load_noise("n.safetensors"), expected)
    assert flowwarp.load_motion("m.safetensors").fps == 16


def test_a_motion_file_is_fitted_to_another_size_and_length():
    run("warp m.safetensors -o n.safetensors --size 64x64 --num-frames 17")
    noise = flowwarp.load_noise("n.safetensors")  # twice the size at half the pace: a cell a step
    assert (noise[2, ..., 2:-1] * noise[1, ..., 1:-2]).mean() > 0.75


def test_evaluate_takes_a_motion_file(capsys):
    run("warp m.safetensors -o n.safetensors --seed 1")
    write_clip(Path("made.mp4"), panning(9, 32, 64, 2), fps=16)
    capsys.readouterr()
    for result in ("n.safetensors", "made.mp4"):
        run(f"evaluate {result} --motion m.safetensors --json")
    noise, clip = map(json.loads, capsys.readouterr().out.splitlines())
    direct = evaluate("n.safetensors", "clip.mp4", fps=16)["motion_score_step"]
    assert noise["motion_score_step"] == pytest.approx(direct, abs=0.02)
    assert direct > 0.5
    assert clip["flow_error"] < 0.2 * clip["flow_size"]
    assert "psnr" not in clip


def test_a_dataset_of_motion_resumes_and_is_never_mixed_with_noise(capsys):
    Path("clips/inner").mkdir(parents=True)
    shutil.copy("clip.mp4", "clips/inner/a.mp4")
    line = f"warp clips -o motion --workers 0 {SHAPE}"
    run(f"{line} --format motion")
    shutil.copy("clip.mp4", "clips/b.mp4")
    run(f"{line} --format motion")
    assert "1 clips warped into motion, 1 there already" in capsys.readouterr().out
    for flags, cause in (("", "it is a motion file"), ("--format motion --fps 4", "another fps")):
        with pytest.raises(SystemExit):
            run(f"{line} {flags}")
        assert Path("motion/failures.txt").read_text().count(cause) == 2
    assert flowwarp.load_motion("motion/inner/a.safetensors").num_frames == 9
    (path := Path("motion/b.safetensors")).write_bytes(path.read_bytes()[:-9] + b"123456789")
    run(f"{line} --format motion")
    assert "damaged" in Path("motion/failures.txt").read_text()


def test_noise_from_part_of_a_clip_is_scored_against_that_parts_motion():
    for flags in ("-o n.safetensors", "-o part.safetensors --format motion"):
        run(f"warp clip.mp4 --start 0.25 --model wan2.1 {SHAPE} {flags}")
    assert evaluate("n.safetensors", "part.safetensors")["motion_score_step"] > 0.3


def test_a_request_refuses_an_unknown_keyword_before_the_weights_load(saved):
    request = Request(model=saved("wan2.1"), motion="m.safetensors", prompt="cat", steps=2)
    with pytest.raises(ValueError, match="steps is an argument of neither"):
        request.but(seed=1).prepare()


def test_generate_follows_a_motion_file_and_needs_an_image_to_start_from(saved, capsys):
    request = Request(
        model=saved("wan2.1"), motion="m.safetensors", seed=5, prompt="cat", num_inference_steps=2
    )
    generation, spec = request.prepare(), flowwarp.LatentSpec(4, 8, 4)
    expected = flowwarp.warp_motion(
        flowwarp.load_motion("m.safetensors"), spec, seed=5, degradation=0.5
    )
    assert torch.equal(generation.guidance.noise, expected)
    assert generation.run().shape == (9, 3, 32, 64)
    line = f"generate --model {saved('wan2.1-i2v')} --motion m.safetensors {SAMPLE}"
    with pytest.raises(SystemExit):
        run(line)
    assert "pass --image" in capsys.readouterr().err
    run(f"{line} --image first.png")
    assert len(flowwarp.read_video("out.mp4")) == 9


@pytest.mark.parametrize(
    ("line", "estimates"),
    [
        ("warp clip.mp4 -o n.safetensors --preview p.mp4", 2),
        ("warp clip.mp4 -o n.safetensors --preview p.mp4 --format motion", 2),
        ("generate --motion clip.mp4 --model wan2.1-i2v", 2),
        ("generate --motion clip.mp4 --keyframe 0=first.png --model wan2.1", 2),
        ("generate --motion clip.mp4 --keyframe 0=first.png --reduction blend --model wan2.1", 8),
    ],
)
def test_a_command_decodes_once_and_estimates_each_step_once(line, estimates, saved, monkeypatch):
    decodes, groups, decode, estimate = [], [], video.decode, Dis.__call__
    monkeypatch.setattr(video, "decode", lambda *a: decodes.append(a) or decode(*a))
    monkeypatch.setattr(Dis, "__call__", lambda *a: groups.extend(a[1]) or estimate(*a))
    line, _, model = line.partition(" --model ")
    run(f"{line} {SHAPE}" + (f" --model {saved(model)} {SAMPLE}" if model else ""))
    assert (len(decodes), len(groups)) == (1, estimates)
