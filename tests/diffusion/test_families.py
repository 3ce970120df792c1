"""Each adapter against its real pipeline, from which it must not differ in training or sampling."""

import diffusers
import pytest
import torch
from samples import panning
from tiny_pipelines import BUILDERS, FRAMES, SIZE, tiny

import flowwarp
from flowwarp.diffusion import generate
from flowwarp.diffusion.families import all_families, family_of
from flowwarp.spec import to_layout

CLIP = panning(FRAMES, *SIZE, 1)
each_pipeline = pytest.mark.parametrize("name", BUILDERS)


def call(family, noise, **arguments):
    image = CLIP[0] if family.takes_image else None
    defaults = {"prompt": "a red cat", "num_inference_steps": 2, "output_type": "pt"}
    return generate(family.pipe, noise=noise, image=image, **defaults | arguments).frames


def watch(model):
    """The arguments of each call to come."""
    calls, names = [], ("sample", "timestep")
    model.register_forward_pre_hook(
        lambda _, args, kwargs: calls.append(dict(zip(names, args, strict=False)) | kwargs),
        with_kwargs=True,
    )
    return calls


def test_every_adapter_has_a_tiny_pipeline():
    assert {type(family_of(tiny(name))) for name in BUILDERS} == set(all_families())


@each_pipeline
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
def test_warped_noise_decides_the_video(name, dtype):
    family = family_of(tiny(name).to(dtype))
    first, other = (flowwarp.warp_video(CLIP, family.spec, seed=seed) for seed in (1, 2))
    video = call(family, first)
    dropped = 4 if name == "hunyuan-concat-i2v" else 0
    assert video.shape == (1, FRAMES - dropped, 3, *SIZE)
    assert video.isfinite().all()
    assert not torch.equal(call(family, other), video)
    if dtype == torch.float32:
        torch.testing.assert_close(call(family, first), video, atol=1e-4, rtol=0)


def loss_of(family, frames, noise, captions, quantiles):
    return family.loss(family.denoiser, *family.prepare(frames, captions), noise, quantiles)


@each_pipeline
def test_training_calls_the_denoiser_as_the_pipeline_does(name):
    family = family_of(tiny(name))
    noise = flowwarp.warp_video(CLIP, family.spec, seed=1)[None]
    calls = watch(family.denoiser)
    call(family, noise, guidance_scale=1.0)
    theirs = calls[0]
    if name.startswith("hunyuan-"):  # which mixes a thousandth of the image into the noise
        noise = noise.lerp(family.encode(CLIP[None, :1]), 0.001)
    if family.holds_first_latent:
        noise = family.with_first_latent(noise, CLIP[:1])
    with torch.no_grad():
        conditions = family.condition(["a red cat"], CLIP[:1], noise)
        ours = family.inputs(noise, theirs["timestep"].max()[None], conditions)

    theirs["timestep"] = theirs["timestep"].reshape(ours["timestep"].shape)
    del theirs["return_dict" if "return_dict" in theirs else "added_cond_kwargs"]
    given = [{k: v for k, v in inputs.items() if v is not None} for inputs in (ours, theirs)]
    torch.testing.assert_close(*given, atol=1e-4, rtol=1e-4)


@each_pipeline
def test_clean_latents_are_on_the_scale_that_the_pipeline_decodes(name, monkeypatch):
    family = family_of(tiny(name))
    clean, vae = family.encode(CLIP[None]), family.pipe.vae
    received, decode = [], vae.decode
    monkeypatch.setattr(vae, "decode", lambda z, *a, **k: received.append(z) or decode(z, *a, **k))

    def replace(*arguments):
        latents = arguments[-1]
        (latents["latents"] if isinstance(latents, dict) else latents).copy_(
            to_layout(clean, family.spec)
        )
        return {}

    hook = "callback" if name == "modelscope" else "callback_on_step_end"
    call(family, torch.randn_like(clean), **{hook: replace})
    pixels = CLIP / 127.5 - 1
    by_frame = name in ("animatediff", "modelscope")
    encoded = vae.encode(pixels if by_frame else pixels.transpose(0, 1)[None]).latent_dist.mode()
    torch.testing.assert_close(torch.cat(received), encoded, atol=1e-4, rtol=1e-4)


