"""`flowwarp generate`, on tiny real pipelines."""

import cv2
import numpy
import pytest
import torch
from PIL import Image
from samples import panning, texture, write_clip
from tiny_pipelines import (
    FRAMES,
    QUICK,
    SIZE,
    lora_file,
    motion_adapter,
    text_to_image,
)

import flowwarp
from flowwarp.cli import main
from flowwarp.diffusion import generate, loading, sampling
from flowwarp.scenes import Key, Layer, Scene


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "clip.mp4", panning(17, 48, 96, 2), fps=16)
    cv2.imwrite("first.png", texture(60, 60, seed=3).movedim(0, -1).numpy())
    return tmp_path


@pytest.fixture
def run(folder, saved, monkeypatch):
    """Runs the command, and gives the pipeline and the arguments that it had for `generate`."""

    def run(name, flags, motion="clip.mp4"):
        calls = []
        monkeypatch.setattr(
            sampling, "generate", lambda pipe, **k: calls.append((pipe, k)) or generate(pipe, **k)
        )
        shape = "--size 32x64 --num-frames 9" if motion == "clip.mp4" else ""
        line = f"--prompt cat --steps 2 --seed 5 -o out.mp4 {shape} {flags}"
        line += f" --motion {motion}" if motion else ""
        main(["generate", "--model", str(saved(name)), *line.split()])
        return calls[0]

    return run


def warped(degradation, **options):
    spec = flowwarp.LatentSpec(4, 8, 4, size=SIZE, num_frames=FRAMES, fps=16)
    return flowwarp.warp_video("clip.mp4", spec, seed=5, degradation=degradation, **options)


def test_the_main_job(run, capsys):
    pipe, arguments = run("wan2.1", "")
    assert torch.equal(arguments["noise"], warped(0.5))
    expected = 255 * generate(pipe, noise=warped(0.5), **QUICK | {"prompt": "cat"}).frames[0]
    video = flowwarp.read_video("out.mp4").float()
    assert video.shape == (FRAMES, 3, *SIZE)
    assert (video - expected).mean((2, 3)).abs().max() < 3
    said = capsys.readouterr()
    assert "Used only the first 0.5 s" in said.out
    assert "degradation 0.5 and seed 5" in said.out
    assert "Loading" not in said.err


@pytest.mark.parametrize(
    ("flags", "degradation"),
    [("--task camera", 0.4), ("--task edit --image first.png", 0.2), ("--degradation 0", 0)],
)
def test_each_task_has_its_degradation(run, flags, degradation):
    _, arguments = run("wan2.1-i2v", flags)
    assert torch.equal(arguments["noise"], warped(degradation))
    own = flowwarp.read_video("clip.mp4", size=SIZE, num_frames=1)
    edited = sampling.fitted_images("first.png", SIZE)
    assert torch.equal(arguments["image"], edited if "--image" in flags else own)


@pytest.mark.parametrize("name", ["ltx", "wan2.2-5b"])
def test_an_image_chooses_the_pipeline_for_weights_that_work_both_ways(run, name):
    assert "ImageToVideo" in type(run(name, "--image first.png")[0]).__name__
    assert "ImageToVideo" not in type(run(f"{name}-i2v", "")[0]).__name__


def test_keyframes_alone_and_with_motion(folder, saved, run):
    _, arguments = run("wan2.1", "--keyframe 0=first.png --keyframe -1=first.png --swap-share 0.2")
    assert list(arguments["keyframes"]) == [0, -1]
    assert arguments["flexti2v"].share == 0.2
    speeds = [
        step.flows.resized(SIZE).forward[0, 0].median().item()
        for step in arguments["flows"].steps(4, SIZE)
    ]
    assert speeds == pytest.approx([4 * 2 * 64 / 96] * 2, abs=0.3)
    flags = "--keyframe 4=first.png --size 32x32 --num-frames 5 --prompt a --steps 2 -o alone.mp4"
    main(["generate", "--model", str(saved("ltx")), *flags.split()])
    assert flowwarp.read_video("alone.mp4").shape == (5, 3, 32, 32)


