"""A full disk, Ctrl-C or a kill leaves no half-written output, and the main job stays offline."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from samples import panning, started, write_clip

from flowwarp.cli import main

resource = pytest.importorskip("resource")

EARLIER = {"noise.safetensors": b"earlier noise", "preview.mp4": b"an earlier preview"}


@pytest.fixture(autouse=True)
def _earlier_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip("clip.mp4", panning(9, 64, 96, 2))
    for name, content in EARLIER.items():
        Path(name).write_bytes(content)


def assert_untouched(pattern="*"):
    assert sorted(path.name for path in Path().glob(pattern)) == ["clip.mp4", *EARLIER]
    assert {name: Path(name).read_bytes() for name in EARLIER} == EARLIER


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("-o noise.safetensors", "noise.safetensors"),
        ("-o noise.safetensors --preview preview.mp4", "preview.mp4"),
        ("-o folder --format gwtf", "folder"),
    ],
)
def test_a_full_disk(capsys, flags, name):
    """A cap on the size of a file fails a write as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(SystemExit):
            main(f"warp clip.mp4 --size 64x96 {flags}".split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    [error] = capsys.readouterr().err.splitlines()
    assert error.startswith(f"error: {name}")
    assert "too large" in error
    assert_untouched()


@pytest.mark.parametrize(
    "sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name
)
def test_a_signal(sent):
    flags = "warp clip.mp4 -o noise.safetensors --preview preview.mp4 --num-frames 2001"
    with started(*flags.split(), stderr=subprocess.PIPE) as job:
        while not any(path.stat().st_size for path in Path().glob(".flowwarp-*/*")):
            assert job.poll() is None
            time.sleep(0.02)
        job.send_signal(sent)
        said = job.communicate()[1]
    assert job.returncode
    assert_untouched("*" if sent == signal.SIGINT else "[!.]*")
    assert said.strip() == ("error: interrupted" if sent == signal.SIGINT else "")


def test_the_main_job_starts_no_program_opens_no_socket_and_writes_only_its_output(tmp_path):
    watch = """
import os, sys, torch
def watch(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    strays = writes and ".flowwarp-" not in str(arguments[0])
    if strays or event.startswith(("socket.", "subprocess.")):
        print("saw", event, arguments[0])
sys.addaudithook(watch)
from flowwarp.cli import main
main("warp clip.mp4 --size 64x96 -o new.safetensors".split())
"""
    said = subprocess.check_output([sys.executable, "-B", "-c", watch], text=True)
    assert "Wrote new.safetensors" in said
    assert "saw" not in said
