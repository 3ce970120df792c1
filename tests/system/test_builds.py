"""Building from a copy of the source, with a toolkit missing or with sanitizers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def copy_source(folder):
    products = ".*", "build", "demo", "*.so", "_not_built.json", "*.egg-info", "__pycache__"
    return shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(*products))


def install(folder, **variables):
    """Installs into `folder`/site, where a Python started in that folder finds it first."""
    copy_source(folder / "source")
    environment = {k: v for k, v in os.environ.items() if k != "FLOWWARP_CUDA"} | variables
    system = [entry for entry in os.get_exec_path() if entry != str(Path(sys.executable).parent)]
    environment["PATH"] = os.pathsep.join(system)  # as if the venv were not activated
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    return subprocess.run(
        [*pip, "--target", folder / "site", folder / "source"],
        env=environment,
        capture_output=True,
        text=True,
    )


def test_asking_for_cuda_with_no_toolkit_is_an_error(tmp_path):
    done = install(tmp_path, CUDA_HOME=str(tmp_path), FLOWWARP_CUDA="1")
    assert done.returncode
    assert "no CUDA toolkit (nvcc) was found" in done.stderr


@pytest.mark.long
def test_the_kernels_are_clean_under_asan_and_ubsan(tmp_path):
    flags = "-g -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
    assert install(tmp_path, CXX="g++", CXXFLAGS=flags, FLOWWARP_CUDA="0").returncode == 0
    site = tmp_path / "site"
    assert b"__asan_report" in (site / "flowwarp/kernels/_cpu.so").read_bytes()
    runtimes = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    variables = {"CXX": "g++", "CXXFLAGS": flags, "LD_PRELOAD": " ".join(runtimes)}
    variables["ASAN_OPTIONS"] = "detect_leaks=0"  # Python frees little at exit
    tests = [ROOT / f"tests/kernels/test_{name}.py" for name in ("kernels", "step_rules")]
    code = "import flowwarp, pytest, sys; assert '/site/' in flowwarp.__file__; "
    code += "sys.exit(pytest.main())"
    command = [sys.executable, "-c", code, "-qxs", "-k", "not [reference and not triton", *tests]
    subprocess.run(command, cwd=site, env=os.environ | variables, check=True)
