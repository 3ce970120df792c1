"""The CUDA kernels' phases, compiled for the host, as one more backend."""

import ctypes
import os
import shlex
import subprocess
from pathlib import Path

from flowwarp.kernels.backends import Backend

TESTS = Path(__file__).parents[1]


class Batch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int32) for name in ("items", "channels", "height", "width")),
        ("seed", ctypes.c_uint64),
        ("step", ctypes.c_uint32),
    )


def batch_of(noise, seed, step):
    return ctypes.byref(Batch(noise.shape[:-3].numel(), *noise.shape[-3:], seed, step))


def build(folder):
    path = folder / "host_phases.so"
    flags = shlex.split(f"-std=c++17 -O2 -fPIC -shared -pthread {os.environ.get('CXXFLAGS', '')}")
    sources = [f"-I{TESTS.parent / 'csrc'}", TESTS / "support/host_phases.cpp"]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, *sources, "-o", path], check=True)
    library = ctypes.CDLL(str(path))

    def warp_step(noise, density, flow, seed, step, backward_flow, offset):
        inputs = [
            t if t is None else t.contiguous()
            for t in (noise, density, flow, backward_flow, offset)
        ]
        outputs = tuple(t.new_full(t.shape, 12345) for t in (noise, density, flow))
        pointers = [t if t is None else t.data_ptr() for t in (*inputs, *outputs)]
        library.warp_step(batch_of(noise, seed, step), (ctypes.c_void_p * 8)(*pointers))
        return outputs

    def fill_normals(out, seed, step, kind):
        library.fill_normals(batch_of(out, seed, step), int(kind), ctypes.c_void_p(out.data_ptr()))

    return Backend("cuda-on-host", warp_step, fill_normals)
