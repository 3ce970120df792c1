"""`restyle` and its command, on tiny real image pipelines."""

import gc
import itertools
import weakref

import diffusers
import pytest
import torch
from samples import assert_white, correlation, panning, uniform, write_clip
from tiny_pipelines import (
    NO_CHECKER,
    image_unet,
    stable_diffusion_parts,
    t5,
    text_to_image,
    tiny,
    unconditional,
)

import flowwarp
from flowwarp.cli import main
from flowwarp.diffusion import restyle
from flowwarp.diffusion.restyling import framewise
from flowwarp.media.video import frame_times
from flowwarp.metrics import warping_error

CLIP = panning(3, 32, 64, 8)  # a latent cell a frame


def unet(**changes):
    return diffusers.UNet2DConditionModel.from_config(image_unet().config, **changes)


def image_to_image():
    parts = stable_diffusion_parts() | {"scheduler": diffusers.DDPMScheduler(steps_offset=1)}
    return diffusers.StableDiffusionImg2ImgPipeline(unet=unet(), **parts, **NO_CHECKER)


def conditioned():
    parts = stable_diffusion_parts() | NO_CHECKER
    return diffusers.StableDiffusionInstructPix2PixPipeline(unet=unet(in_channels=8), **parts)


def upscaling():
    model = unet(in_channels=6, out_channels=6, class_embed_type="timestep", sample_size=128)
    return diffusers.IFSuperResolutionPipeline(
        **t5(),
        unet=model,
        scheduler=diffusers.DDPMScheduler(variance_type="learned_range"),
        image_noising_scheduler=diffusers.DDPMScheduler(),
        watermarker=None,
        **NO_CHECKER,
    )


PROMPTED = {"prompt": "a cat", "num_inference_steps": 2}
# Each with its arguments, and the shape of each draw that it makes for a frame.
PIPELINES = {
    "unconditional": (unconditional, {"num_inference_steps": 4, "eta": 1.0}, [(1, 3, 32, 64)] * 3),
    "image to image": (image_to_image, PROMPTED | {"strength": 1.0}, [(1, 4, 4, 8)] * 4),
    "conditioned": (conditioned, PROMPTED, [(1, 4, 4, 8)]),
    "upscaling": (upscaling, PROMPTED | {"clean_caption": False}, [(1, 3, 32, 64)] * 3),
}


@pytest.fixture
def draws(monkeypatch):
    made, draw = [], framewise.WarpedDraws.draw
    monkeypatch.setattr(framewise.WarpedDraws, "draw", lambda *a: made.append(draw(*a)) or made[-1])
    return made


@pytest.mark.parametrize("name", PIPELINES)
def test_every_draw_has_a_field_of_its_own_that_follows_the_clip(name, draws):
    build, arguments, shapes = PIPELINES[name]
    pipe = build()
    pipe.set_progress_bar_config(disable=True)
    options = arguments | {"size": (8, 16) if name == "upscaling" else None, "seed": 1}
    frames = torch.stack(list(restyle(pipe, CLIP, **options)))
    assert frames.shape == CLIP.shape
    assert [tuple(draw.shape) for draw in draws] == shapes * 3
    first, second, shift = draws[: len(shapes)], draws[len(shapes) :], shapes[0][-1] // 8
    for before, after in zip(first, second, strict=False):
        assert (
            torch.cosine_similarity(after[..., shift:].flatten(), before[..., :-shift].flatten(), 0)
            > 0.8
        )
    assert all(abs(correlation(a, b)) < 0.35 for a, b in itertools.combinations(first, 2))
    if name == "unconditional":
        assert_white(torch.cat(draws[-3:]))
    torch.manual_seed(123)  # no draw escapes
    assert torch.equal(torch.stack(list(restyle(pipe, CLIP, **options))), frames)


@pytest.mark.parametrize("name", ["unconditional", "image to image"])
def test_a_still_clip_gives_a_still_video(name):
    build, arguments, _ = PIPELINES[name]
    first, *rest = restyle(build(), CLIP[[0, 0, 0]], **arguments)
    assert all(torch.equal(frame, first) for frame in rest)


