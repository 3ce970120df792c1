"""`flowwarp evaluate`, on noise and on clips."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import panning, texture, write_clip
from scipy import stats
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import flowwarp
from flowwarp.cli import main
from flowwarp.media.images import write_png
from flowwarp.metrics import evaluate, ks_test
from flowwarp.metrics.learned import old_checkpoints_allowed
from flowwarp.metrics.likeness import psnr, ssim

SHAPE = ["--size", "160x240", "--num-frames", "9", "--seed", "1"]


@pytest.fixture(autouse=True)
def _clips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    moving = panning(9, 160, 240, 2)
    write_clip("clip.mp4", moving)
    write_clip("still.mp4", moving[[0] * 9])
    write_clip("late.mp4", torch.cat([moving[[0] * 8], moving]))


def printed(capsys, *arguments):
    capsys.readouterr()
    main(["evaluate", *arguments, "--json"])
    return json.loads(capsys.readouterr().out)


def test_noise_is_white_and_follows_its_own_source_alone(capsys):
    main(["warp", "late.mp4", "--start", "1", "-o", "n.safetensors", *SHAPE])
    scores = printed(capsys, "n.safetensors", "--motion", "late.mp4")  # which knows its start
    assert min(scores["morans_i_p"], scores["ks_p"]) > 0.01
    assert scores["variance"] == pytest.approx(1, abs=0.05)
    assert [scores["motion_score"], scores["motion_score_step"]] == pytest.approx([1, 1], abs=0.1)
    assert evaluate("n.safetensors", "late.mp4", start=0)["motion_score"] < -0.5
    assert "motion_score" not in evaluate("n.safetensors")
    main(["evaluate", "n.safetensors"])
    assert "1 for white noise" in capsys.readouterr().out.splitlines()[1]


@pytest.mark.parametrize("output", ["-o n.safetensors", "-o n --format gwtf"])
@pytest.mark.parametrize(
    "flags",
    [
        "--duration 1.9 --fps 8",
        "--duration 2 --fps 8 --num-frames 9",
        "--whole-clip --model ltx --num-frames 9",
    ],
)
def test_noise_remembers_how_it_was_timed(flags, output):
    main(f"warp late.mp4 --size 160x256 {flags} {output}".split())
    assert evaluate(output.split()[1], "late.mp4")["motion_score"] > 0.85


def test_noise_asks_for_the_files_that_it_cannot_remember():
    np.save("depth.npy", np.arange(1, 25).reshape(4, 6))
    main(["warp", "--camera", "truck=0.1", "--depth", "depth.npy", "-o", "n.safetensors", *SHAPE])
    with pytest.raises(ValueError, match="made with --depth; give that too"):
        evaluate("n.safetensors")
    assert evaluate("n.safetensors", depth=Path("depth.npy"))["motion_score"] > 0.8


def test_a_folder_is_at_the_models_rate_and_a_duration_is_rounded_as_generate_does():
    Path("frames").mkdir()
    for index, frame in enumerate(flowwarp.read_video("late.mp4")[:13]):
        write_png(Path(f"frames/{index}.png"), frame.movedim(0, -1).contiguous().numpy())
    assert evaluate("frames", "late.mp4")["psnr"] == 100
    assert evaluate("frames", "late.mp4", duration=1.9, fps=8)["psnr"] == 100
    with pytest.warns(UserWarning, match="clip.mp4 is shorter than frames"):
        evaluate("frames", "clip.mp4")


@pytest.mark.parametrize(("gamma", "score"), [(0, 1), (0.5, 0.75), (1, 0)])
def test_degradation_lowers_the_score_as_it_should(gamma, score):
    main(
        [
            "warp",
            "--camera",
            "truck=0.1",
            "--degradation",
            str(gamma),
            "-o",
            "n.safetensors",
            *SHAPE,
        ]
    )
    assert evaluate("n.safetensors", camera="truck=0.1")["motion_score"] == pytest.approx(
        score, abs=0.2
    )


def test_noise_that_was_resized_is_not_white():
    blurred = torch.nn.functional.interpolate(torch.randn(3, 4, 8, 8), (16, 16), mode="bilinear")
    flowwarp.save_noise("n.safetensors", blurred)
    scores = evaluate("n.safetensors")
    assert max(scores["morans_i_p"], scores["ks_p"]) < 1e-4


def test_a_clip_against_itself_a_still_and_flicker(capsys):
    same = printed(capsys, "clip.mp4", "--motion", "clip.mp4")
    assert (same["flow_error"], same["psnr"]) == (0, 100)
    assert [same["ssim"], same["flow_size"]] == pytest.approx([1, 2], abs=0.05)
    assert same["warping_error"] < 1
    assert evaluate("clip.mp4") == {"warping_error": same["warping_error"]}
    assert evaluate("clip.mp4", "late.mp4", start=1) == same
    still = evaluate("still.mp4", "clip.mp4")
    assert still["flow_error"] == still["flow_size"]
    assert still["warping_error"] > 100
    assert still["psnr"] < 30


def test_a_clip_against_flows_and_a_camera_move():
    np.save("flows.npy", np.full((8, 160, 240, 2), (2.0, 0.0)))
    scores = evaluate("clip.mp4", "flows.npy")
    assert scores.keys() == {"flow_error", "flow_size", "warping_error"}
    assert scores["flow_error"] < 0.1
    assert evaluate("clip.mp4", camera=f"truck={16 / 207.85}")["flow_error"] == pytest.approx(
        4, abs=0.1
    )


@given(st.integers(11, 40), st.integers(11, 40), st.integers(1, 60))
def test_psnr_and_ssim_are_scikit_images(height, width, grain):
    first = texture(height, width).movedim(0, -1).contiguous().numpy()
    second = (
        (first + np.random.default_rng(0).normal(9, grain, first.shape)).clip(0, 255).astype("u1")
    )
    wanted = structural_similarity(
        first, second, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    assert ssim(first, second) == pytest.approx(wanted, abs=1e-4)
    assert psnr(first, second) == pytest.approx(peak_signal_noise_ratio(first, second))


@given(st.integers(10, 200), st.floats(0.9, 1.1))
def test_the_ks_test_is_scipys(side, scale):
    noise = torch.randn(side, side, dtype=torch.float64, generator=torch.manual_seed(side)) * scale
    wanted = stats.kstest(noise.flatten(), "norm")
    assert ks_test(noise) == pytest.approx((wanted.statistic, wanted.pvalue), abs=0.01)


def test_lpips_is_the_librarys(tmp_path, monkeypatch):
    """With an untrained network in the place of its download."""
    import torchvision
    from torchmetrics.functional.image.lpips import learned_perceptual_image_patch_similarity

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (cache := tmp_path / "hub/checkpoints").mkdir(parents=True)
    name = Path(torchvision.models.SqueezeNet1_1_Weights.DEFAULT.url).name
    torch.save(torchvision.models.squeezenet1_1().state_dict(), cache / name)
    pair = (flowwarp.read_video(name) / 127.5 - 1 for name in ("still.mp4", "clip.mp4"))
    with old_checkpoints_allowed():
        wanted = float(learned_perceptual_image_patch_similarity(*pair, "squeeze"))
    assert wanted > 0.001
    assert evaluate("still.mp4", "clip.mp4", lpips="squeeze")["lpips"] == pytest.approx(
        wanted, rel=1e-3
    )


def test_clips_scores_are_its_cosines(capsys):
    import transformers

    sizes = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    words = {"<|startoftext|>": 0, "<|endoftext|>": 1, "a</w>": 2}
    text = sizes | {"vocab_size": 3, "bos_token_id": 0, "eos_token_id": 1}
    config = transformers.CLIPConfig(text_config=text, vision_config=sizes, projection_dim=8)
    model = transformers.CLIPModel(config).eval()
    tokenizer = transformers.CLIPTokenizer(words, [], model_max_length=77)
    processor = transformers.CLIPProcessor(transformers.CLIPImageProcessor(), tokenizer)
    for part in (model, processor):
        part.save_pretrained("clip")
    frames = list(flowwarp.read_video("clip.mp4"))
    with torch.no_grad():
        output = model(**processor(text="a", images=frames, return_tensors="pt"))
    images = output.image_embeds
    wanted = {
        "clip_text": (images @ output.text_embeds[0]).mean(),
        "clip_frames": (images[1:] * images[:-1]).sum(1).mean(),
        "clip_image": (images @ images[0]).mean(),
    }
    scores = printed(
        capsys, *["clip.mp4", "--motion", "still.mp4", "--clip-model", "clip", "--prompt", "a"]
    )
    assert {name: scores[name] for name in wanted} == pytest.approx(
        {name: float(value) for name, value in wanted.items()}, abs=1e-4
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.mp4", "absent.mp4: no such file"),
        ("clip.mp4 --prompt cat", "name its model too"),
        ("clip.mp4 --lpips alex", "needs a clip or a scene"),
        ("n.safetensors", "n.safetensors: the noise is constant"),
        ("n.safetensors --lpips alex", "it is noise"),
    ],
)
def test_what_cannot_be_scored_is_explained(capsys, arguments, message):
    flowwarp.save_noise("n.safetensors", torch.zeros(1, 1, 4, 4))
    with pytest.raises(SystemExit):
        main(["evaluate", *arguments.split()])
    assert message in capsys.readouterr().err
