"""The implementations of the step, and the choice between them."""

import contextlib
import contextvars
import functools
import importlib
import itertools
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
    "triton": "Install the Triton that your torch asks for, a C compiler and Python's headers.",
}
PREFERRED = {"cpu": ("cpu",), "cuda": ("cuda", "triton")}  # by device type, fastest first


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
def triton_kernels() -> Any:
    return importlib.import_module("flowwarp.triton_kernels")


@functools.cache
def library_problem(name: str) -> str | None:
    """Loads a backend's code, or says why it cannot."""
    if name == "triton":
        try:
            triton_kernels()
        except Exception as error:  # a Triton of the wrong version can raise anything
            return f"it did not load ({error})"
        return None
    library = FOLDER / f"_{name}.so"
    if not library.exists():
        return f"it was not built ({why_not_built(f'_{name}')})"
    try:
        torch.ops.load_library(library)
    except OSError as error:
        return f"it did not load ({error.__cause__ or error})"
    return None


@functools.cache
def device_problem(name: str, device: torch.device) -> str | None:
    """Why a backend cannot serve a device of its own type, if it cannot."""
    if name == "cuda" and torch.version.hip:
        return "it does not run on AMD GPUs"
    problem = library_problem(name)
    if problem or device.type == "cpu":
        return problem
    try:
        # Only a launch shows an old driver, an unknown architecture, or Triton lacking a compiler.
        with torch.cuda.device(device):
            BACKENDS[name].fill_normals(
                torch.empty(1, 1, 1, dtype=torch.float32, device=device), 0, 0, 0
            )
    except Exception as error:
        return f"it cannot run on {device} ({error})"
    return None


@functools.cache
def vector_limit() -> int:
    """The widest vectors to use, in bits. Follows torch, and so ATEN_CPU_CAPABILITY."""
    return {"AVX512": 512, "AVX2": 256}.get(torch.backends.cpu.get_cpu_capability(), 128)


def copy_of(tensor: Tensor) -> Tensor:
    """`tensor.clone()`, which for a large CPU tensor spends most of its time on page faults."""
    if torch.compiler.is_compiling() or not tensor.is_cpu or library_problem("cpu"):
        return tensor.clone()
    copy = torch.empty_like(tensor, memory_format=torch.contiguous_format)
    torch.ops._flowwarp_cpu.ask_for_huge_pages.default(copy)
    return copy.copy_(tensor)


def compiled(name: str, last_argument: Callable[[Tensor], int]) -> Backend:
    """A backend on a library's private ops, which each take one argument more."""
    ops = getattr(torch.ops, f"_flowwarp_{name}")

    def calling(op: str) -> Callable[..., Any]:
        return lambda first, *rest: getattr(ops, op).default(first, *rest, last_argument(first))

    return Backend(name, calling("warp_step"), calling("fill_normals"))


BACKENDS = {
    "cuda": compiled("cuda", lambda tensor: torch.cuda.current_stream(tensor.device).cuda_stream),
    "triton": Backend(
        "triton",
        lambda *arguments: triton_kernels().warp_step(*arguments),
        lambda *arguments: triton_kernels().fill_normals(*arguments),
    ),
    "cpu": compiled("cpu", lambda _: vector_limit()),
    "reference": Backend("reference", reference.warp_step, reference.fill_normals),
}
_chosen: contextvars.ContextVar[str | None] = contextvars.ContextVar("backend", default=None)


def unavailable(name: str, problem: str) -> str:
    return f"flowwarp's {name} backend is unavailable: {problem}. {REMEDIES[name]}"


@functools.cache  # which also makes it warn only once
def default_backend(device: torch.device) -> Backend:
    names = PREFERRED.get(device.type, ())
    if torch.version.hip and device.type == "cuda":
        names = ("triton",)  # which is then no fallback
    chosen = next((name for name in names if not device_problem(name, device)), "reference")
    reasons = [
        unavailable(name, str(device_problem(name, device)))
        for name in itertools.takewhile(lambda name: name != chosen, names)
    ]
    if not names:
        reasons = [f"flowwarp has no kernels for {device.type} tensors."]
    if reasons:
        instead = "the much slower reference" if chosen == "reference" else chosen
        warnings.warn(f"{' '.join(reasons)} Using {instead}.", RuntimeWarning, stacklevel=2)
    return BACKENDS[chosen]


def backend_for(device: torch.device) -> Backend:
    name = _chosen.get()
    if name is None:
        return default_backend(device)
    if name in REMEDIES:
        interpreted = name == "triton" and device.type == "cpu" and triton_kernels().INTERPRETED
        if not (interpreted or name in PREFERRED.get(device.type, ())):
            needs = "cpu" if name == "cpu" else "cuda"
            hint = "; TRITON_INTERPRET=1 runs it on the CPU, slowly" if name == "triton" else ""
            raise ValueError(
                f"the {name} backend needs {needs} tensors, but these are on {device}{hint}"
            )
        if problem := device_problem(name, device):
            raise RuntimeError(unavailable(name, problem))
    return BACKENDS[name]


@contextlib.contextmanager
def backend(name: str) -> Iterator[None]:
    """Use one backend in the block, on this thread: "cuda", "triton", "cpu" or "reference".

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
