"""A real diffusers pipeline of each kind that flowwarp serves, tiny and with random weights."""

import copy
import functools

import diffusers
import peft
import safetensors.torch
import tokenizers
import torch
import transformers

from flowwarp.diffusion.families import family_of
from flowwarp.diffusion.training.learner import TARGETS

WORDS = ["<pad>", "</s>", "<unk>", "<image>", "<|end_header_id|>", "a", "red", "blue", "cat"]
TEXT = 8  # the width of every text encoder
SIZE, FRAMES = (32, 64), 9  # what each can make


def tokenizer():
    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>")
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A </s>", special_tokens=[("</s>", 1)]
    )
    core.add_special_tokens(WORDS[:5])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="</s>", model_max_length=77
    )


LAYERS = {"hidden_size": TEXT, "intermediate_size": 8, "num_attention_heads": 2}
TOKENS = {"vocab_size": len(WORDS), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}


def t5(kind="T5"):
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=len(WORDS), d_model=TEXT, d_kv=4, d_ff=8, num_layers=1, num_heads=1
    )
    encoder = getattr(transformers, f"{kind}EncoderModel")(config).eval()
    return {"text_encoder": encoder, "tokenizer": tokenizer()}


def clip_text():
    config = transformers.CLIPTextConfig(num_hidden_layers=1, **LAYERS, **TOKENS)
    return transformers.CLIPTextModel(config)


def clip_vision(side):
    config = transformers.CLIPVisionConfig(
        num_hidden_layers=2, image_size=side, patch_size=1, **LAYERS
    )
    return config, transformers.CLIPImageProcessor(size={"shortest_edge": side}, crop_size=side)


def cogvideox(image=False, patch_size_t=None, rotary=True):
    transformer = diffusers.CogVideoXTransformer3DModel(
        num_attention_heads=1,
        attention_head_dim=16,
        in_channels=8 if image else 4,
        out_channels=4,
        time_embed_dim=4,
        ofs_embed_dim=4 if image and patch_size_t else None,
        text_embed_dim=TEXT,
        num_layers=1,
        sample_height=4 if image and not patch_size_t else 8,
        sample_width=8 if image and not patch_size_t else 10,
        sample_frames=FRAMES,
        patch_size_t=patch_size_t,
        use_rotary_positional_embeddings=rotary,
        use_learned_positional_embeddings=image and not patch_size_t,
    )
    vae = diffusers.AutoencoderKLCogVideoX(
        block_out_channels=(4,) * 4,
        latent_channels=4,
        layers_per_block=1,
        norm_num_groups=2,
        scaling_factor=0.7,
        invert_scale_latents=bool(patch_size_t),
    )
    with torch.no_grad():  # no variance, since the pipeline samples where training takes the mean
        vae.encoder.conv_out.conv.bias[4:] = -100
    scheduler = diffusers.CogVideoXDDIMScheduler(
        prediction_type="v_prediction", rescale_betas_zero_snr=True, timestep_spacing="trailing"
    )
    kind = diffusers.CogVideoXImageToVideoPipeline if image else diffusers.CogVideoXPipeline
    return kind(**t5(), vae=vae, transformer=transformer, scheduler=scheduler)


