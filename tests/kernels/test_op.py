"""The op as torch sees it, its input checks, and the choice of backend."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import flowwarp
from flowwarp.kernels import backends

warp_step = torch.ops.flowwarp.warp_step


def inputs(*batch):
    return {
        "noise": torch.randn(*batch, 3, 6, 7),
        "density": torch.ones(*batch, 6, 7),
        "flow": torch.randn(*batch, 2, 6, 7),
        "seed": 1,
        "step": 0,
    }


@pytest.mark.parametrize("name", ["cpu", "reference"])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_opcheck(name, batch):
    arguments = inputs(*batch)
    arguments["flow"].requires_grad_()
    extras = {"offset": torch.rand(*batch, 2, 6, 7)} if batch else {}
    with flowwarp.backend(name):
        results = torch.library.opcheck(warp_step.default, tuple(arguments.values()), extras)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)]
)
def test_compiles_whole_and_not_again_for_each_step(compiler):
    def doubled(noise, density, flow, seed, step):
        return 2 * warp_step(noise, density, flow, seed, step)[0]

    torch.compiler.reset()
    counter, arguments = CompileCounterWithBackend(compiler), inputs()
    compiled = torch.compile(doubled, fullgraph=True, backend=counter)
    for step in range(12):
        arguments |= {"seed": 2**62 + step, "step": step}
        assert torch.equal(compiled(**arguments), doubled(**arguments))
    assert counter.frame_count <= 2


@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_outputs_carry_no_gradient_and_an_empty_batch_is_fine(name):
    arguments = inputs()
    arguments["noise"].requires_grad_()
    with flowwarp.backend(name):
        assert not any(result.requires_grad for result in warp_step(**arguments))
        assert warp_step(**inputs(0))[0].shape == (0, 3, 6, 7)


def test_the_reference_ignores_torchs_default_dtype(reference):
    arguments = inputs()
    expected = reference(**arguments)
    torch.set_default_dtype(torch.bfloat16)
    try:
        result = reference(**arguments)
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"noise": torch.ones(6, 7)}, ValueError, r"\[C, H, W\].*got \[6, 7\]"),
        ({"noise": torch.ones(0, 6, 7)}, ValueError, "must not be empty"),
        ({"noise": torch.ones(1).expand(1, 2**14, 2**14)}, ValueError, "134,217,728 pixels"),
        ({"noise": torch.ones(1).expand(2**17, 6, 7)}, ValueError, "65,536 channels"),
        (
            {"noise": torch.ones(3, 6, 7).half()},
            TypeError,
            r"noise must be float32.*noise.float\(\)",
        ),
        ({"density": torch.ones(1, 6, 7)}, ValueError, r"density must have shape \[6, 7\]"),
        ({"flow": torch.ones(6, 7, 2)}, ValueError, "looks channels-last"),
        ({"backward_flow": torch.ones(2, 7, 6)}, ValueError, "backward_flow must have shape"),
        ({"offset": torch.ones(2, 6, 7, device="meta")}, ValueError, "offset is on meta"),
        ({"seed": -1}, ValueError, r"seed must be from 0 to 2\*\*63 - 1"),
        ({"step": 2**32}, ValueError, r"step must be from 0 to 2\*\*32 - 1"),
    ],
)
def test_bad_input_is_explained(change, error, message):
    with pytest.raises(error, match=message):
        warp_step(**inputs() | change)


def test_backend_holds_for_the_op_and_nests():
    device = torch.device("cpu")
    with flowwarp.backend("reference"):
        with flowwarp.backend("cpu"):
            assert backends.backend_for(device).name == "cpu"
        with torch.profiler.profile() as profile:
            warp_step(**inputs())
    assert not any("_flowwarp_cpu" in event.name for event in profile.events())
    with torch.profiler.profile() as profile:
        warp_step(**inputs())
    assert any("_flowwarp_cpu" in event.name for event in profile.events())


def test_an_unknown_backend_is_refused():
    with (
        pytest.raises(ValueError, match="choose from cuda, triton, cpu, reference"),
        flowwarp.backend("gpu"),
    ):
        pass


def test_the_cuda_library_loads_with_no_gpu_and_refuses_cpu_tensors():
    if os.environ.get("FLOWWARP_CUDA") != "1" and not (backends.FOLDER / "_cuda.so").exists():
        pytest.skip("built without a CUDA toolkit")
    with flowwarp.backend("cuda"), pytest.raises(ValueError, match="needs cuda tensors"):
        warp_step(**inputs())
    assert "it cannot run on cuda:99" in backends.device_problem("cuda", torch.device("cuda:99"))


@pytest.mark.parametrize(
    ("broken", "amd", "chosen", "warning"),
    [
        ([], None, "cuda", None),
        (["cuda"], None, "triton", "cuda backend is unavailable: broken.*Using triton"),
        (["cuda", "triton"], None, "reference", "cuda backend.*triton backend.*much slower"),
        (["cuda"], "7.0", "triton", None),
    ],
)
@pytest.mark.filterwarnings("error")
def test_gpu_tensors_get_the_fastest_backend_that_works(monkeypatch, broken, amd, chosen, warning):
    monkeypatch.setattr(torch.version, "hip", amd)
    monkeypatch.setattr(backends, "device_problem", lambda name, _: "broken" * (name in broken))
    with pytest.warns(RuntimeWarning, match=warning) if warning else contextlib.nullcontext():
        assert backends.default_backend.__wrapped__(torch.device("cuda")).name == chosen


def test_triton_says_how_to_run_it_on_the_cpu(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    code = "import flowwarp\nwith flowwarp.backend('triton'): flowwarp.NoiseWarper(1, 4, 4)"
    assert "on cpu; TRITON_INTERPRET=1 runs it" in run_python(code, tmp_path).stderr


def run_python(code, folder):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("library", "reason"), [(None, "never built"), (b"rubbish", "did not load")]
)
def test_without_a_library_it_falls_back_and_warns_once(tmp_path, library, reason):
    unbuilt = shutil.ignore_patterns("*.so", "*.json")
    shutil.copytree(Path(flowwarp.__file__).parent, tmp_path / "flowwarp", ignore=unbuilt)
    if library:
        (tmp_path / "flowwarp/kernels/_cpu.so").write_bytes(library)
    done = run_python(
        "import torch, warnings, flowwarp, flowwarp.cli\n"
        "warnings.simplefilter('always')\n"
        "warper = flowwarp.NoiseWarper(1, 4, 4)\n"
        "assert torch.equal(warper.noise, warper.step(torch.zeros(2, 4, 4)))\n"
        "flowwarp.cli.main(['doctor'])\n"
        "flowwarp.backend('cpu').__enter__()",
        tmp_path,
    )
    assert done.stderr.count("Using the much slower reference") == 1
    assert "RuntimeError: flowwarp's cpu backend is unavailable" in done.stderr
    report = " ".join(done.stdout.split())
    assert reason in report
    assert "Install a C++17 compiler" in report


def test_importing_loads_nothing_heavy(tmp_path):
    done = run_python(
        "import sys, torch\n"
        "before = set(sys.modules)\n"
        "import flowwarp\n"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})",
        tmp_path,
    )
    assert set(done.stdout.split()) - {"torch", "numpy"} - sys.stdlib_module_names == {
        "flowwarp",
        "lazy_loader",
    }


def test_the_commands_help_loads_nothing_heavy_either(tmp_path):
    code = "import sys, flowwarp.cli; flowwarp.cli.main(['--help']); print(*sys.modules)"
    heavy = {"av", "cv2", "PIL", "pydantic", "flask", "diffusers", "transformers"}
    assert not heavy & set(run_python(code, tmp_path).stdout.split())
