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