def test_a_scenes_image_is_the_first_frame(run):
    layer = Layer(
        polygon=[(9, 20), (30, 20), (9, 40)], keys=[Key(frame=0), Key(frame=8, move=(9, 0))]
    )
    Scene(image="first.png", frames=9, layers=[layer]).save("scene.json")
    first = sampling.fitted_images("first.png", SIZE)
    noise = flowwarp.warp_scene(
        "scene.json", flowwarp.LatentSpec(4, 8, 4), size=SIZE, seed=5, degradation=0.5
    )
    _, arguments = run("wan2.1-i2v", "--size 32x64", "scene.json")
    assert torch.equal(arguments["noise"], noise)
    assert torch.equal(arguments["image"], first)
    assert "ImageToVideo" in type(run("ltx", "--size 32x64", "scene.json")[0]).__name__
    _, arguments = run("wan2.1", "--size 32x64 --swap-window late", "scene.json")
    assert torch.equal(sampling.fitted_images(arguments["keyframes"][0], SIZE), first)
    assert (arguments["flows"].num_frames, arguments["flexti2v"].window) == (9, "late")
    Image.new("RGB", (8, 8)).save("other.png")
    assert (
        run("wan2.1", "--size 32x64 --image other.png", "scene.json")[1]["keyframes"][0].name
        == "other.png"
    )
    assert "keyframes" not in run("wan2.1", "--size 32x64 --motion-only", "scene.json")[1]


def test_a_camera_move_or_flows_are_motion_too(run):
    shape = "--size 32x64 --num-frames 9"
    _, moved = run("wan2.1-i2v", f"{shape} --camera zoom=1.5 --image first.png", None)
    assert torch.equal(moved["image"], sampling.fitted_images("first.png", SIZE))
    _, alone = run("wan2.1", f"{shape} --camera zoom=1.5", None)
    assert torch.equal(alone["noise"], moved["noise"])
    numpy.save("flows.npy", flows := torch.ones(8, 2, *SIZE))
    wanted = flowwarp.warp_flows(flows, flowwarp.LatentSpec(4, 8, 4), seed=5, degradation=0.5)
    assert torch.equal(run("wan2.1", shape, "flows.npy")[1]["noise"], wanted)


def test_stored_noise_is_degraded_once(run):
    flowwarp.save_noise("pure.safetensors", warped(0))
    flowwarp.save_noise("loose.safetensors", warped(0.7), degradation=0.7)
    assert torch.equal(run("wan2.1", "", "pure.safetensors")[1]["noise"], warped(0.5))
    assert torch.equal(run("wan2.1", "", "loose.safetensors")[1]["noise"], warped(0.7))


def test_the_originals_folder_gives_noise_and_a_first_frame(run):
    blended = warped(0.5, reduction="blend", gwtf_folder="theirs")
    _, arguments = run("cogvideox-5b-i2v", "--reduction blend", "theirs")
    torch.testing.assert_close(arguments["noise"], blended, atol=3e-3, rtol=0)
    assert torch.equal(arguments["image"][0], flowwarp.read_video("theirs/input.mp4")[0])


def test_memory_flags_and_the_frame_rate(run):
    pipe, arguments = run("ltx", "--offload sequential --vae-tiling --dtype bf16 --fps 12")
    assert pipe.vae.use_tiling
    assert pipe.transformer.dtype == torch.bfloat16
    assert arguments["frame_rate"] == 12


def test_a_low_noise_lora_goes_into_the_second_transformer(run):
    lora_file("theirs.safetensors", "wan2.2-a14b")
    pipe, _ = run("wan2.2-a14b", "--low-noise-lora theirs.safetensors")
    assert list(pipe.get_list_adapters()) == ["transformer_2"]


def test_wans_vae_stays_in_float32(run):
    pipe, _ = run("wan2.1-i2v", "--dtype bf16")
    assert (pipe.vae.dtype, pipe.transformer.dtype) == (torch.float32, torch.bfloat16)


