"""`generate`, on tiny real pipelines."""

import diffusers
import pytest
import torch
from PIL import Image
from samples import panning, texture, write_clip
from tiny_pipelines import (
    FRAMES,
    QUICK,
    SIZE,
    predict_zero,
    tiny,
)

import flowwarp
from flowwarp.diffusion import generate, loading, sampling
from flowwarp.diffusion.families import family_of
from flowwarp.diffusion.schedulers import adds_noise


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


def test_an_offloaded_vae_is_fed_where_it_computes():
    pipe = tiny("ltx-i2v")
    loading.Placement(device="meta", offload="sequential").place(pipe)
    assert family_of(pipe).pixels(panning(1, *SIZE, 1)).is_meta


def test_offloading_whole_models_changes_nothing():
    pipe, arguments = tiny("ltx-i2v"), QUICK | {"image": texture(*SIZE)}
    expected = generate(pipe, noise=noise_for(pipe), **arguments).frames
    pipe.enable_model_cpu_offload(device="cpu")
    assert torch.equal(generate(pipe, noise=noise_for(pipe), **arguments).frames, expected)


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
