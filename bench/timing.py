"""Timing a job in turns with what it is compared to, so that a busy machine slows them alike."""

import ctypes
import functools
import math
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from pathlib import Path
from typing import Any

import cv2
import torch

Job = Callable[[], object]

LEAST_ROUNDS, MOST_ROUNDS = 5, 200
M_ARENA_MAX = -8  # glibc's
GPU_CALLS = 10  # queued between two waits, as in a program, where launches overlap with work


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(count)
    cv2.setNumThreads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        cv2.setNumThreads(before[1])


def megabytes(field: str, process: int | str = "self") -> float:
    """A figure of Linux's account of a process, or 0 if it has ended."""
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def peak_megabytes(job: Job, device: torch.device) -> float | None:
    """What one call adds at its peak, results included."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        job()
        return (torch.cuda.max_memory_allocated(device) - before) / 2**20
    if sys.platform != "linux":
        return None
    # Neither memory that malloc has kept nor this thread's scratch may hide what the job needs.
    # malloc gives all back only from its first arena, so the new thread must use that one.
    libc = ctypes.CDLL(None)
    libc.mallopt(M_ARENA_MAX, 1)
    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    with ThreadPoolExecutor(1) as thread:
        thread.submit(copy_context().run, job).result()
    return max(0, megabytes("VmHWM") - before)


def python(*arguments: object) -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)


def run(*arguments: object) -> None:
    assert python(*arguments).wait() == 0


def peak_of(*arguments: object) -> float | None:
    if sys.platform != "linux":
        return None
    process, peak = python(*arguments), 0.0
    while process.poll() is None:
        peak = max(peak, megabytes("VmHWM", process.pid))
        time.sleep(0.01)
    return peak


def seconds_of(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def to_completion(job: Job, calls: int, device: torch.device) -> None:
    for _ in range(calls):
        job()
    if device.type == "cuda":
        torch.cuda.synchronize(device)


class Timer:
    """Runs one benchmark, and leaves its row of a table in pytest-benchmark's `extra_info`."""

    def __init__(self, benchmark: Any, device: torch.device, seconds: float) -> None:
        self.benchmark, self.device, self.seconds = benchmark, device, seconds

    def __call__(
        self,
        table: str,
        row: Mapping[str, object],
        job: Job,
        shape: Sequence[int] | None,
        beside: Mapping[str, Job] | None = None,
        peak: Callable[[], float | None] | None = None,
    ) -> None:
        """Times `job` beside torch.randn and a copy of any `shape`, and beside any other jobs."""
        others: dict[str, Job] = {}
        if shape:
            source = torch.randn(shape, device=self.device)
            others["randn"] = functools.partial(torch.randn, shape, device=self.device)
            others["copy"] = functools.partial(source.clone().copy_, source)
        others |= beside or {}
        for work in (job, *others.values()):
            to_completion(work, 1, self.device)  # compiles, loads and warms up
        once = seconds_of(functools.partial(to_completion, job, 1, self.device))
        calls = GPU_CALLS if self.device.type == "cuda" and once < 0.01 else 1
        timed, *rest = (
            functools.partial(to_completion, work, calls, self.device)
            for work in (job, *others.values())
        )
        rounds = int(self.seconds / (once * calls + sum(map(seconds_of, rest))))
        history: list[list[float]] = []
        self.benchmark.group = table
        self.benchmark.pedantic(
            timed,
            setup=lambda: history.append([seconds_of(work) for work in rest]),
            rounds=min(max(rounds, LEAST_ROUNDS), MOST_ROUNDS),
        )
        best = (1e3 * min(times) / calls for times in zip(*history, strict=True))
        self.benchmark.extra_info.update(
            row=dict(row),
            ms=1e3 * self.benchmark.stats["min"] / calls,
            median_ms=1e3 * self.benchmark.stats["median"] / calls,
            beside=dict(zip(others, best, strict=True)),
            pixels=shape and math.prod(shape) // shape[-3],
            peak_mb=peak() if peak else peak_megabytes(job, self.device),
        )
