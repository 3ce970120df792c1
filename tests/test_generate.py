"""`generate` and its command, on tiny real pipelines."""

import cv2
import diffusers
import numpy
import pytest
import torch
from PIL import Image
from samples import panning, texture, write_clip
from tiny_pipelines import (
    FRAMES,
    SIZE,
    lora_file,
    motion_adapter,
    predict_zero,
    text_to_image,
    tiny,
)

import flowwarp
from flowwarp.cli import main
from flowwarp.diffusion import generate, loading, sampling
from flowwarp.diffusion.families import family_of
from flowwarp.diffusion.schedulers import adds_noise
from flowwarp.scenes import Key, Layer, Scene

QUICK = {"prompt": "a cat", "num_inference_steps": 2, "output_type": "pt"}


def noise_for(pipe):
    return flowwarp.warp_video(panning(FRAMES, *SIZE, 1), family_of(pipe).spec, seed=0)


def test_it_is_the_stock_pipeline_given_the_same_latents():
    pipe = tiny("wan2.1")
    noise = noise_for(pipe)
    before, shape = noise.clone(), {"height": 32, "width": 64, "num_frames": 9}
    stock = pipe(latents=flowwarp.as_latents(noise, pipe), **shape, **QUICK)
    ours = generate(pipe, noise=noise, **QUICK)
    assert type(ours) is type(stock)
    assert torch.equal(ours.frames, stock.frames)
    assert torch.equal(noise, before)
    assert generate(pipe, **shape, **QUICK).frames.shape == stock.frames.shape


def test_each_video_of_a_batch_follows_its_own_noise():
    pipe = tiny("wan2.1")
    noise = noise_for(pipe)
    both = generate(pipe, noise=torch.stack([noise, -noise]), **QUICK | {"prompt": ["a cat"] * 2})
    torch.testing.assert_close(both.frames[1], generate(pipe, noise=-noise, **QUICK).frames[0])


NOISY = [
    ("cogvideox-5b", "CogVideoXDPMScheduler", {}),
    ("hunyuan", "FlowMatchEulerDiscreteScheduler", {"stochastic_sampling": True}),
    ("wan2.1", "DPMSolverMultistepScheduler", {"algorithm_type": "sde-dpmsolver++"}),
    ("ltx", "FlowMatchEulerDiscreteScheduler", {"stochastic_sampling": True}),
    ("animatediff", "DDPMScheduler", {}),
    ("animatediff", "EulerAncestralDiscreteScheduler", {}),
    ("animatediff", "LCMScheduler", {}),
    ("modelscope", "SASolverScheduler", {}),
]


@pytest.mark.parametrize(("name", "scheduler", "config"), NOISY)
def test_a_sampler_that_adds_noise_is_swapped_for_the_call(name, scheduler, config):
    pipe = tiny(name)
    noisy = getattr(diffusers, scheduler).from_config(pipe.scheduler.config, **config)
    pipe.scheduler, noise = noisy, noise_for(pipe)
    family_of(pipe).denoiser.register_forward_hook(predict_zero)
    options = QUICK | {"num_inference_steps": 20, "output_type": "latent", "guidance_scale": 1.0}

    def ends(**more):
        return [generate(pipe, noise=noise, **options, **more).frames.flatten() for _ in range(2)]

    with pytest.warns(UserWarning, match=f"this {scheduler} would wash out"):
        end, again = ends()
    assert torch.equal(end, again)
    assert torch.cosine_similarity(end, flowwarp.as_latents(noise, pipe).flatten(), 0) > 0.999
    assert pipe.scheduler is noisy
    assert not torch.equal(*ends(keep_scheduler=True))