def wan(image=False, version="2.1", channels=4):
    sees_image = image and version == "2.1"

    def transformer():
        return diffusers.WanTransformer3DModel(
            num_attention_heads=1,
            attention_head_dim=12,
            in_channels=2 * channels + 4 if image and version != "5b" else channels,
            out_channels=channels,
            text_dim=TEXT,
            freq_dim=8,
            ffn_dim=8,
            num_layers=1,
            rope_max_seq_len=32,
            image_dim=TEXT if sees_image else None,
            added_kv_proj_dim=12 if sees_image else None,
        )

    residual = {"is_residual": True, "in_channels": 12, "out_channels": 12, "patch_size": 2}
    shape = {"dim_mult": [1] * 3, "temperal_downsample": [True] * 2, **residual}
    vae = diffusers.AutoencoderKLWan(
        base_dim=4,
        z_dim=channels,
        num_res_blocks=1,
        latents_mean=[0.1, -0.2, 0.3, 0] * (channels // 4),
        latents_std=[0.5, 2, 1.5, 1] * (channels // 4),
        **(shape if version == "5b" else {"dim_mult": [1] * 4}),
    )
    scheduler = diffusers.UniPCMultistepScheduler(
        prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0
    )
    parts = {"vae": vae, "transformer": transformer(), "scheduler": scheduler, **t5("UMT5")}
    if version == "a14b":
        parts |= {"transformer_2": transformer(), "boundary_ratio": 0.875}
    if sees_image:
        config, processor = clip_vision(2)
        encoder = transformers.CLIPVisionModel(config)
        parts |= {"image_encoder": encoder, "image_processor": processor}
    kind = diffusers.WanImageToVideoPipeline if image else diffusers.WanPipeline
    return kind(**parts, expand_timesteps=version == "5b")


def hunyuan(condition=None):
    transformer = diffusers.HunyuanVideoTransformer3DModel(
        in_channels=9 if condition == "latent_concat" else 4,
        out_channels=4,
        num_attention_heads=1,
        attention_head_dim=12,
        num_layers=1,
        num_single_layers=1,
        num_refiner_layers=1,
        text_embed_dim=TEXT,
        pooled_projection_dim=TEXT,
        rope_axes_dim=(4, 4, 4),
        guidance_embeds=condition != "latent_concat",
        image_condition_type=condition,
    )
    vae = diffusers.AutoencoderKLHunyuanVideo(
        latent_channels=4, block_out_channels=(4,) * 4, layers_per_block=1, norm_num_groups=2
    )
    parts = {
        "transformer": transformer,
        "vae": vae,
        "scheduler": diffusers.FlowMatchEulerDiscreteScheduler(shift=7.0),
        "tokenizer": tokenizer(),
        "text_encoder_2": clip_text(),
        "tokenizer_2": tokenizer(),
    }
    llama = transformers.LlamaConfig(num_hidden_layers=3, **LAYERS, **TOKENS)
    if condition is None:
        return diffusers.HunyuanVideoPipeline(text_encoder=transformers.LlamaModel(llama), **parts)
    vision, processor = clip_vision(24)  # 576 tokens, as the prompt's template expects
    llava = transformers.LlavaConfig(
        vision_config=vision, text_config=llama, image_token_index=3, pad_token_id=0
    )
    # The template has the image at token 5 of Llama's tokenizer.
    parts["tokenizer"].add_tokens(["<|start_header_id|>", "<|eot_id|>"], special_tokens=True)
    llama.vocab_size += 2
    parts["tokenizer"].backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="</s> </s> $A", special_tokens=[("</s>", 1)]
    )
    encoder = transformers.LlavaForConditionalGeneration(llava)
    return diffusers.HunyuanVideoImageToVideoPipeline(
        text_encoder=encoder, image_processor=processor, **parts
    )


def ltx(image=False):
    transformer = diffusers.LTXVideoTransformer3DModel(
        in_channels=4,
        out_channels=4,
        num_attention_heads=1,
        attention_head_dim=12,
        cross_attention_dim=12,
        num_layers=1,
        caption_channels=TEXT,
    )
    vae = diffusers.AutoencoderKLLTXVideo(
        latent_channels=4,
        block_out_channels=(4,) * 4,
        decoder_block_out_channels=(4,) * 4,
        layers_per_block=(1,) * 5,
        decoder_layers_per_block=(1,) * 5,
        spatio_temporal_scaling=(True, True, False, False),
        decoder_spatio_temporal_scaling=(True, True, False, False),
        patch_size=4,
    )
    with torch.no_grad():
        vae.latents_mean.copy_(torch.tensor([0.1, -0.2, 0.3, 0]))
        vae.latents_std.copy_(torch.tensor([0.5, 2, 1.5, 1]))
        vae.encoder.conv_out.conv.bias[4:] = -100
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(
        use_dynamic_shifting=True, base_shift=0.95, max_shift=2.05, base_image_seq_len=1024
    )
    kind = diffusers.LTXImageToVideoPipeline if image else diffusers.LTXPipeline
    return kind(**t5(), vae=vae, transformer=transformer, scheduler=scheduler)


UNET = {"layers_per_block": 1, "sample_size": 4, "cross_attention_dim": TEXT}


def stable_diffusion_parts():
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(4,) * 4,
        norm_num_groups=2,
    )
    scheduler = diffusers.DDIMScheduler(clip_sample=False, steps_offset=1)
    return {
        "vae": vae,
        "scheduler": scheduler,
        "text_encoder": clip_text(),
        "tokenizer": tokenizer(),
    }


