"""Builds the compiled parts with CMake. Whatever cannot be built is left out, with the reason.

FLOWWARP_CUDA=1 makes a missing or failing CUDA toolkit an error, and FLOWWARP_CUDA=0 skips CUDA.
"""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

TARGETS = ("_cpu", "_cuda", "_build_facts")
NOTES = "_not_built.json"  # target -> reason; flowwarp.kernels.backends reads it


class BuildError(Exception):
    """One line on why a target was not built."""


def cmake(*arguments: object) -> None:
    # pip's cmake and ninja are among the scripts, which are off the PATH in a venv not activated.
    path = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    try:
        done = subprocess.run(
            ["cmake", *map(str, arguments)],
            env={**os.environ, "PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
    except FileNotFoundError:
        raise BuildError("cmake was not found") from None
    print(done.stdout)
    if done.returncode:
        error = re.search(r"(?s)(?:CMake Error[^\n]*\n|error|fatal)[ :]*(.{0,200})", done.stdout)
        raise BuildError(" ".join((error[1] if error else done.stdout[-200:]).split()))


def configure(folder: Path, nvcc: str | None = None) -> None:
    try:
        import pybind11

        torch = importlib.metadata.distribution("torch")
    except ImportError as error:
        raise BuildError(f"the build needs torch and pybind11 ({error})") from None
    shutil.rmtree(folder, ignore_errors=True)
    cmake(
        *("-S", Path(__file__).parent, "-B", folder, "-G", "Ninja"),
        "-DCMAKE_BUILD_TYPE=Release",
        f"-DTORCH_DIR={torch.locate_file('torch')}",
        f"-DTORCH_VERSION={torch.version}",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        *([f"-DCMAKE_CUDA_COMPILER={nvcc}"] if nvcc else []),
    )


def find_nvcc() -> str:
    if os.environ.get("FLOWWARP_CUDA") == "0":
        raise BuildError("FLOWWARP_CUDA=0 was set")
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    places = [f"{home}/bin"] if home else [*os.get_exec_path(), "/usr/local/cuda/bin"]
    if nvcc := shutil.which("nvcc", path=os.pathsep.join(places)):
        return nvcc
    raise BuildError("no CUDA toolkit (nvcc) was found")


def build_targets(folder: Path) -> dict[str, str]:
    """Builds what it can, and returns the reasons for the rest."""
    reasons = {}

    def leave_out(target: str, reason: str) -> None:
        if target == "_cuda" and os.environ.get("FLOWWARP_CUDA") == "1":
            raise SystemExit(f"FLOWWARP_CUDA=1, but CUDA was not built: {reason}")
        reasons[target] = reason

    try:
        configure(folder, find_nvcc())
    except BuildError as error:
        leave_out("_cuda", str(error))
        try:
            configure(folder)
        except BuildError as without_cuda:
            return dict.fromkeys(TARGETS, f"the C++ build could not start: {without_cuda}")
    for target in (target for target in TARGETS if target not in reasons):
        try:
            cmake("--build", folder, "--target", target)
        except BuildError as error:
            leave_out(target, f"it did not compile: {error}")
    return reasons


class CMakeBuild(build_ext):
    def run(self) -> None:
        in_place = self.inplace or self.editable_mode
        package = (Path(__file__).parent if in_place else Path(self.build_lib)) / "flowwarp/kernels"
        package.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "build"
            reasons = build_targets(folder)
            for target in TARGETS:
                for stale in package.glob(f"{target}.*"):
                    stale.unlink()
            for module in folder.glob("modules/*"):
                shutil.copy(module, package)
        (package / NOTES).write_text(json.dumps(reasons, indent=2), encoding="utf-8")
        for target, reason in reasons.items():
            self.warn(f"{target} was not built: {reason}")

    def get_outputs(self) -> list[str]:
        return []  # which files there will be is not known beforehand

    def get_output_mapping(self) -> dict[str, str]:
        return {}


setup(
    packages=[*find_packages(include=["flowwarp*"]), "flowwarp.triton_kernels"],
    package_dir={"flowwarp": "flowwarp", "flowwarp.triton_kernels": "triton_kernels"},
    ext_modules=[Extension("flowwarp.kernels._build_facts", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
