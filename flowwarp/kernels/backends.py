"""The implementations of the step, and the choice between them."""

import contextlib
import contextvars
import functools
import json
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flowwarp.kernels import reference

FOLDER = Path(__file__).parent
REMEDIES = {
    "cpu": "Install a C++17 compiler, CMake and Ninja, then install flowwarp again.",
    "cuda": "Install a CUDA toolkit that your driver supports, then install flowwarp again with "
    "FLOWWARP_CUDA=1 set.",
}


@dataclass(frozen=True)
class Backend:
    name: str
    warp_step: Callable[..., tuple[Tensor, Tensor, Tensor]]
    fill_normals: Callable[[Tensor, int, int, int], None]


def why_not_built(target: str) -> str:
    """The reason that setup.py noted for leaving out a compiled part."""
    notes = FOLDER / "_not_built.json"
    if not notes.exists():
        return "this copy of flowwarp was never built"
    return str(json.loads(notes.read_text(encoding="utf-8")).get(target, "its file is missing"))


@functools.cache
def library_problem(name: str) -> str | None:
    """Loads the `cpu` or `cuda` library, or says why it cannot."""
    library = FOLDER / f"_{name}.so"
    if not library.exists():
        return f"it was not built ({why_not_built(f'_{name}')})"
    try:
        torch.ops.load_library(library)
    except OSError as error:
        return f"it did not load ({error.__cause__ or error})"
    return None


@functools.cache
def device_problem(device: torch.device) -> str | None:
    """Why the compiled backend named after the device's type cannot serve it, if it cannot."""
    if device.type == "cuda" and torch.version.hip:
        return "it does not run on AMD GPUs"
    problem = library_problem(device.type)
    if problem or device.type == "cpu":
        return problem
    try:
        with torch.cuda.device(device):
            torch.ops._flowwarp_cuda.check_device(device.index)
    except RuntimeError as error:
        return f"it cannot run on {device} ({error})"
    return None


@functools.cache
def vector_limit() -> int:
    """The widest vectors to use, in bits. Follows torch, and so ATEN_CPU_CAPABILITY."""
    return {"AVX512": 512, "AVX2": 256}.get(torch.backends.cpu.get_cpu_capability(), 128)


def compiled(name: str, last_argument: Callable[[Tensor], int]) -> Backend:
    """A backend on a library's private ops, which each take one argument more."""
    ops = getattr(torch.ops, f"_flowwarp_{name}")

    def calling(op: str) -> Callable[..., Any]:
        return lambda first, *rest: getattr(ops, op).default(first, *rest, last_argument(first))

    return Backend(name, calling("warp_step"), calling("fill_normals"))


# A compiled backend has the name of the device type that it serves.
BACKENDS = {
    "cuda": compiled("cuda", lambda tensor: torch.cuda.current_stream(tensor.device).cuda_stream),
    "cpu": compiled("cpu", lambda _: vector_limit()),
    "reference": Backend("reference", reference.warp_step, reference.fill_normals),
}
_chosen: contextvars.ContextVar[str | None] = contextvars.ContextVar("backend", default=None)


def unavailable(name: str, problem: str) -> str:
    return f"flowwarp's {name} backend is unavailable: {problem}. {REMEDIES[name]}"


@functools.cache  # which also makes it warn only once
def default_backend(device: torch.device) -> Backend:
    if device.type in BACKENDS:
        problem = device_problem(device)
        if problem is None:
            return BACKENDS[device.type]
        reason = unavailable(device.type, problem)
    else:
        reason = f"flowwarp has no kernels for {device.type} tensors."
    warnings.warn(f"{reason} Using the much slower reference.", RuntimeWarning, stacklevel=2)
    return BACKENDS["reference"]


def backend_for(device: torch.device) -> Backend:
    name = _chosen.get()
    if name is None:
        return default_backend(device)
    if name in REMEDIES:
        if device.type != name:
            raise ValueError(f"the {name} backend needs {name} tensors, but these are on {device}")
        if problem := device_problem(device):
            raise RuntimeError(unavailable(name, problem))
    return BACKENDS[name]


@contextlib.contextmanager
def backend(name: str) -> Iterator[None]:
    """Use one backend within the block, on this thread: "cuda", "cpu" or "reference".

    It holds for `torch.ops.flowwarp.warp_step` too, compiled or not. A backend that cannot run
    raises an error instead of falling back.
    """
    if name not in BACKENDS:
        raise ValueError(f"unknown backend {name!r}; choose from {', '.join(BACKENDS)}")
    if name in REMEDIES and (problem := library_problem(name)):
        raise RuntimeError(unavailable(name, problem))
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)
