"""The benchmark harness and `make gpu-check` work. Nothing here judges a time."""

import json
import os
import subprocess
import sys
from pathlib import Path

import gpu_check
import pytest
import report
import torch

ROOT = Path(__file__).parents[2]
PEER = '''
import flowwarp
def slow(*shape, seed, device):
    """A peer, at some revision."""
    return flowwarp.NoiseWarper(*shape, seed=seed, device=device)
'''
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


def run_pytest(folder, *arguments):
    """With `folder` on the path, and with PyAV and diffusers out of reach."""
    for name in ("av", "diffusers"):
        (folder / f"{name}.py").write_text("raise ImportError")
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    variables = os.environ | {"PYTHONPATH": str(folder)}
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


def test_an_outside_peer_is_measured_stored_and_reported(tmp_path):
    (tmp_path / "outside.py").write_text(PEER)
    stored = tmp_path / "results.json"
    options = "--peer=outside:slow", "--seconds=0", f"--benchmark-json={stored}"
    done = run_pytest(tmp_path, "bench", "-k", "peer and not 16x480 and not 4x768", *options)
    assert done.returncode == 0, done.stdout
    text = report.section(json.loads(stored.read_text()))
    assert "- A peer, at some revision." in text
    assert "| slow | 1×1024×1024 | 1 |" in text
    assert "| Noise | Moran's I |" in text
    assert str(ROOT) not in stored.read_text()


def test_the_docs_show_the_stored_results():
    for path, text in report.pages().items():
        assert path.read_text(encoding="utf-8") == text, "run make bench-docs"


@no_gpu
def test_with_no_gpu_its_check_fails_and_does_not_skip(tmp_path):
    with pytest.raises(SystemExit, match="needs an NVIDIA GPU"):
        gpu_check.gpu_architecture()
    tests = gpu_check.stages("9.0", tmp_path, [])[1]
    done = run_pytest(tmp_path, *map(str, tests.command[4:]), "--tb=no")
    summary = done.stdout.splitlines()[-1]
    assert int(summary.split(" errors")[0].split()[-1]) > 250
    assert "skipped" not in summary


def test_a_failed_stage_is_recorded_and_fails_the_check(tmp_path, monkeypatch):
    commands = {
        "build": [sys.executable, "-c", ""],
        "tests": [sys.executable, "-c", "raise SystemExit(1)"],
        "sanitizer": [tmp_path / "absent"],
        "benchmarks": [sys.executable, "-c", "import time; time.sleep(600)"],
    }
    stages = [gpu_check.Stage(name, command, {}) for name, command in commands.items()]
    assert gpu_check.run(stages[:1], tmp_path)
    monkeypatch.setattr(gpu_check, "SECONDS", 5)
    assert not gpu_check.run(stages, tmp_path)
    checks = json.loads((tmp_path / "results.json").read_text())["checks"]
    assert [outcome[:6] for outcome in checks.values()] == ["passed", "failed", "failed", "failed"]
    assert "out of time" in checks["benchmarks"]