@pytest.mark.parametrize(
    "scheduler",
    [
        "DDIMScheduler",
        "CogVideoXDDIMScheduler",
        "EulerDiscreteScheduler",  # which draws numbers, and does not use them
        "PNDMScheduler",
        "HeunDiscreteScheduler",
        "LMSDiscreteScheduler",
        "DEISMultistepScheduler",
        "DPMSolverMultistepScheduler",
        "UniPCMultistepScheduler",
        "FlowMatchEulerDiscreteScheduler",
        "FlowMatchHeunDiscreteScheduler",
    ],
)
def test_a_plain_sampler_is_kept_and_no_random_number_is_used_up(scheduler):
    state = torch.get_rng_state()
    assert not adds_noise(getattr(diffusers, scheduler)())
    assert torch.equal(torch.get_rng_state(), state)


def test_eta_is_zeroed():
    pipe = tiny("animatediff")
    noise = noise_for(pipe)
    with pytest.warns(UserWarning, match="eta would wash out"):
        video = generate(pipe, noise=noise, eta=1.0, **QUICK).frames
    assert torch.equal(video, generate(pipe, noise=noise, **QUICK).frames)


def test_the_scheduler_comes_back_after_a_failure():
    pipe = tiny("cogvideox-5b")
    pipe.scheduler = noisy = diffusers.CogVideoXDPMScheduler.from_config(pipe.scheduler.config)
    with pytest.raises(ValueError, match="prompt"), pytest.warns(UserWarning, match="wash out"):
        generate(pipe, noise=noise_for(pipe))
    assert pipe.scheduler is noisy
    assert pipe.config["scheduler"][1] == "CogVideoXDPMScheduler"


def test_a_scheduler_scales_unit_noise_once():
    pipe = tiny("animatediff")
    pipe.scheduler = diffusers.EulerDiscreteScheduler.from_config(pipe.scheduler.config)
    seen = []
    pipe.unet.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].std()))
    generate(pipe, noise=noise_for(pipe), **QUICK)
    assert seen[0].item() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("name", "shape", "arguments", "message"),
    [
        ("wan2.1", (3, 16, 4, 8), {}, r"\[T, 4, h, w\], got \[3, 16, 4, 8\]"),
        ("wan2.1", (3, 4, 4, 5), {}, "multiples of 16, got 32x40; .* 32x32 and 32x48"),
        ("wan2.1", (3, 4, 4, 8), {"height": 480}, "height is 480, but the noise is for 32"),
        ("cogvideox-5b", (5, 4, 4, 8), {"num_frames": 9}, "num_frames is 9, .* is for 17"),
        ("cogvideox-5b-i2v", (3, 4, 8, 4), {}, "makes only 32x64, got 64x32"),
        ("cogvideox-5b", (4, 4, 4, 8), {}, "8k\\+1 frames, got 13; .* 9 and 17"),
        ("cogvideox-1.5", (3, 4, 10, 4), {}, "at most 64x80, got 80x32"),
        ("animatediff", (33, 4, 4, 4), {}, "at most 32 frames"),
        ("animatediff", (3, 4, 4, 4), {"image": "a.png"}, "takes no image"),
        ("wan2.1", (3, 4, 4, 8), {"prompt": ["a", "b"]}, "makes 2 videos, and has noise for 1"),
        ("wan2.1", (3, 4, 4, 8), {"latents": torch.ones(1)}, "not both"),
        ("ltx-i2v", (3, 4, 2, 2), {}, "needs its image"),
    ],
)
def test_what_a_pipeline_would_get_wrong_is_refused(name, shape, arguments, message):
    with pytest.raises(ValueError, match=message):
        generate(tiny(name), noise=torch.randn(shape), **QUICK | arguments)


def test_a_length_that_loses_a_learned_embedding_warns():
    with pytest.warns(UserWarning, match="at other than 9 frames"):
        flowwarp.as_latents(torch.randn(5, 4, 4, 8), tiny("cogvideox-5b-i2v"))


@pytest.mark.parametrize("feature", ["free_init", "free_noise"])
def test_features_that_alter_the_noise_are_refused(feature):
    pipe = tiny("animatediff")
    noise = noise_for(pipe)
    getattr(pipe, f"enable_{feature}")()
    with pytest.raises(ValueError, match=f"pipe.disable_{feature}"):
        generate(pipe, noise=noise, **QUICK)


