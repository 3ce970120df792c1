import functools
import os
import sys

import host_phases
import pytest
import torch
from hypothesis import HealthCheck, settings

import flowwarp
from flowwarp.kernels import backends

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

# The CPU kernel at each vector width. A processor without one runs the next narrower.
KERNELS = ["cpu-128", "cpu-256", "cpu-512", "cuda-on-host", "triton-on-host"]
GPU_BACKENDS = ["cuda", "triton"]
KERNELS += [pytest.param(name, marks=pytest.mark.gpu) for name in GPU_BACKENDS]

# Triton reads this when it is first imported, and then runs on the CPU or the GPU but not both.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail GPU tests if there is none")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        (pytest.fail if item.config.getoption("require_gpu") else pytest.skip)("needs a GPU")


@pytest.fixture(autouse=True)
def _same_start():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    if state := sys.modules.get("accelerate.state"):  # which keeps one precision for a process
        state.AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(scope="session")
def host_backend(tmp_path_factory):
    return host_phases.build(tmp_path_factory.mktemp("native"))


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Gives the folder of one of the tiny pipelines, by name."""

    @functools.cache
    def folder_of(name):
        from tiny_pipelines import tiny  # the GPU tests do without diffusers

        folder = tmp_path_factory.mktemp("model") / name
        tiny(name).save_pretrained(folder)
        return folder

    return folder_of


class Runner:
    """Runs the public op on one backend, from CPU tensors to CPU tensors."""

    def __init__(self, name, device):
        self.name, self.device = name, device

    def __call__(self, noise, density, flow, seed=1, step=0, backward_flow=None, offset=None):
        arguments = noise, density, flow, seed, step, backward_flow, offset
        arguments = [a.to(self.device) if torch.is_tensor(a) else a for a in arguments]
        with flowwarp.backend(self.name):
            return tuple(result.cpu() for result in torch.ops.flowwarp.warp_step(*arguments))

    def white_noise(self, shape, seed, step, kind):
        with flowwarp.backend(self.name):
            return flowwarp.kernels.white_noise(shape, seed, step, kind, self.device).cpu()


@pytest.fixture
def runner(request, monkeypatch):
    """Makes a Runner from a backend's name."""

    def make(name):
        if name == "triton-on-host":
            pytest.importorskip("triton")
            if not backends.triton_kernels().INTERPRETED:
                pytest.skip("Triton is running on the GPU")
            return Runner("triton", "cpu")
        if name == "cuda-on-host":
            monkeypatch.setitem(backends.BACKENDS, name, request.getfixturevalue("host_backend"))
        if name.startswith("cpu-"):
            assert backends.library_problem("cpu") is None
            monkeypatch.setitem(
                backends.BACKENDS, name, backends.compiled("cpu", lambda _: int(name[4:]))
            )
        return Runner(name, "cuda" if name in GPU_BACKENDS else "cpu")

    return make


@pytest.fixture(params=["reference", *KERNELS])
def step(request, runner):
    return runner(request.param)


@pytest.fixture(params=KERNELS)
def kernel(request, runner):
    return runner(request.param)


@pytest.fixture
def reference(runner):
    return runner("reference")
