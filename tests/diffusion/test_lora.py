"""Loading LoRAs: other people's, Go-with-the-Flow's, and ones that do not fit."""

import huggingface_hub
import pytest
import safetensors.torch
import torch
from samples import panning, write_clip
from tiny_pipelines import lora_file, tiny

import flowwarp
from flowwarp.cli import main
from flowwarp.diffusion import generate, load_lora, loading, sampling
from flowwarp.diffusion.families import family_of
from flowwarp.diffusion.lora import RELEASED, find_lora

NOISE = torch.randn(3, 4, 4, 8, generator=torch.Generator().manual_seed(0))


def video(pipe):
    return generate(pipe, noise=NOISE, prompt="cat", num_inference_steps=2, output_type="latent")[0]


@pytest.mark.parametrize("name", ["cogvideox-5b", "wan2.1", "animatediff", "modelscope"])
def test_loras_add_up_at_their_scales(tmp_path, name):
    path = tmp_path / "lora.safetensors"
    expected, pipe = video(lora_file(path, name)), tiny(name)
    assert not torch.allclose(video(pipe), expected, atol=1e-3)
    assert load_lora(pipe, path, scale=0.25).reduction is None
    load_lora(pipe, path, scale=0.75)
    torch.testing.assert_close(video(pipe), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("made_for", "prefix", "used_on", "message"),
    [
        ("cogvideox-5b", "", "cogvideox-5b", "none of its weights belong"),
        ("modelscope", "", "modelscope", "none of its weights belong"),
        ("animatediff", None, "cogvideox-5b", "none of its weights belong"),
        ("wan2.1", None, "cogvideox-5b", "does not fit"),
        ("ltx", None, "cogvideox-5b", "does not fit"),
    ],
)
def test_one_that_does_not_load_is_an_error_even_with_no_weights_in_the_model(
    tmp_path, saved, made_for, prefix, used_on, message
):
    lora_file(path := tmp_path / "lora.safetensors", made_for, prefix)
    for pipe in (tiny(used_on), loading.Pretrained(saved(used_on), False, None).skeleton()):
        with pytest.raises(ValueError, match=f"lora.safetensors: .*{message}"):
            load_lora(pipe, path)


@pytest.mark.parametrize("name", ["cogvideox-5b", "modelscope"])
def test_layers_that_get_no_weights_are_an_error(tmp_path, name):
    lora_file(path := tmp_path / "lora.safetensors", name)
    weights = safetensors.torch.load(path.read_bytes())
    renamed = {key.replace(".weight", ".default.weight"): value for key, value in weights.items()}
    safetensors.torch.save_file(renamed, path)
    with pytest.raises(ValueError, match="do not end as diffusers' do"):
        load_lora(pipe := tiny(name), path)
    torch.testing.assert_close(video(pipe), video(tiny(name)), atol=1e-3, rtol=1e-3)


def test_a_text_encoders_weights_are_tried_and_scaled_too(tmp_path, saved):
    lora_file(path := tmp_path / "lora.safetensors", "animatediff")
    weights, layer = safetensors.torch.load(path.read_bytes()), "encoder.layers.0.self_attn.v_proj"
    for half, shape in (("A", (2, 8)), ("B", (8, 2))):
        weights[f"text_encoder.text_model.{layer}.lora_{half}.weight"] = torch.randn(shape)
    safetensors.torch.save_file(weights, path)
    load_lora(loading.Pretrained(saved("animatediff"), False, None).skeleton(), path)
    load_lora(pipe := tiny("animatediff"), path, scale=0)
    assert set(pipe.get_list_adapters()) == {"unet", "text_encoder"}
    assert torch.equal(video(pipe), video(tiny("animatediff")))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A download cache that holds a tiny LoRA under each released name, and no network."""
    repository = tmp_path / "cache/models--Eyeline-Research--Go-with-the-Flow"
    files = repository / "snapshots" / ("a" * 40)
    files.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(files.name)
    lora_file(blob := repository / "blob", "cogvideox-5b")
    for name in RELEASED:
        (files / f"{name}_lora_weights.safetensors").symlink_to(blob)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return files


@pytest.mark.parametrize(
    ("name", "reduction", "degradation"),
    [
        ("I2V5B_final_i38800_nearest", "nearest", 0.5),
        ("T2V5B_blendnorm_i25000_DATASET_nearest", "nearest", 0.5),
        ("I2V5B_final_i30000", "blend_norm", 0.5),
        ("I2V5B_resum_blendnorm_0degrad_i13600_DATASET", "blend_norm", 0),
    ],
)
def test_a_released_lora_brings_the_noise_that_it_was_trained_on(
    hub, saved, tmp_path, monkeypatch, name, reduction, degradation
):
    file = hub / f"{name}_lora_weights.safetensors"
    assert find_lora(name) == find_lora(file.name) == find_lora(file)
    calls, clip = [], write_clip(tmp_path / "clip.mp4", panning(9, 64, 80, 2))
    monkeypatch.setattr(
        sampling, "generate", lambda pipe, **k: calls.append((pipe, k)) or generate(pipe, **k)
    )
    paths = ["--model", saved("cogvideox-5b"), "--motion", clip, "-o", tmp_path / "out.mp4"]
    main(["generate", *map(str, paths), *f"--lora {name} --prompt a --steps 1 --seed 1".split()])
    [(pipe, arguments)] = calls
    options = {"reduction": reduction, "degradation": degradation, "seed": 1}
    assert torch.equal(
        arguments["noise"], flowwarp.warp_video(clip, family_of(pipe).spec, **options)
    )
    assert pipe.get_active_adapters() == ["flowwarp_0"]
