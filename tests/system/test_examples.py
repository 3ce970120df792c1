"""The examples, and with them flowwarp in a real DataLoader."""

import itertools
import subprocess
import sys
from pathlib import Path

import cached_latents
import dataloader
import dragging
import keyframes
import patterns
import pytest
import restyle_crops
import sample_clip
import torch
from samples import correlation, panning, write_clip
from tiny_pipelines import unconditional
from torch.utils.data import DataLoader

import flowwarp


@pytest.mark.parametrize(
    ("start", "persistent"), [("fork", False), ("fork", True), ("spawn", True)]
)
def test_workers_give_new_noise_for_each_sample_and_epoch_and_repeat_with_the_seed(
    tmp_path, start, persistent
):
    # Large enough to start torch's and OpenCV's threads here, which a fork then leaves behind.
    clip = str(write_clip(tmp_path / "clip.mp4", panning(5, 400, 400, 2)))
    dataset = dataloader.ClipsWithNoise(
        [clip] * 4, flowwarp.LatentSpec(16, 8, 4, size=(384, 384), num_frames=5)
    )
    torch.set_num_threads(2)
    dataset[0]

    def two_epochs():
        torch.manual_seed(1)
        loader = DataLoader(
            dataset,
            num_workers=2,
            multiprocessing_context=start,
            persistent_workers=persistent,
            timeout=120,
        )
        return torch.cat([noise for _ in range(2) for _, noise in loader])

    noises = two_epochs()
    assert len(noises) == 8
    assert all(abs(correlation(a, b)) < 0.03 for a, b in itertools.combinations(noises, 2))
    assert torch.equal(two_epochs(), noises)


def test_the_examples_run_as_their_docstrings_say(tmp_path):
    clip = tmp_path / "sample.mp4"
    subprocess.run([sys.executable, sample_clip.__file__, clip], check=True)
    noise = flowwarp.warp_video(clip, seed=0)
    assert correlation(noise[-1, :, :8, :-12], noise[0, :, :8, 12:]) > 0.8  # the sky pans left
    said = subprocess.check_output([sys.executable, dataloader.__file__, clip], text=True)
    assert "epoch 1: frames [1, 49, 3, 480, 720], noise [1, 13, 16, 60, 90]" in said


@pytest.mark.long
def test_the_tiny_model_trains_is_fine_tuned_and_is_measured(tmp_path):
    """With next to no training. `make tiny` gives the real figures."""
    scripts = Path(sample_clip.__file__).with_name("tiny")
    subprocess.run(
        [sys.executable, scripts / "pretrain.py", tmp_path / "model", "0.002"], check=True
    )
    command = [sys.executable, scripts / "proof.py", tmp_path / "model", tmp_path, "0.004"]
    subprocess.run(command, check=True)
    assert flowwarp.read_video(tmp_path / "side-by-side.mp4").shape == (17, 3, 288, 576)
    assert (tmp_path / "tables.md").read_text("utf-8").count("| with the LoRA |") == 6
    keyframes.main(tmp_path / "model", tmp_path, "0.01")
    assert (tmp_path / "keyframes.md").read_text("utf-8").count("no swapping") == 5
    dragging.main(tmp_path / "model", tmp_path, "0.01")
    assert (tmp_path / "dragging.md").read_text("utf-8").count("% |") == 9
    assert flowwarp.read_video(tmp_path / "keyframes.mp4").shape[0] == 17


def test_restyled_crops_are_measured(tmp_path, monkeypatch):
    """With a model that has learned nothing, whose output is its noise."""
    unconditional().save_pretrained(tmp_path / "model")
    monkeypatch.setattr(restyle_crops, "CROPS_PER_CLIP", 1)
    clip = write_clip(tmp_path / "clip.mp4", panning(16, 256, 384, 2))
    restyle_crops.main(tmp_path, [clip], tmp_path / "model")
    rows = [line.split() for line in (tmp_path / "restyled.md").read_text("utf-8").splitlines()[2:]]
    errors = {row[1]: float(row[3]) for row in rows}
    assert errors["warped"] < 0.3 * min(errors["fixed"], errors["independent"])


def test_likeness_knows_a_moved_picture_from_another():
    (clip, other), *_ = patterns.some_clips(2)
    assert keyframes.likeness(clip, clip, [0]) > 0.98
    assert keyframes.likeness(other, clip, [0]) < 0.8


def test_the_tiny_models_judge_finds_a_slide_and_knows_flicker():
    for clip, _, velocity in zip(*patterns.some_clips(16), strict=True):
        found, coherence = patterns.measure_slide(clip)
        assert (found - velocity).abs().max() < 0.25  # a pixel in its four frames
        assert coherence > 0.99
    unrelated = patterns.some_clips(patterns.FRAMES, frames=1)[0][:, 0]
    assert patterns.measure_slide(unrelated)[1] < 0.5


def test_training_on_cached_latents_learns(tmp_path):
    clips = [
        write_clip(tmp_path / f"{dx}.mp4", panning(17, 64, 96, dx), fps=16) for dx in (1, 2, 3)
    ]
    losses = cached_latents.main(tmp_path / "cache", clips)
    assert sum(losses[-10:]) < 0.7 * sum(losses[:10])