def test_video_to_video_is_refused():
    pipe = diffusers.CogVideoXVideoToVideoPipeline(**tiny("cogvideox-5b").components)
    with pytest.raises(ValueError, match="does not treat latents= as starting noise"):
        generate(pipe, noise=torch.randn(3, 4, 4, 8), **QUICK)


def test_an_image_in_any_form_is_fitted_as_the_clip_is(tmp_path):
    picture = texture(90, 70)
    clip = flowwarp.read_video(write_clip(tmp_path / "clip.mp4", picture[None]), size=SIZE)
    pillow = Image.fromarray(picture.movedim(0, -1).numpy())
    pillow.save(tmp_path / "first.png")
    for form in (picture, picture[None], picture / 255, pillow, [pillow], tmp_path / "first.png"):
        assert torch.equal(sampling.fitted_images(form, SIZE), clip)
    pipe = tiny("wan2.1-i2v")
    noise = noise_for(pipe)
    whole, fitted = (generate(pipe, noise=noise, image=x, **QUICK).frames for x in (pillow, clip))
    assert torch.equal(whole, fitted)


# The command.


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
    speeds = [motion.forward[0, 0].median().item() for motion in arguments["flows"]]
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
    assert (len(arguments["flows"]), arguments["flexti2v"].window) == (2, "late")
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


def test_an_offloaded_vae_is_fed_where_it_computes():
    pipe = tiny("ltx-i2v")
    loading.place(pipe, torch.device("meta"), "sequential", vae_tiling=False)
    assert family_of(pipe).pixels(panning(1, *SIZE, 1)).is_meta


def test_offloading_whole_models_changes_nothing():
    pipe, arguments = tiny("ltx-i2v"), QUICK | {"image": texture(*SIZE)}
    expected = generate(pipe, noise=noise_for(pipe), **arguments).frames
    pipe.enable_model_cpu_offload(device="cpu")
    assert torch.equal(generate(pipe, noise=noise_for(pipe), **arguments).frames, expected)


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
        ("wan2.1", "-o out.gif", "must end in .mp4"),
        ("wan2.1", "--model .", "not a diffusers pipeline's folder"),
        ("wan2.1", "--keyframe first.png", "expected FRAME=IMAGE"),
        ("wan2.1", "--keyframe 9=first.png", "not one of the video's frames"),
        ("wan2.1", "--keyframe 0=absent.png", "absent.png: no such file"),
        ("wan2.1", "--keyframe 0=first.png --keyframe 0=first.png", "has two images"),
        ("wan2.1", "--keyframe 0=first.png --swap-share 2", "share must be from 0 to 1"),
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
    monkeypatch.setattr(loading.Source, "load", lambda *_: pytest.fail("the weights were loaded"))
    line = f"--motion clip.mp4 --size 32x64 --num-frames 9 --prompt cat -o out.mp4 {flags}"
    with pytest.raises(SystemExit):
        main(["generate", "--model", str(model), *line.split()])
    [error] = capsys.readouterr().err.splitlines()
    assert message in error
    assert sorted(folder.iterdir()) == files


def test_pickled_weights_are_not_opened(tmp_path):
    pipe = tiny("wan2.1")
    pipe.save_pretrained(tmp_path)
    weights = tmp_path / "transformer/diffusion_pytorch_model.safetensors"
    torch.save(pipe.transformer.state_dict(), weights.with_suffix(".bin"))
    weights.unlink()
    with pytest.raises(OSError, match="safetensors"):
        flowwarp.diffusion.load_pipeline(tmp_path)


def test_frames_keep_their_levels_and_nan_is_an_error():
    output = diffusers.utils.BaseOutput(frames=torch.tensor([[0, 0.5, 1]]))
    assert sampling.frames_of(output).tolist() == [0, 128, 255]
    with pytest.raises(RuntimeError, match="NaN"):
        sampling.frames_of(diffusers.utils.BaseOutput(frames=torch.tensor([[torch.nan]])))
