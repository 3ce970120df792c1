import os
import pty
import subprocess
import sys

import pytest
import torch
from samples import panning, write_clip

import flowwarp
from flowwarp.cli import main

SMALL = ["--size", "32x48", "--num-frames", "9"]


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_clip(tmp_path / "clip.mp4", panning(17, 64, 96, 2))


def test_the_main_job(capsys):
    main(["warp", "clip.mp4", "-o", "noise.safetensors", "--preview", "preview.mp4"])
    noise, settings = (
        flowwarp.load_noise("noise.safetensors"),
        flowwarp.load_noise_settings("noise.safetensors"),
    )
    assert noise.shape == (13, 16, 60, 90)
    assert noise.var() == pytest.approx(1, abs=0.02)
    assert (settings["model"], settings["degradation"]) == ("cogvideox", "0.0")
    assert torch.equal(noise, flowwarp.warp_video("clip.mp4", seed=int(settings["seed"])))
    assert flowwarp.read_video("preview.mp4").shape == (49, 3, 320, 1440)
    said = capsys.readouterr()
    assert "cpu backend" in said.out
    assert "Used only" not in said.out
    assert not said.err


def test_options_reach_the_noise_and_the_file():
    flags = "--model wan2.1 --seed 4 --degradation 0.3 --grid 4"
    flags += " --reduction blend --whole-clip --still-threshold 0"
    main(["warp", "clip.mp4", "-o", "noise.safetensors", *SMALL, *flags.split()])
    options = {
        "seed": 4,
        "degradation": 0.3,
        "grid": 4,
        "reduction": "blend",
        "still_threshold": 0.0,
    }
    expected = flowwarp.warp_video(
        "clip.mp4", "wan2.1", size=(32, 48), num_frames=9, whole_clip=True, **options
    )
    assert torch.equal(flowwarp.load_noise("noise.safetensors"), expected)
    settings = flowwarp.load_noise_settings("noise.safetensors")
    assert {name: settings[name] for name in options} == {k: str(v) for k, v in options.items()}


def test_it_says_when_it_uses_only_the_start(capsys):
    main(["warp", "clip.mp4", "-o", "noise.safetensors", *SMALL])
    assert "Used only the first 1 s" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.mp4 -o n.safetensors", "absent.mp4: no such file"),
        ("clip.mp4", "Missing option '-o'"),
        ("clip.mp4 -o clip.mp4", "this is an input"),
        ("clip.mp4 -o n.safetensors --preview ./clip.mp4", "this is an input"),
        ("clip.mp4 -o other.mp4", "must end in .safetensors"),
        ("clip.mp4 -o n.safetensors --preview n.safetensors", "must end in .mp4"),
        ("clip.mp4 -o nowhere/n.safetensors", "the folder nowhere does not exist"),
        ("clip.mp4 -o n.safetensors --size 480", "expected HEIGHTxWIDTH"),
        ("clip.mp4 -o n.safetensors --size 99992x99992", "134,217,728 pixels"),
        ("clip.mp4 -o n.safetensors --num-frames 50", "49 and 53"),
        ("clip.mp4 -o n.safetensors --num-frames 4000000001", "num_frames must be"),
        ("clip.mp4 -o n.safetensors --degradation nan", "from 0 to 1"),
        ("clip.mp4 -o n.safetensors --seed -1", "seed must be"),
        ("clip.mp4 -o n.safetensors --model sora", "'sora' is not one of"),
        ("clip.mp4 -o n.safetensors --device cuda:99", "cannot use 'cuda:99'"),
    ],
)
def test_an_error_is_one_line_and_changes_nothing(clip, capsys, arguments, message):
    content = clip.read_bytes()
    with pytest.raises(SystemExit) as stop:
        main(["warp", *arguments.split()])
    [line] = capsys.readouterr().err.splitlines()
    assert stop.value.code
    assert line.startswith("error: ")
    assert message in line
    assert list(clip.parent.iterdir()) == [clip]
    assert clip.read_bytes() == content


def test_an_interrupted_job_leaves_no_output(clip, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("flowwarp.noise.preview.side_by_side", interrupt)
    with pytest.raises(SystemExit, match="130"):
        main(["warp", "clip.mp4", "-o", "noise.safetensors", "--preview", "preview.mp4", *SMALL])
    assert list(clip.parent.iterdir()) == [clip]


def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "flowwarp", "warp", "clip.mp4", "-o", "n.safetensors", *SMALL]
    subprocess.run(command, stderr=terminal, check=True)
    shown = os.read(screen, 4096).decode()
    os.close(screen), os.close(terminal)
    assert "50%" in shown
    assert "100%" in shown


def test_doctor_reports_versions_the_build_and_backends(capsys):
    main(["doctor"])
    report = " ".join(capsys.readouterr().out.split())
    assert f"flowwarp {flowwarp.__version__}" in report
    assert "bits in use" in report
    assert "cpu ready" in report
