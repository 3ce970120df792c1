"""What earlier releases stored still opens. `released/` has a folder of files from each."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

import flowwarp
from flowwarp.cli import main
from flowwarp.diffusion import load_lora, load_pipeline


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(
        shutil.copytree(Path(__file__).with_name("released") / "1535964", tmp_path / "copy")
    )


def test_a_noise_file_is_what_its_settings_still_give():
    settings = flowwarp.load_noise_settings("noise.safetensors")
    assert (settings["seed"], settings["degradation"], settings["size"]) == ("3", "0.2", "64x96")
    noise = flowwarp.warp_video("clip.mp4", size=(64, 96), num_frames=9, seed=3, degradation=0.2)
    # OpenCV's flow may differ in its last bits between processors.
    assert (flowwarp.load_noise("noise.safetensors") - noise).abs().median() < 1e-5
    assert flowwarp.metrics.evaluate("noise.safetensors", "clip.mp4")["motion_score_step"] > 0.6


def test_a_scene_and_a_seed_give_the_same_noise():
    noise = flowwarp.warp_scene("scene.json", size=(128, 192), seed=3)
    torch.testing.assert_close(noise, flowwarp.load_noise("scene-noise.safetensors"))


def test_go_with_the_flows_folder_opens_with_its_record():
    assert flowwarp.load_noise("gwtf").shape == (3, 16, 8, 12)
    assert flowwarp.load_noise_settings("gwtf")["source_bytes"] == "14936"


def test_a_warpers_state_loads():
    state, warper = (
        safetensors.torch.load_file("warper.safetensors"),
        flowwarp.NoiseWarper(4, 16, 16),
    )
    warper.load_state_dict(state)
    torch.testing.assert_close(warper.state_dict(), state, rtol=0, atol=0)


def test_a_dataset_resumes(capsys):
    line = "warp clips -o dataset --model wan2.1 --size 32x64 --num-frames 9 --workers 0"
    main(line.split())
    assert "0 clips warped into dataset, 1 there already" in capsys.readouterr().out


def test_a_runs_lora_loads_and_the_run_resumes():
    assert load_lora(load_pipeline("wan2.1"), "run").reduction == "nearest"
    before = Path("run/log.jsonl").read_text().splitlines()
    line = "finetune --model wan2.1 --data clips -o run --size 32x64 --num-frames 9 --rank 2"
    main(f"{line} --seed 3 --steps 3 --workers 0 --sample-every 0".split())
    *kept, last = Path("run/log.jsonl").read_text().splitlines()
    assert (kept, json.loads(last)["step"]) == (before, 3)
