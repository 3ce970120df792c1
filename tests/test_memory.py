"""Peak memory, each time in a new process."""

import subprocess
import sys

import pytest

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
    return float(
        subprocess.check_output([sys.executable, "-c", SCRIPT.format(prepare=prepare, work=work)])
    )


def test_a_clip_adds_under_400_megabytes_even_with_wild_flow():
    assert (
        megabytes_added("frames = torch.rand(49, 3, 480, 720)", "flowwarp.warp_video(frames)") < 400
    )


def test_a_warper_streams_in_constant_memory():
    prepare = "warper, flow = flowwarp.NoiseWarper(4, 256, 256), torch.randn(2, 256, 256)"
    assert megabytes_added(prepare, "for _ in range(500): warper.step(flow)") < 40
