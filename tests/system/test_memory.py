"""Peak memory, each time in a new process."""

import contextlib
import gc
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from samples import panning, write_clip

import flowwarp
from flowwarp.cli import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SCRIPT = """
import pathlib, re, torch, flowwarp
def megabytes(name):
    status = pathlib.Path("/proc/self/status").read_text()
    return int(re.search(name + r":\\s+(\\d+)", status)[1]) / 1024
torch.set_num_threads(1)
{prepare}
pathlib.Path("/proc/self/clear_refs").write_text("5")
before = megabytes("VmRSS")
{work}
print(megabytes("VmHWM") - before)
"""


def megabytes_added(prepare, work):
    script = SCRIPT.format(prepare=prepare, work=work)
    return float(subprocess.check_output([sys.executable, "-c", script]).split()[-1])


def test_a_clip_adds_under_400_megabytes_even_with_wild_flow():
    assert (
        megabytes_added("frames = torch.rand(49, 3, 480, 720)", "flowwarp.warp_video(frames)") < 400
    )


def test_a_warper_streams_in_constant_memory():
    prepare = "warper, flow = flowwarp.NoiseWarper(4, 256, 256), torch.randn(2, 256, 256)"
    assert megabytes_added(prepare, "for _ in range(500): warper.step(flow)") < 40


@pytest.mark.parametrize("frames", [41, pytest.param(201, marks=pytest.mark.long)])
@pytest.mark.parametrize("source", ["clip.mp4", "scene.json", "flows.npy"])
def test_ten_times_the_length_adds_only_its_output(tmp_path, monkeypatch, source, frames):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "1000000")  # or glibc keeps a few freed frames
    longest = 10 * frames - 9
    write_clip("clip.mp4", panning(longest, 64, 96, 1))
    np.save("flows.npy", np.ones((longest - 1, 2, 16, 24), np.float32))
    shutil.copytree(Path(__file__).parents[2] / "examples/scenes", ".", dirs_exist_ok=True)
    shutil.copy("together.json", "scene.json")
    job = f"main('warp {source} -o n.safetensors --size 480x720 --num-frames {{}}'.split())".format
    prepare = f"from flowwarp.cli import main; {job(9)}"
    short, long = (megabytes_added(prepare, job(count)) for count in (frames, longest))
    output = (longest - frames) / 4 * 16 * 60 * 90 * 4 / 2**20
    assert long - short < output + 60  # keeping the frames would add 370 or more


@pytest.mark.parametrize("source", ["scenes/together.json", "flows.npy", "clip.mp4"])
def test_a_job_leaves_no_cycle_to_hold_its_frames(tmp_path, monkeypatch, source):
    """The collector counts objects and not their bytes, so in a loop it would come too late."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(__file__).parents[2] / "examples/scenes", "scenes")
    np.save("flows.npy", np.ones((3, 2, 16, 24), np.float32))
    write_clip("clip.mp4", panning(9, 64, 96, 1))
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        main(f"warp {source} -o n.safetensors --size 64x96 --num-frames 9 --preview p.mp4".split())
        gc.collect()
        held = gc.get_referents(*gc.garbage)
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not [x.shape for x in held if isinstance(x, np.ndarray | torch.Tensor)]


class Clips(torch.utils.data.Dataset):
    """Each gives its worker's megabytes and open files. One in ten is damaged."""

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        with contextlib.suppress(ValueError):
            name = "damaged.mp4" if index % 10 == 5 else "clip.mp4"
            flowwarp.warp_video(name, size=(96, 128), num_frames=9, start=index % 3)
            flowwarp.read_video(name, num_frames=1)
        worker = psutil.Process()
        return worker.memory_info().rss / 2**20, worker.num_fds()


@pytest.mark.parametrize("count", [100, pytest.param(2000, marks=pytest.mark.long)])
def test_a_workers_memory_and_open_files_stay_flat(tmp_path, monkeypatch, count):
    monkeypatch.chdir(tmp_path)
    whole = write_clip(Path("clip.mp4"), panning(40, 96, 128, 1), codec="libx264").read_bytes()
    Path("damaged.mp4").write_bytes(whole[:-200])
    loader = torch.utils.data.DataLoader(Clips(count), batch_size=None, num_workers=1)
    megabytes, files = np.array(list(loader))[count // 5 :].T
    assert megabytes.max() - megabytes[:10].max() < 15
    assert files.max() == files.min()
