"""`finetune` and its command, on tiny real pipelines."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import safetensors.torch
import torch
from samples import panning, write_clip
from tiny_pipelines import BUILDERS, FRAMES, SIZE, tiny

import flowwarp
from flowwarp.cli import main
from flowwarp.diffusion import finetune, generate, load_lora, loading
from flowwarp.diffusion.families import family_of
from flowwarp.diffusion.training import loop
from flowwarp.diffusion.training.learner import Learner

QUICK = {
    "size": SIZE,
    "num_frames": FRAMES,
    "fps": 8,
    "rank": 2,
    "steps": 2,
    "learning_rate": 0.05,
    "warmup_steps": 0,
    "workers": 0,
    "sample_every": 0,
}
LORA = "pytorch_lora_weights.safetensors"
pytestmark = pytest.mark.filterwarnings("ignore:this model has no gradient checkpointing")


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "clips"
    folder.mkdir()
    for number, caption in enumerate(["a red cat", "a blue cat", "cat"]):
        write_clip(folder / f"{number}.mp4", panning(14, 40, 80, number + 1))
        (folder / f"{number}.txt").write_text(caption)
    return folder


@pytest.fixture
def learners(monkeypatch):
    made = []
    monkeypatch.setattr(loop, "Learner", lambda *a: made.append(Learner(*a)) or made[-1])
    return made


def flags(**settings):
    words = [(f"--{k.replace('_', '-')}", str(v)) for k, v in (QUICK | settings).items()]
    return [word.replace("(32, 64)", "32x64") for pair in words for word in pair]


def log_of(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def assert_same_weights(first, second, **tolerance):
    weights = (safetensors.torch.load_file(folder / LORA) for folder in (first, second))
    torch.testing.assert_close(*weights, **{"atol": 0, "rtol": 0} | tolerance)


def video(pipe):
    family, clip = family_of(pipe), panning(FRAMES, *SIZE, 1)
    return generate(
        pipe,
        noise=flowwarp.warp_video(clip, family.spec, seed=0),
        image=clip[0] if family.takes_image else None,
        prompt="cat",
        num_inference_steps=3,
        output_type="latent",
    )[0]


@pytest.mark.parametrize("name", BUILDERS)
def test_each_family_trains_and_the_stock_loader_gives_the_trained_model(
    name, saved, data, tmp_path, learners
):
    options = {"alpha": 8, "batch_size": 2, "image_to_video": name.endswith("i2v")}
    options |= {"sample_every": 2, "sample_steps": 1}
    path = finetune(saved(name), data, tmp_path / "run", **QUICK | options)
    assert flowwarp.read_video(path.parent / "samples/step-000002.mp4").shape[1:] == (3, 32, 128)
    trained, pipe = video(learners[0].family.pipe), tiny(name)
    assert not torch.allclose(video(pipe), trained, atol=1e-3)
    if name == "modelscope":  # whose stock loader reads no LoRA at all
        load_lora(pipe, path)
    else:
        pipe.load_lora_weights(path.parent)
    torch.testing.assert_close(video(pipe), trained, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "name", ["cogvideox-1.5-i2v", "wan2.1-i2v", "hunyuan", "ltx", "animatediff", "modelscope"]
)
def test_mixed_precision_keeps_the_lora_in_float32_and_makes_samples(
    name, saved, data, tmp_path, learners
):
    options = {"mixed_precision": "bf16", "sample_every": 5, "sample_steps": 1, "steps": 1}
    options["vae_tiling"] = name == "wan2.1-i2v"
    path = finetune(saved(name), data, tmp_path / "run", **QUICK | options)
    assert learners[0].family.denoiser.dtype == torch.bfloat16
    assert {w.dtype for w in safetensors.torch.load_file(path).values()} == {torch.float32}
    assert flowwarp.read_video(path.parent / "samples/step-000001.mp4").shape == (9, 3, 32, 128)


def test_the_low_noise_transformer_gets_its_own_lora(saved, data, tmp_path, learners):
    options = {"denoiser": "transformer_2", "sample_every": 2, "sample_steps": 2}
    finetune(saved("wan2.2-a14b"), data, tmp_path / "run", **QUICK | options)
    pipe = tiny("wan2.2-a14b")
    load_lora(pipe, tmp_path / "run")
    assert list(pipe.get_list_adapters()) == ["transformer_2"]
    torch.testing.assert_close(video(pipe), video(learners[0].family.pipe), atol=1e-4, rtol=1e-4)


def test_the_command_logs_and_lists_bad_clips(saved, data, tmp_path, capsys):
    (data / "0.mp4").write_bytes((data / "0.mp4").read_bytes()[:900])
    write_clip(data / "1.mp4", panning(5, 40, 80, 1))
    run, model = tmp_path / "new" / "run", str(saved("wan2.1"))
    settings = flags(steps=6, log_every=3, reduction="blend_norm", workers=1, warmup_steps=2)
    main(["finetune", "--model", model, "--data", str(data), "-o", str(run), *settings])
    said = capsys.readouterr()
    assert [line[:8] for line in said.out.splitlines()[1:3]] == ["step 3/6", "step 6/6"]
    assert [record["learning_rate"] for record in log_of(run)] == [0.025] + [0.05] * 5
    damaged, short = sorted((run / "skipped.txt").read_text().splitlines())
    assert "0.mp4: not a readable video" in damaged
    assert "1.mp4: it lasts 0.5 s, and 9 frames at 8 fps take 1 s" in short
    assert said.err.count("warning: skipped") == 2
    assert load_lora(tiny("wan2.1"), run).reduction == "blend_norm"


@pytest.mark.parametrize(
    ("change", "tolerance"),
    [
        ({"workers": 2}, 0),
        ({"gradient_checkpointing": False}, 0),
        ({"batch_size": 1, "accumulate": 2}, 1e-3),
    ],
)
def test_what_should_not_change_a_run_does_not(saved, data, tmp_path, change, tolerance):
    settings = QUICK | {"batch_size": 2, "learning_rate": 0.01}
    finetune(saved("wan2.1"), data, tmp_path / "a", **settings)
    finetune(saved("wan2.1"), data, tmp_path / "b", **settings | change)
    assert_same_weights(tmp_path / "a", tmp_path / "b", atol=tolerance)


def test_a_run_that_stops_anywhere_resumes_to_the_same_weights(saved, data, tmp_path):
    model, settings = saved("cogvideox-5b"), QUICK | {"steps": 6, "checkpoint_every": 2}
    finetune(model, data, whole := tmp_path / "whole", **settings)

    def stop_at_five(line):
        if line.startswith("step 5"):
            raise KeyboardInterrupt

    finetune(model, data, broken := tmp_path / "broken", **settings | {"steps": 1})
    with pytest.raises(KeyboardInterrupt):
        finetune(model, data, broken, report=stop_at_five, log_every=1, **settings)
    (leftover := broken / "state/.flowwarp-00.partial").mkdir()
    (leftover / "new").write_text("half a checkpoint")
    finetune(model, data, broken, **settings)
    assert_same_weights(whole, broken)
    assert [r["loss"] for r in log_of(broken)] == [r["loss"] for r in log_of(whole)]
    assert not leftover.exists()

    (broken / LORA).unlink()  # as if killed just after the last checkpoint
    finetune(model, data, broken, **settings)
    assert_same_weights(whole, broken)


def test_a_loss_that_is_not_finite_stops_the_run_before_it_spoils_the_checkpoint(
    saved, data, tmp_path
):
    model, run = saved("wan2.1"), tmp_path / "run"
    before = finetune(model, data, run, **QUICK).read_bytes()
    with pytest.raises(RuntimeError, match="not finite"):
        finetune(model, data, run, **QUICK | {"steps": 9, "learning_rate": 1e30})
    assert (run / LORA).read_bytes() == before


def test_a_runs_sample_videos_are_not_taken_for_data(saved, data):
    for run in ("first", "second"):
        finetune(
            saved("wan2.1"), data, data / run, **QUICK | {"sample_every": 9, "sample_steps": 1}
        )
    assert sorted(path.name for path in data.glob("second/samples/*")) == [
        "step-000001.mp4",
        "step-000002.mp4",
    ]


def test_resuming_with_other_clips_warns(saved, data, tmp_path):
    finetune(saved("wan2.1"), data, tmp_path / "run", **QUICK)
    (data / "0.mp4").unlink()
    with pytest.warns(UserWarning, match="changed since the checkpoint"):
        finetune(saved("wan2.1"), data, tmp_path / "run", **QUICK | {"steps": 3})


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("-o done --rank 4", "its run has rank 2, not 4"),
        ("-o done --seed 1", "its run has seed 0, not 1"),
        ("-o other", "exists, with no checkpoint"),
        ("-o project", "is not a run's"),
        ("-o clips", "a folder of its own"),
        ("-o clips/0.mp4", "is not a folder"),
        ("--data absent", "absent: no such file"),
        ("--num-frames 21", "none of 3 clips could be used; for one, .* it lasts"),
        ("--num-frames 10", "9 and 13"),
        ("--image-to-video", "takes no image"),
        ("--rank 0", "rank must be greater than or equal to 1"),
        ("--learning-rate nan", "learning_rate must be a finite number"),
        ("--caption-dropout 2", "less than or equal to 1"),
        ("--denoiser unet", "has no unet"),
    ],
)
def test_an_error_comes_before_the_weights_load_and_changes_nothing(
    saved, data, tmp_path, monkeypatch, capsys, extra, message
):
    monkeypatch.chdir(tmp_path)
    if "done" in extra:
        finetune(saved("wan2.1"), data, "done", **QUICK)
    for theirs in (tmp_path / "other" / LORA, tmp_path / "project/log.jsonl"):
        theirs.parent.mkdir()
        theirs.write_text("someone's")
    model, files = str(saved("wan2.1")), sorted(tmp_path.rglob("*"))
    capsys.readouterr()
    monkeypatch.setattr(
        loading.Pretrained, "load", lambda *_: pytest.fail("the weights were loaded")
    )
    with pytest.raises(SystemExit):
        main(
            ["finetune", "--model", model, "--data", "clips", "-o", "new", *flags(), *extra.split()]
        )
    [error] = capsys.readouterr().err.splitlines()
    assert re.search(message, error)
    assert sorted(tmp_path.rglob("*")) == files


def two_processes(model, data, output, entry=("-m", "flowwarp"), **settings):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    paths = ["--model", model, "--data", data, "-o", output]
    command = [*launcher, "--local-addr=127.0.0.1", *entry, "finetune", *paths, *flags(**settings)]
    return subprocess.Popen(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})


def test_two_processes_train_are_killed_and_resume_to_the_same_weights(saved, data, tmp_path):
    model, whole, killed = saved("wan2.1"), tmp_path / "whole", tmp_path / "killed"
    settings = {"checkpoint_every": 3, "accumulate": 2, "workers": 1, "learning_rate": 0.01}

    launcher = two_processes(model, data, killed, steps=10_000, **settings)
    while not (killed / "log.jsonl").exists() or (killed / "log.jsonl").read_text().count("\n") < 4:
        assert launcher.poll() is None
        time.sleep(0.02)
    for process in psutil.Process(launcher.pid).children(recursive=True):
        process.kill()
    assert launcher.wait() != 0

    settings["steps"] = len(log_of(killed)) + 3
    for folder in (killed, whole):
        assert two_processes(model, data, folder, **settings).wait() == 0
    assert_same_weights(whole, killed)
    assert [r["loss"] for r in log_of(killed)] == [r["loss"] for r in log_of(whole)]

    # They share the samples out, and average their gradients.
    finetune(model, data, tmp_path / "one", **QUICK | settings | {"batch_size": 2})
    assert_same_weights(whole, tmp_path / "one", atol=2e-3)


@pytest.mark.long
@pytest.mark.parametrize(("precision", "tolerance"), [("no", 1e-4), ("bf16", 0.03)])
def test_fsdp_resumes_to_the_weights_that_ddp_gives(saved, data, tmp_path, precision, tolerance):
    model, sharded = saved("wan2.1"), [Path(__file__).parents[1] / "support/sharded_on_cpu.py"]
    settings = {"accumulate": 2, "learning_rate": 0.01, "mixed_precision": precision}
    settings |= {"sample_every": 1, "sample_steps": 1}
    for steps in (2, 4):
        run = two_processes(model, data, tmp_path / "fsdp", sharded, steps=steps, **settings)
        assert run.wait() == 0
    assert two_processes(model, data, tmp_path / "ddp", steps=4, **settings).wait() == 0
    if precision == "no":  # in bf16 they round in different places
        assert_same_weights(tmp_path / "fsdp", tmp_path / "ddp", atol=tolerance)
    losses = ([record["loss"] for record in log_of(tmp_path / run)] for run in ("fsdp", "ddp"))
    assert next(losses) == pytest.approx(next(losses), rel=tolerance)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems spawn their workers")
def test_a_script_with_no_main_guard_runs_once(saved, tmp_path):
    (data := tmp_path / "data").mkdir()
    write_clip(data / "a.mp4", panning(9, 32, 64, 1), fps=16)
    (data / "a.txt").write_text("a cat")
    arguments = f"{str(saved('wan2.1'))!r}, 'data', 'run', size=(32, 64), num_frames=9, steps=1"
    (tmp_path / "train.py").write_text(
        f"print('began')\nimport flowwarp\nflowwarp.diffusion.finetune({arguments}, sample_every=0)"
    )
    assert (
        subprocess.check_output([sys.executable, "train.py"], cwd=tmp_path, text=True) == "began\n"
    )
