import pytest
import torch

from flowwarp import LatentSpec, as_latents


@pytest.mark.parametrize(
    ("model", "channels", "shape", "at"),
    [
        ("cogvideox", 16, (1, 3, 16, 4, 5), (0, 2, 1, 3, 4)),
        ("cogvideox-1.5", 16, (1, 4, 16, 4, 5), (0, 3, 1, 3, 4)),
        ("wan2.1", 16, (1, 16, 3, 4, 5), (0, 1, 2, 3, 4)),
        ("wan2.2-5b", 48, (1, 48, 3, 4, 5), (0, 1, 2, 3, 4)),
        ("hunyuan", 16, (1, 16, 3, 4, 5), (0, 1, 2, 3, 4)),
        ("ltx", 128, (1, 60, 128), (0, 2 * 20 + 3 * 5 + 4, 1)),
        ("animatediff", 4, (1, 4, 3, 4, 5), (0, 1, 2, 3, 4)),
        ("modelscope", 4, (1, 4, 3, 4, 5), (0, 1, 2, 3, 4)),
        (LatentSpec(2, 8, 4), 2, (1, 2, 3, 4, 5), (0, 1, 2, 3, 4)),
    ],
)
def test_each_preset_has_its_pipelines_layout(model, channels, shape, at):
    noise = torch.randn(3, channels, 4, 5)
    latents = as_latents(noise, model)
    assert latents.shape == shape
    assert latents[at] == noise[2, 1, 3, 4]
    assert torch.equal(as_latents(torch.stack([-noise, noise]), model)[1:], latents)


def test_only_an_odd_length_is_padded():
    noise = torch.randn(4, 16, 2, 2)
    assert torch.equal(as_latents(noise, "cogvideox-1.5")[0], noise)
    assert torch.equal(as_latents(noise[1:], "cogvideox-1.5")[0], noise[[1, 1, 2, 3]])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("ltx", r"\[T, 128, h, w\], got \[3, 16, 4, 5\]"),
        (type("FluxPipeline", (), {})(), "cannot tell the latent layout of a FluxPipeline"),
        (type("WanVideoToVideoPipeline", (), {})(), "does not treat latents= as starting noise"),
    ],
)
def test_a_mismatch_is_explained(model, message):
    with pytest.raises(ValueError, match=message):
        as_latents(torch.randn(3, 16, 4, 5), model)


def tiny_cogvideox(diffusers, patch_size_t):
    transformer = diffusers.CogVideoXTransformer3DModel(
        num_attention_heads=2,
        attention_head_dim=16,
        in_channels=4,
        out_channels=4,
        time_embed_dim=2,
        text_embed_dim=8,
        num_layers=1,
        sample_width=4,
        sample_height=4,
        sample_frames=9,
        max_text_seq_length=2,
        patch_size_t=patch_size_t,
        use_rotary_positional_embeddings=True,
    )
    vae = diffusers.AutoencoderKLCogVideoX(
        block_out_channels=(8,) * 4, latent_channels=4, layers_per_block=1, norm_num_groups=2
    )
    return diffusers.CogVideoXPipeline(
        None, None, vae, transformer, diffusers.CogVideoXDDIMScheduler()
    ).to(torch.bfloat16)


def tiny_wan(diffusers):
    transformer = diffusers.WanTransformer3DModel(
        num_attention_heads=2,
        attention_head_dim=12,
        in_channels=4,
        out_channels=4,
        text_dim=8,
        ffn_dim=8,
        num_layers=1,
    )
    vae = diffusers.AutoencoderKLWan(
        base_dim=3,
        z_dim=4,
        dim_mult=[1] * 4,
        num_res_blocks=1,
        latents_mean=[0] * 4,
        latents_std=[1] * 4,
    )
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    return diffusers.WanPipeline(
        tokenizer=None, text_encoder=None, vae=vae, transformer=transformer, scheduler=scheduler
    )


@pytest.mark.long
@pytest.mark.parametrize("family", ["cogvideox", "cogvideox-1.5", "wan"])
def test_a_real_pipeline_makes_the_right_number_of_frames_from_it(family):
    import diffusers

    pipe = (
        tiny_wan(diffusers)
        if family == "wan"
        else tiny_cogvideox(diffusers, 2 if "1.5" in family else None)
    )
    latents = as_latents(torch.randn(3, 4, 4, 4), pipe)
    with pytest.raises(ValueError, match="multiples of 2, got 4x5"):
        as_latents(torch.randn(3, 4, 4, 5), pipe)
    prompt = torch.zeros(1, 2, 8, dtype=pipe.transformer.dtype)
    options = {
        "height": 32,
        "width": 32,
        "num_frames": 9,
        "num_inference_steps": 2,
        "guidance_scale": 1,
    }
    assert pipe(
        latents=latents, prompt_embeds=prompt, output_type="pt", **options
    ).frames.shape == (1, 9, 3, 32, 32)


@pytest.mark.long
def test_ltx_tokens_are_packed_as_diffusers_packs_them():
    import diffusers

    noise = torch.randn(3, 128, 4, 5)
    assert torch.equal(
        as_latents(noise, "ltx"), diffusers.LTXPipeline._pack_latents(noise.transpose(0, 1)[None])
    )
