"""The GPU kernels compile for each target, and keep everything in registers. It takes no GPU."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]


def spills(report):
    """Every figure in an assembler's report that counts memory used in place of registers."""
    figures = re.findall(r"(\d+) bytes (?:stack frame|spill)|spill_count: +(\d+)", report)
    return [int(nvidia or amd) for nvidia, amd in figures]


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "gfx942"])
def test_triton_compiles_without_spills(target, tmp_path):
    pytest.importorskip("triton")
    variables = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, TESTS / "support/triton_ahead_of_time.py", target]
    reports = json.loads(subprocess.check_output(command, env=variables))
    assert len(reports) == 12  # six kernels, for two channel counts
    worst = {name: max(spills(report)) for name, report in reports.items()}
    assert not any(worst.values()), worst


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_cuda_compiles_without_spills(target, tmp_path):
    home = os.environ.get("CUDA_HOME")
    nvcc = shutil.which("nvcc", path=home and f"{home}/bin")
    if not nvcc and os.environ.get("FLOWWARP_CUDA") != "1":
        pytest.skip("needs a CUDA toolkit")
    csrc = TESTS.parent / "csrc"
    flags = ["-std=c++17", "-O3", "--fmad=false", "-cubin", f"-arch={target}", "-Xptxas=-v"]
    command = [nvcc, *flags, f"-I{csrc}", csrc / "cuda/kernel.cu", "-o", tmp_path / "kernel.cubin"]
    report = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    assert max(spills(report)) == 0, report