def image_unet():
    return diffusers.UNet2DConditionModel(
        block_out_channels=(8, 8),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        norm_num_groups=2,
        attention_head_dim=2,
        **UNET,
    )


NO_CHECKER = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}


def text_to_image():
    parts = stable_diffusion_parts() | NO_CHECKER
    return diffusers.StableDiffusionPipeline(unet=image_unet(), **parts)


def unconditional():
    blocks = {"down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
    model = diffusers.UNet2DModel(32, block_out_channels=(8, 8), norm_num_groups=2, **blocks)
    return diffusers.DDPMPipeline(model, diffusers.DDPMScheduler())


def motion_adapter():
    return diffusers.MotionAdapter(
        block_out_channels=(8, 8),
        motion_layers_per_block=1,
        motion_norm_num_groups=2,
        motion_num_attention_heads=2,
    )


def animatediff():
    parts = {"unet": image_unet(), "motion_adapter": motion_adapter(), **stable_diffusion_parts()}
    return diffusers.AnimateDiffPipeline(**parts)


def modelscope():
    unet = diffusers.UNet3DConditionModel(
        block_out_channels=(8, 8),
        down_block_types=("CrossAttnDownBlock3D", "DownBlock3D"),
        up_block_types=("UpBlock3D", "CrossAttnUpBlock3D"),
        norm_num_groups=2,
        attention_head_dim=4,
        **UNET,
    )
    return diffusers.TextToVideoSDPipeline(unet=unet, **stable_diffusion_parts())


BUILDERS = {
    "cogvideox-2b": lambda: cogvideox(rotary=False),
    "cogvideox-5b": cogvideox,
    "cogvideox-5b-i2v": lambda: cogvideox(image=True),
    "cogvideox-1.5": lambda: cogvideox(patch_size_t=2),
    "cogvideox-1.5-i2v": lambda: cogvideox(image=True, patch_size_t=2),
    "wan2.1": wan,
    "wan2.1-i2v": lambda: wan(image=True),
    "wan2.2-5b": lambda: wan(version="5b"),
    "wan2.2-5b-i2v": lambda: wan(image=True, version="5b"),
    "wan2.2-a14b": lambda: wan(version="a14b"),
    "wan2.2-a14b-i2v": lambda: wan(image=True, version="a14b"),
    "hunyuan": hunyuan,
    "hunyuan-concat-i2v": lambda: hunyuan("latent_concat"),
    "hunyuan-replace-i2v": lambda: hunyuan("token_replace"),
    "ltx": ltx,
    "ltx-i2v": lambda: ltx(image=True),
    "animatediff": animatediff,
    "modelscope": modelscope,
}


@functools.cache
def built(name):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        pipe = BUILDERS[name]()
    for part in pipe.components.values():
        if isinstance(part, torch.nn.Module):
            part.eval()
    pipe.set_progress_bar_config(disable=True)
    return pipe


def tiny(name):
    """A copy to do anything with."""
    return copy.deepcopy(built(name))


def lora_file(path, name, prefix=None):
    """With no metadata, as the original's have. Gives the pipeline that it came from."""
    family = family_of(tiny(name))
    config = peft.LoraConfig(r=2, lora_alpha=2, target_modules=TARGETS, init_lora_weights=False)
    peft.inject_adapter_in_model(config, family.denoiser)
    weights = peft.get_peft_model_state_dict(family.denoiser)
    prefix = f"{family.denoiser_name}." if prefix is None else prefix
    safetensors.torch.save_file({prefix + key: value for key, value in weights.items()}, path)
    return family.pipe


def predict_zero(_model, _inputs, output):
    """A forward hook."""
    output[0].zero_()


QUICK = {"prompt": "a cat", "num_inference_steps": 2, "output_type": "pt"}
