"""`flowwarp doctor`: what is installed, what was built, and how to get what is missing."""

import importlib
import importlib.metadata
import platform

import click
import torch

from flowwarp.kernels import backends
from flowwarp.version import __version__

# Each package to look for, with the note that is shown if it is missing.
PACKAGES = {
    "torch": "required",
    "numpy": "required",
    "av": "reading video needs it",
    "opencv-python-headless": "estimating flow needs this or another OpenCV",
    "safetensors": "noise files need it",
    "triton": "only the triton backend needs it",
    "torchvision": "only RAFT needs it",
    "diffusers": "optional",
}


def versions() -> dict[str, str]:
    rows = {
        "flowwarp": __version__,
        "python": f"{platform.python_version()} on {platform.platform()}",
    }
    for name, need in PACKAGES.items():
        try:
            rows[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            rows[name] = f"not installed ({need})"
    return rows


def build_facts() -> dict[str, str]:
    try:
        facts = importlib.import_module("flowwarp.kernels._build_facts")
    except ImportError:
        return {"facts": f"none: {backends.why_not_built('_build_facts')}"}
    widest, cuda = facts.widest_vector_bits(), facts.cuda_version
    return {
        "compiler": facts.compiler,
        "against torch": f"{facts.torch_version}, on the stable ABI",
        "CUDA": f"{cuda}, for {facts.cuda_architectures}" if cuda else "none",
        "CPU vectors": f"{min(widest, backends.vector_limit())} bits in use, of {widest}",
    }


def gpu_state(name: str) -> str:
    if problem := backends.library_problem(name):
        return missing(name, problem)
    if not torch.cuda.is_available():
        cause = (
            "torch sees no GPU; check the driver"
            if torch.version.cuda
            else "this torch lacks CUDA; install one that has it"
        )
        return f"installed, but unused: {cause}"
    devices = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    for device in devices:
        if problem := backends.device_problem(name, device):
            return missing(name, problem)
    return f"ready on {', '.join(map(torch.cuda.get_device_name, devices))}"


def missing(name: str, problem: str) -> str:
    return f"missing: {problem}. {backends.REMEDIES[name]}"


def backend_states() -> dict[str, str]:
    problem = backends.library_problem("cpu")
    return {
        "cuda": gpu_state("cuda"),
        "triton": gpu_state("triton"),
        "cpu": missing("cpu", problem)
        if problem
        else f"ready (threads: {torch.get_num_threads()})",
        "reference": "ready",
    }


@click.command()
def doctor() -> None:
    """Show the versions, build details and backends, and how to get a missing backend."""
    formatter = click.HelpFormatter(max_width=100)
    sections = {"Versions": versions(), "Build": build_facts(), "Backends": backend_states()}
    for title, rows in sections.items():
        with formatter.section(title):
            formatter.write_dl(rows.items())
    click.echo(formatter.getvalue(), nl=False)
