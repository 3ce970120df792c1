"""The main job runs outside the checkout, however flowwarp was installed.

The long tests use the package index, and about 20 GB of temporary space.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
import torch
from samples import panning, write_clip
from test_builds import ROOT, copy_source

import flowwarp

TOOLS = ["setuptools>=77", "cmake", "ninja", "pybind11"]
PAGE = """
from pathlib import Path
import flowwarp
from flowwarp.editor import document, server, views
from flowwarp.scenes import Scene
scene = Scene(image="photo.png", frames=9)
shown = views.Views(scene, flowwarp.PRESETS["cogvideox"], (64, 96), 0)
client = server.make_app(document.Document(Path("s.json"), scene), shown, [], "s").test_client()
assert {client.get(f"/s/{name}").status_code for name in ("", "static/main.js", "photo")} == {200}
print(flowwarp.__file__)
"""


def run(*command, cwd=None, **variables):
    """With none of the checkout's own environment."""
    own = str(Path(sys.executable).parent)
    path = os.pathsep.join(entry for entry in os.get_exec_path() if entry != own)
    kept = {k: v for k, v in os.environ.items() if k not in ("FLOWWARP_CUDA", "PYTHONPATH")}
    environment = kept | {"PATH": path} | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return copy_source(tmp_path_factory.mktemp("install") / "source")


@pytest.fixture(scope="module")
def sdist(source):
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "-o", source.parent, source)
    return next(source.parent.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def wheel(sdist):
    pip = sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation"
    run(*pip, "-w", sdist.parent, sdist)
    return next(sdist.parent.glob("*.whl"))


def new_python(folder):
    venv.create(folder, with_pip=True)
    return folder / "bin/python"


def site_of(python):
    return next(python.parents[1].glob("lib/*/site-packages"))


@pytest.fixture(scope="module")
def only_torch(tmp_path_factory):
    python = new_python(folder := tmp_path_factory.mktemp("torch"))
    run(python, "-m", "pip", "install", "torch")
    yield site_of(python)
    shutil.rmtree(folder)


@pytest.fixture
def python(tmp_path, only_torch):
    """A new environment that has torch and no more."""
    python = new_python(tmp_path / "venv")
    (site_of(python) / "torch.pth").write_text(str(only_torch))
    yield python
    shutil.rmtree(tmp_path / "venv")


def check_main_job(python, folder, backend, **variables):
    from PIL import Image

    clip = write_clip(folder / "clip.mp4", panning(9, 64, 96, 2))
    Image.new("RGB", (96, 64)).save(folder / "photo.png")
    command = python, "-m", "flowwarp"
    flags = [
        "--size",
        "64x96",
        "--num-frames",
        "9",
        "--seed",
        "1",
        "-o",
        "n.safetensors",
        "--preview",
        "p.mp4",
    ]
    run(*command, "warp", "photo.png", "--camera", "pan=3", *flags, cwd=folder, **variables)
    assert f"{backend} backend" in run(*command, "warp", clip, *flags, cwd=folder, **variables)
    noise, wanted = (
        flowwarp.load_noise(folder / "n.safetensors"),
        flowwarp.warp_video(clip, size=(64, 96), num_frames=9, seed=1),
    )
    assert torch.cosine_similarity(noise.flatten(), wanted.flatten(), 0) > 0.95  # OpenCVs differ
    assert run(python, "-c", PAGE, cwd=folder, **variables).startswith(str(folder))
    return " ".join(run(*command, "doctor", cwd=folder, **variables).split())


def test_the_sdist_with_no_compiler(sdist, tmp_path):
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"
    run(*pip, "--no-cache-dir", "--target", tmp_path / "site", sdist, CXX="no-such-compiler")
    report = check_main_job(
        sys.executable, tmp_path, "reference", PYTHONPATH=str(tmp_path / "site")
    )
    assert "cpu missing: it was not built (the C++ build could not start" in report
    assert "no-such-compiler" in report


@pytest.mark.long
def test_the_wheel(wheel, python, tmp_path):
    run(python, "-m", "pip", "install", wheel)
    check_main_job(python, tmp_path, "cpu")
    assert "flowwarp, version" in run(python.with_name("flowwarp"), "--version")


@pytest.mark.long
def test_the_sdist_in_isolation_with_no_nvcc(sdist, python, tmp_path):
    run(python, "-m", "pip", "install", sdist, CUDA_HOME=str(tmp_path))
    report = check_main_job(python, tmp_path, "cpu")
    assert "cuda missing: it was not built (no CUDA toolkit (nvcc) was found)" in report


@pytest.mark.long
def test_a_git_url_without_isolation(source, python, tmp_path):
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for arguments in (["init"], ["add", "."], ["commit", "-m", "all"]):
        run(*git, *arguments, cwd=source)
    run(python, "-m", "pip", "install", *TOOLS)
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-build-isolation",
        f"git+{source.as_uri()}",
        FLOWWARP_CUDA="0",
    )
    check_main_job(python, tmp_path, "cpu")


@pytest.mark.long
def test_a_folder_in_isolation_with_no_compiler(source, python, tmp_path):
    run(python, "-m", "pip", "install", source, CXX="no-such-compiler")
    check_main_job(python, tmp_path, "reference")


@pytest.mark.long
def test_the_newest_torchs_wheel_under_the_oldest_of_every_dependency(wheel, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    oldest = [re.sub(r">=(.*)", r"==\1.*", line) for line in project["dependencies"]]
    assert "torch==2.15.*" in oldest
    python = new_python(tmp_path / "venv")
    try:
        run(python, "-m", "pip", "install", wheel, *oldest)
        assert "torch 2.15" in check_main_job(python, tmp_path, "cpu")
    finally:
        shutil.rmtree(tmp_path / "venv")
