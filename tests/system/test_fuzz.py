"""Hostile inputs give finite noise or a refusal: no crash, no hang, and no great allocation."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")


@pytest.mark.parametrize("count", [100, pytest.param(2500, marks=pytest.mark.long)])
@pytest.mark.parametrize("kind", ["op", "flow_file", "scene", "video", "picture"])
def test_hostile_inputs(tmp_path, kind, count):
    command = [
        sys.executable,
        Path(__file__).parents[1] / "support/fuzzing.py",
        kind,
        "0",
        str(count),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    last = done.stdout.splitlines()[-1:]
    assert done.returncode == 0, f"input {last}: {done.stderr[-3000:]}"
    assert 0.05 * count < int(last[0].split()[0]) < 0.95 * count  # both outcomes are tried
