"""The benchmarks' options and fixtures. docs/performance.md says how to run them."""

import importlib.metadata
import os
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import pytest
import torch
from timing import Timer, threads

import flowwarp
from flowwarp.cli.doctor import build_facts


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("flowwarp").addoption
    add("--device", default="cpu", type=torch.device, help="cpu or cuda")
    add(
        "--seconds",
        default=2.0,
        type=float,
        help="to spend on each benchmark, at five rounds or more",
    )
    add("--video", action="append", type=Path, help="a real clip; the first is used most")
    add("--peer", action="append", default=[], help="module:function, called as NoiseWarper is")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    option = metafunc.config.option
    choices = {
        "backend": ["cuda", "triton"] if option.device.type == "cuda" else ["cpu"],
        "each_video": option.video or [None],
        "peer": option.peer,
        "thread_count": [1]
        if option.device.type == "cuda"
        else sorted({1, torch.get_num_threads()}),
    }
    for name, values in choices.items():
        if name in metafunc.fixturenames:
            ids = [str(getattr(value, "stem", value)) for value in values]
            metafunc.parametrize(name, values, indirect=name == "backend", ids=ids)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    other = "gpu" if config.option.device.type == "cpu" else "cpu"
    items[:] = [item for item in items if not item.get_closest_marker(other)]


def pytest_benchmark_update_machine_info(
    config: pytest.Config, machine_info: dict[str, Any]
) -> None:
    """Keeps what explains a result, and nothing that names the host."""
    device, processor = config.option.device, machine_info["cpu"]
    kept = {
        "processor": processor.get("brand_raw", machine_info["machine"]),
        "cores": os.cpu_count(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "system": machine_info["system"],
        "python": machine_info["python_version"],
        "torch": torch.__version__,
        "opencv": cv2.__version__,
        "triton": importlib.metadata.version("triton") if device.type == "cuda" else None,
        "build": build_facts(),
        "videos": [video.stem for video in config.option.video or []],
        "peers": [pkgutil.resolve_name(peer).__doc__ or peer for peer in config.option.peer],
    }
    machine_info.clear()
    machine_info.update(kept)


def pytest_benchmark_update_json(output_json: dict[str, Any]) -> None:
    """Drops each round's time, and parameters, which hold paths."""
    for benchmark in output_json["benchmarks"]:
        benchmark["stats"].pop("data", None)
        benchmark["params"] = benchmark["options"] = None


@pytest.fixture(autouse=True)
def one_thread() -> Iterator[None]:
    torch.manual_seed(0)
    with threads(1):
        yield


@pytest.fixture(scope="session")
def all_threads() -> int:
    return torch.get_num_threads()


@pytest.fixture
def backend(request: pytest.FixtureRequest) -> Iterator[str]:
    with flowwarp.backend(request.param):
        yield request.param


@pytest.fixture
def device(pytestconfig: pytest.Config) -> torch.device:
    return pytestconfig.option.device


@pytest.fixture
def video(pytestconfig: pytest.Config) -> Path | None:
    return (pytestconfig.option.video or [None])[0]


@pytest.fixture
def timer(benchmark: Any, device: torch.device, pytestconfig: pytest.Config) -> Timer:
    return Timer(benchmark, device, pytestconfig.option.seconds)