def test_conditions_give_each_frame_its_own_arguments():
    pipe, asked = conditioned(), []

    def mirrored(index, image):
        asked.append(index)
        return {"image": image.transpose(0), "prompt": "a cat"}

    given = list(restyle(pipe, CLIP, conditions=mirrored, num_inference_steps=2, seed=0))
    assert asked == [0, 1, 2]
    assert torch.equal(given[0], next(restyle(pipe, CLIP.flip(-1), seed=0, **PROMPTED)))


def test_an_upscaler_is_given_the_clips_own_size(tmp_path):
    path = write_clip(tmp_path / "clip.mp4", panning(1, 8, 24, 1))
    assert next(restyle(upscaling(), path, **PIPELINES["upscaling"][1])).shape == (3, 32, 96)


def test_nan_is_an_error_and_not_a_black_frame():
    pipe = image_to_image()
    pipe.vae.decoder.conv_out.bias.data.fill_(torch.nan)
    with pytest.raises(RuntimeError, match="frame 0: the model gave NaN"):
        next(restyle(pipe, CLIP, **PROMPTED))


def test_a_frame_that_the_safety_checker_blacks_out_is_named():
    pipe, verdicts = image_to_image(), iter([False, True, False])
    pipe.run_safety_checker = lambda image, *_: (image, [next(verdicts)])
    with pytest.warns(UserWarning, match="blacked out frame 1"):
        list(restyle(pipe, CLIP, **PROMPTED))


def test_it_streams(tmp_path, draws):
    path = write_clip(tmp_path / "clip.mp4", panning(40, 32, 32, 1))
    frames = restyle(unconditional(), path, num_inference_steps=2)
    first = weakref.ref(next(frames))
    assert len(draws) == 1

    def tensors_alive_after(count):
        assert sum(1 for _ in itertools.islice(frames, count)) == count
        draws.clear()
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    assert tensors_alive_after(4) == tensors_alive_after(30)
    assert first() is None


def test_warping_error_is_zero_along_true_motion_and_counts_flicker():
    back = uniform(-8, 0, 32, 64).expand(2, -1, -1, -1)
    assert warping_error(CLIP, back) == pytest.approx(0, abs=1e-6)
    flickering = CLIP + torch.tensor([0.0, 3, 0]).view(-1, 1, 1, 1)
    assert warping_error(
        flickering, back.where(back[:, :1] < torch.randn(32, 64) - 8, torch.nan)
    ) == pytest.approx(9, abs=1e-3)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip("clip.mp4", panning(5, 60, 150, 2), fps=10)
    text_to_image().save_pretrained("sd")
    unconditional().save_pretrained("ddpm")
    return tmp_path


@pytest.mark.parametrize(
    ("flags", "size"),
    [("--model sd --prompt cat", (32, 64)), ("--model ddpm --size 16x24", (16, 24))],
)
def test_the_command_keeps_the_clips_length_and_rate(folder, flags, size):
    main(f"restyle clip.mp4 -o out.mp4 --strength 0.5 --steps 4 {flags}".split())
    assert flowwarp.read_video("out.mp4").shape == (5, 3, *size)
    assert frame_times(folder / "out.mp4")[-1] == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model ddpm --prompt cat", "a DDPMPipeline takes no prompt"),
        ("--model ddpm --strength 0", "strength must be over 0"),
        ("--model ddpm --size 17x16", "must be even"),
        ("--model ddpm -o clip.mp4", "this is an input"),
        ("--model wan", "it is a WanPipeline, and no image-to-image pipeline"),
        ("--model sd --steps 1 --prompt cat", "too few steps to take any at strength 0.8"),
        ("--model sd", "needs a prompt"),
    ],
)
def test_an_error_is_one_line_and_leaves_no_output(folder, capsys, flags, message):
    tiny("wan2.1").save_pretrained("wan")
    files = sorted(folder.iterdir())
    capsys.readouterr()
    with pytest.raises(SystemExit):
        main(f"restyle clip.mp4 -o out.mp4 {flags}".split())
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert sorted(folder.iterdir()) == files