@each_pipeline
def test_a_denoiser_that_gives_the_target_leads_the_sampler_to_the_clean_latents(name):
    family = family_of(tiny(name))
    clean = family.encode(CLIP[None])
    noise, noising = torch.randn_like(clean), family.noising(clean)
    scheduler = family.plain_scheduler()
    scheduler.set_timesteps(20, **({"mu": 1.0} if name.startswith("ltx") else {}))
    sample, _ = noising.apply(clean, noise, scheduler.timesteps[:1])
    for timestep in scheduler.timesteps:
        noisy, target = noising.apply(clean, noise, timestep[None])
        torch.testing.assert_close(sample, noisy, atol=1e-3, rtol=1e-3)
        sample = scheduler.step(target, timestep, sample, return_dict=False)[0].float()
    torch.testing.assert_close(sample, clean, atol=1e-3, rtol=1e-3)


@each_pipeline
def test_a_batch_has_the_mean_loss_of_its_items(name):
    family = family_of(tiny(name))
    frames = torch.stack([CLIP, CLIP.flip(-1)])
    noise = flowwarp.warp_video(frames, family.spec)
    items = frames, noise, ["a red cat", ""], torch.tensor([0.2, 0.9])
    with torch.no_grad():
        alone = [loss_of(family, *(x[i : i + 1] for x in items)) for i in range(2)]
        torch.testing.assert_close(loss_of(family, *items), sum(alone) / 2)


@pytest.mark.parametrize("name", ["wan2.2-5b-i2v", "hunyuan-replace-i2v", "ltx-i2v"])
def test_a_first_latent_that_is_the_image_takes_no_noise_and_no_loss(name):
    family = family_of(tiny(name))
    noise = flowwarp.warp_video(CLIP[None], family.spec)
    changed = torch.cat([9 * noise[:, :1], noise[:, 1:]], 1)
    losses = [
        loss_of(family, CLIP[None], given, ["a cat"], torch.tensor([0.5]))
        for given in (noise, changed)
    ]
    assert losses[0] == losses[1]
    image = to_layout(family.encode(CLIP[None, :1]), family.spec)
    latents = call(family, noise, output_type="latent")
    first = latents[:, : image.shape[1]] if name == "ltx-i2v" else latents[:, :, :1]
    torch.testing.assert_close(first, image, atol=1e-4, rtol=1e-4)


def test_each_of_two_transformers_trains_on_the_timesteps_that_it_samples():
    pipe, quantiles = tiny("wan2.2-a14b"), torch.linspace(0, 0.9999, 101)
    high, low = (
        family_of(pipe, name).noising(None).timesteps(quantiles)
        for name in ("transformer", "transformer_2")
    )
    assert [high.min(), low.max()] == pytest.approx([875, 875], abs=0.1)
    assert high.max() > 980
    assert low.min() == 0
    with pytest.raises(ValueError, match="no transformer_2, only transformer"):
        family_of(tiny("wan2.1"), "transformer_2")


@pytest.mark.parametrize("name", ["wan2.1", "hunyuan", "ltx"])
def test_half_of_the_training_timesteps_lie_in_each_half_of_sampling(name):
    family = family_of(tiny(name))
    noise = flowwarp.warp_video(CLIP[None], family.spec)
    call(family, noise, num_inference_steps=100, guidance_scale=1.0, output_type="latent")
    median = family.noising(noise).timesteps(torch.tensor([0.5]))
    assert median.item() == pytest.approx(family.pipe.scheduler.timesteps[50].item(), abs=2)


def test_ltx_tokens_are_packed_as_diffusers_packs_them():
    noise = torch.randn(3, 128, 4, 5)
    packed = diffusers.LTXPipeline._pack_latents(noise.transpose(0, 1)[None])
    assert torch.equal(flowwarp.as_latents(noise, "ltx"), packed)
