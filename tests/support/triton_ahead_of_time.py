"""Compiles every Triton kernel for one target, with no GPU, and prints what came out as JSON.

A program of its own, since a process that interprets Triton cannot compile it.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas

from flowwarp.triton_kernels import launch

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}


def resource_report(compiled, target):
    """The assembler's own account of registers and spills."""
    if "amdgcn" in compiled.asm:
        return "\n".join(line for line in compiled.asm["amdgcn"].splitlines() if "_count" in line)
    architecture = "sm_90a" if target == "sm_90" else target
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(compiled.asm["ptx"])
        ptxas = get_ptxas(TARGETS[target].arch).path
        command = [ptxas, "-v", f"-arch={architecture}", "kernel.ptx"]
        return subprocess.check_output(command, cwd=folder, stderr=subprocess.STDOUT, text=True)


def main(target):
    # All that a launch asks of the driver before it has compiled.
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: TARGETS[target],
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
        )
    )
    reports = {}

    def launcher(noise):
        def record(kernel, *arguments):
            constants = {"CHANNELS": len(noise), "BLOCK": launch.BLOCK, **launch.OPTIONS}
            compiled = kernel.warmup(*arguments, grid=(1,), **constants)
            reports[f"{kernel.__name__}, {len(noise)}"] = resource_report(compiled, target)

        return record

    launch.launcher = launcher
    flow = torch.zeros(2, 4, 4)
    for channels, extras in ((1, (None, None)), (18, (flow, flow))):
        launch.warp_step(torch.zeros(channels, 4, 4), flow[0], flow, 2**63 - 1, 1, *extras)
        launch.fill_normals(torch.zeros(channels, 4, 4), 0, 0, 0)
    print(json.dumps(reports))


if __name__ == "__main__":
    main(sys.argv[1])