def test_animatediff_is_put_together_from_an_image_model_and_a_motion_adapter(folder):
    text_to_image().save_pretrained("sd")
    motion_adapter().save_pretrained("adapter")
    flags = "--model sd --motion-adapter adapter --motion clip.mp4 --prompt cat --steps 2"
    main(["generate", *flags.split(), "-o", "out.mp4"])
    assert flowwarp.read_video("out.mp4").shape == (16, 3, 32, 32)


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("wan2.1", "--motion absent.mp4", "absent.mp4: no such file"),
        ("wan2.1", "--size 40x64", "nearest valid sizes are 32x64 and 48x64"),
        ("wan2.1", "--num-frames 10", "9 and 13"),
        ("wan2.1", "--fps 0", "fps must be"),
        ("wan2.1", "--degradation 2", "from 0 to 1"),
        ("wan2.1", "--image first.png", "takes no image"),
        ("wan2.1", "--lora absent", "not a released LoRA: I2V5B_final_i38800_nearest"),
        ("wan2.1", "--lora pure.safetensors", "holds no LoRA weights"),
        ("wan2.1", "--lora cartridge.pkl", "must be a .safetensors file"),
        ("wan2.1", "--motion cartridge.pkl", "give the folder with noises.npy"),
        ("wan2.1", "--motion wide.safetensors", "wide.safetensors: this model takes noise of"),
        ("wan2.1", "--motion pure.safetensors --num-frames 13", "is for 9 frames of 32x64"),
        ("wan2.1", "--motion pure.safetensors --reduction blend", "its reduction is nearest"),
        ("wan2.1", "--motion loose.safetensors --degradation 0.2", "degradation 0.7 already"),
        ("wan2.1", "-o clip.mp4", "this is an input"),
        ("wan2.1-i2v", "--image first.png -o first.png", "this is an input"),
        ("wan2.1", "--keyframe 0=first.png -o first.png", "this is an input"),
        ("wan2.1", "-o out.gif", "must end in .mp4"),
        ("wan2.1", "--model .", "not a diffusers pipeline's folder"),
        ("wan2.1", "--keyframe first.png", "expected FRAME=IMAGE"),
        ("wan2.1", "--keyframe 9=first.png", "not one of the video's frames"),
        ("wan2.1", "--keyframe 0=absent.png", "absent.png: no such file"),
        ("wan2.1", "--keyframe 0=first.png --keyframe 0=first.png", "has two images"),
        (
            "wan2.1",
            "--keyframe 0=first.png --swap-share 2",
            "share must be less than or equal to 1",
        ),
        ("wan2.1-i2v", "--keyframe 0=first.png", "need a text-to-video pipeline"),
        ("wan2.1", "--model ./absent", "absent: no such folder"),
        ("wan2.1", "--true-guidance 2", "has no --true-guidance"),
        ("hunyuan", "--negative-prompt dog", "only with --true-guidance"),
        ("wan2.1", "--motion-adapter .", "needs a Stable Diffusion model"),
        ("wan2.1-i2v", "--task edit", "needs --image"),
        ("wan2.1-i2v", "--image clip.mp4", "not a readable image"),
        ("wan2.1-i2v", "--motion pure.safetensors", "pass --image"),
        ("cogvideox-5b-i2v", "--size 64x32", "makes only 32x64"),
    ],
)
def test_an_error_is_one_line_and_comes_before_the_weights_load(
    folder, saved, monkeypatch, capsys, name, flags, message
):
    flowwarp.save_noise("pure.safetensors", torch.randn(3, 4, 4, 8), reduction="nearest")
    flowwarp.save_noise("loose.safetensors", torch.randn(3, 4, 4, 8), degradation=0.7)
    flowwarp.save_noise("wide.safetensors", torch.randn(3, 16, 4, 8))
    (folder / "cartridge.pkl").write_bytes(b"x")
    model, files = saved(name), sorted(folder.iterdir())
    capsys.readouterr()
    monkeypatch.setattr(
        loading.Pretrained, "load", lambda *_: pytest.fail("the weights were loaded")
    )
    line = f"--motion clip.mp4 --size 32x64 --num-frames 9 --prompt cat -o out.mp4 {flags}"
    with pytest.raises(SystemExit):
        main(["generate", "--model", str(model), *line.split()])
    [error] = capsys.readouterr().err.splitlines()
    assert message in error
    assert sorted(folder.iterdir()) == files
