"""Builds, tests, sanitizes and times flowwarp on this machine's NVIDIA GPU, offline.

python bench/gpu_check.py [OPTIONS FOR THE BENCHMARKS]

It installs nothing into this Python, and writes build/gpu-check/results.json.
"""

import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import report

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "build/gpu-check"
SECONDS, GRACE = 550, 8  # for all stages together, and for one to end once it is interrupted
NEEDS = {  # module: distribution
    **{name: name for name in ("torch", "triton", "numpy", "scipy", "click", "safetensors")},
    "PIL": "pillow",
    **{name: name for name in ("pydantic", "natsort", "lazy_loader")},
    **{name: name for name in ("setuptools", "pybind11", "pytest", "hypothesis")},
    "cv2": "opencv-python-headless",
    "pytest_benchmark": "pytest-benchmark",
}


class Stage(NamedTuple):
    name: str
    command: list[object]
    variables: dict[str, str]


def gpu_architecture() -> str:
    if missing := [name for module, name in NEEDS.items() if not importlib.util.find_spec(module)]:
        sys.exit(f"gpu-check needs more packages: pip install {' '.join(missing)}")
    import torch

    if not (torch.version.cuda and torch.cuda.is_available()):
        sys.exit("gpu-check needs an NVIDIA GPU, and torch sees none")
    return "{}.{}".format(*torch.cuda.get_device_capability())


def stages(architecture: str, folder: Path, options: list[str]) -> list[Stage]:
    site, tests = folder / "site", ROOT / "tests/kernels"
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-requires-python",  # a GPU machine's torch may come with Python 3.12
    ]
    # `-m pytest` would import the checkout's own flowwarp, and not the one just built.
    code = "import sys; sys.path.remove(''); import pytest; sys.exit(pytest.main())"
    pytest = [sys.executable, "-c", code, "-q", "--tb=short"]
    on_gpu = [*pytest, "-m", "gpu", "--require-gpu"]
    files = [tests / f"test_{name}.py" for name in ("kernels", "step_rules", "gpu")]
    built = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")])),
        "TRITON_INTERPRET": "0",
    }
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    sanitizer = shutil.which("compute-sanitizer") or f"{toolkit}/bin/compute-sanitizer"

    def sanitized(tool: str) -> Stage:
        flags = ["--tool", tool, "--error-exitcode=1", "--target-processes=application-only"]
        command = [
            sanitizer,
            *flags,
            "--report-api-errors=no",
            *on_gpu,
            files[-1],
            "-k",
            "every_path",
        ]
        # torch's allocator would hide an overrun inside one of its own large blocks.
        return Stage(
            f"compute-sanitizer {tool}", command, built | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        )

    timed = ["--device=cuda", "--seconds=0.1", f"--benchmark-json={folder / 'timings.json'}"]
    return [
        Stage(
            "build",
            [*pip, "--target", site, ROOT],
            {"FLOWWARP_CUDA": "1", "TORCH_CUDA_ARCH_LIST": architecture},
        ),
        Stage("tests", [*on_gpu, *files], built),
        sanitized("memcheck"),
        sanitized("initcheck"),
        Stage(
            "benchmarks", [*pytest, ROOT / "bench", "--benchmark-quiet", *timed, *options], built
        ),
    ]


def outcome_of(stage: Stage, seconds: float) -> str:
    print(f"\n==== {stage.name}", flush=True)
    start = time.monotonic()
    try:
        process = subprocess.Popen(list(map(str, stage.command)), env=os.environ | stage.variables)
    except OSError as error:
        return f"failed: {error.strerror}"
    try:
        outcome = "failed" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)  # pytest then writes the timings that it has
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE)
        process.kill()
        outcome = "failed, out of time,"
    return f"{outcome} in {time.monotonic() - start:.0f} s"


def run(every: list[Stage], folder: Path) -> bool:
    """Runs the stages and writes the results. Only a failed build stops the rest."""
    deadline, checks = time.monotonic() + SECONDS, {}
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for stage in every:
        checks[stage.name] = outcome_of(stage, deadline - time.monotonic())
        if checks["build"].startswith("failed"):
            break
    results, timings = {"checks": checks}, folder / "timings.json"
    if timings.exists() and timings.stat().st_size:
        results |= json.loads(timings.read_text(encoding="utf-8"))
        print(report.section(results))
    (folder / "results.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
    print("", *(f"{name}: {outcome}" for name, outcome in checks.items()), sep="\n")
    print(f"Wrote {folder / 'results.json'}")
    return all(outcome.startswith("passed") for outcome in checks.values())


if __name__ == "__main__":
    sys.exit(not run(stages(gpu_architecture(), FOLDER, sys.argv[1:]), FOLDER))
