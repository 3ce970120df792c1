"""Keyframes: the tensor functions against the paper's loops, and then on real pipelines."""

import math

import diffusers
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import correlation, texture, uniform
from tiny_pipelines import BUILDERS, SIZE, predict_zero, tiny

import flowwarp
from flowwarp.diffusion import FlexTI2V, generate
from flowwarp.diffusion.families import family_of
from flowwarp.diffusion.sampling import still_latents
from flowwarp.flow.fields import FlowPair
from flowwarp.noise.latents import Plan
from flowwarp.spec import from_layout, to_layout
from flowwarp.steering import flexti2v
from flowwarp.steering.edits import Level
from flowwarp.steering.keyframes import Keyframes, by_latent_frame, moved_along

TEXT_TO_VIDEO = [name for name in BUILDERS if not name.endswith("i2v")]
IMAGES = [texture(*SIZE, seed) for seed in range(3)]
CALL = {"prompt": "cat", "height": SIZE[0], "width": SIZE[1], "num_frames": 17}


def bound_index(m, positions):
    """As (side, image). The paper leaves open a frame that has an image; it gets that one."""
    if m in positions:
        return [(0, positions.index(m))]
    before = [(0, n) for n, p in enumerate(positions) if p < m]
    after = [(1, n) for n, p in enumerate(positions) if p > m]
    return before[-1:] + after[:1]


def algorithm_1(z, x, positions, step, steps, settings, masks):
    """Lines 8 to 24, cell by cell. It checks each given mask's count instead of drawing one."""
    z, (frames, _, height, width) = z.clone(), z.shape
    if settings.replacement:
        for n, p in enumerate(positions):
            z[p] = x[n]
    for m in range(frames):
        for side, n in bound_index(m, positions):
            distance = abs(m - positions[n]) * 15 / max(frames - 1, 1) * settings.dynamic
            length = round((settings.steps - settings.step_decay * distance) * steps / 20, 6)
            t = steps - step  # which counts down from T to 1
            swaps = settings.swapping and (step if settings.window == "early" else t - 1) < length
            share = max(0, settings.share - settings.share_decay * distance) if swaps else 0
            mask = masks[side, m]
            assert abs(mask.sum() - share * height * width) <= 0.5 + 1e-6
            for i in range(height):
                for j in range(width):
                    if mask[i, j]:
                        z[m, :, i, j] = x[n, :, i, j]
    return z


@given(
    st.integers(1, 17).flatmap(
        lambda frames: st.tuples(
            st.just(frames), st.sets(st.integers(0, frames - 1), min_size=1, max_size=4)
        )
    ),
    st.integers(1, 25),
    st.builds(
        FlexTI2V,
        share=st.sampled_from([0.05, 0.3, 1]),
        steps=st.sampled_from([3, 10, 20]),
        window=st.sampled_from(["early", "late"]),
        replacement=st.booleans(),
        swapping=st.sampled_from([True, True, False]),
        dynamic=st.booleans(),
    ),
)
def test_the_edits_are_those_of_the_papers_loops(video, steps, settings):
    frames, positions, cells = video[0], sorted(video[1]), (3, 5)
    bounds = flexti2v.bounding_images(positions, frames)
    counts = flexti2v.swap_counts(settings, bounds.distances, steps, 15)
    is_keyed = (bounds.distances[0] == 0) & settings.replacement
    for step in range(steps):
        z, x = torch.randn(1, frames, 2, *cells), torch.randn(len(positions), 2, *cells)
        images = x[bounds.images][:, None]
        masks = flexti2v.random_masks(counts[step], 1, cells, torch.default_generator)
        ours = flexti2v.swap_patches(flexti2v.replace_frames(z, images, is_keyed), images, masks)
        theirs = algorithm_1(z[0], x, positions, step, steps, settings, masks[:, 0, :, 0])
        assert torch.equal(ours[0], theirs)


def test_the_papers_own_numbers():
    distances = flexti2v.bounding_images([0], 16).distances
    early, late, fine = (
        flexti2v.swap_counts(FlexTI2V(window=window), distances, steps, 1024)
        for window, steps in (("early", 20), ("late", 20), ("early", 40))
    )
    assert early[:, 0, 1].tolist() == [302] * 10 + [0] * 10  # 29.5% while the step is under 9.7
    assert early[:, 0, 15].tolist() == [230] * 6 + [0] * 14  # 22.5% while it is under 5.5
    assert not early[:, 1].any()
    assert torch.equal(late, early.flip(0))
    assert fine[:, 0, 15].count_nonzero() == 11


def test_masks_are_new_each_time_and_favour_no_cell():
    masks = flexti2v.random_masks(torch.full((2, 50), 6), 20, (4, 5), torch.default_generator)
    assert len(masks.view(-1, 20).unique(dim=0)) > 1900
    assert (masks.view(-1, 20).float().mean(0) - 0.3).abs().max() < 0.04


def test_positions_count_video_frames():
    assert by_latent_frame({-1: "d", 4: "b", 0: "a", 5: "c"}, 17, 4) == {
        0: "a",
        1: "b",
        2: "c",
        4: "d",
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keyframes": {17: IMAGES[0]}}, "17 is not one of the video's frames: 0 to 16, or -17"),
        ({"keyframes": {0.5: IMAGES[0]}}, "0.5 is not one of"),
        ({"keyframes": {13: IMAGES[0], -1: IMAGES[1]}}, "13 and -1 fall on .* frames 13 to 16"),
        ({"keyframes": {0: IMAGES}}, "one image"),
        ({"flows": torch.zeros(15, 2, 4, 8)}, r"take flows of shape \[16, 2, H, W\]"),
        ({"keyframes": None, "flows": torch.zeros(16, 2, 4, 8)}, "are for keyframes"),
        ({"keep_scheduler": True}, "cannot be kept"),
        ({"num_frames": 16}, "13 and 17"),
    ],
)
def test_what_cannot_work_is_refused(arguments, message):
    pipe = tiny("wan2.1")
    with pytest.raises(ValueError, match=message):
        generate(pipe, **CALL | {"keyframes": {0: IMAGES[0]}} | arguments)
    assert isinstance(pipe.scheduler, diffusers.UniPCMultistepScheduler)


def test_an_image_to_video_pipeline_is_refused():
    with pytest.raises(ValueError, match="need a text-to-video pipeline"):
        generate(tiny("wan2.1-i2v"), keyframes={0: IMAGES[0]}, **CALL)


def denoised(pipe, steps, **arguments):
    """What the denoiser was shown at each step, its timestep, and the final latents."""
    family, seen = family_of(pipe), []
    shape = family.spec.latent_frames(17), family.spec.latent_size(SIZE)

    def look(_, args, kwargs):
        latents, timestep = args or (kwargs["hidden_states"], kwargs["timestep"])
        seen.append((from_layout(latents.clone(), family.spec, *shape), timestep.max()[None]))

    for name in family.denoisers:
        if getattr(pipe, name, None) is not None:
            getattr(pipe, name).register_forward_pre_hook(look, with_kwargs=True)
    options = {"num_inference_steps": steps, "guidance_scale": 1.0, "output_type": "latent"}
    end = generate(pipe, **CALL | options | arguments).frames
    return seen, from_layout(end, family.spec, *shape)


@pytest.mark.parametrize("name", TEXT_TO_VIDEO)
@pytest.mark.parametrize("positions", [[8], [0, -1], [0, 8, 16]])
def test_every_family_is_shown_each_image_at_each_steps_noise_level(name, positions):
    pipe, keyframes = tiny(name), dict(zip(positions, IMAGES, strict=False))
    family, scheduler = family_of(pipe), pipe.scheduler
    seen, end = denoised(pipe, 4, keyframes=keyframes, prompt=["cat"] * 8)
    assert pipe.scheduler is scheduler
    draws = []
    for latent, image in by_latent_frame(keyframes, 17, family.spec.temporal).items():
        clean = still_latents(family, image, end.shape[1])[None].expand_as(end)
        torch.testing.assert_close(end[:, latent], clean[:, latent])
        for latents, timestep in seen:
            noising, blank = family.noising(clean), torch.zeros_like(clean)
            signal = noising.apply(clean, blank, timestep.view(1))[0]
            scale = noising.apply(blank, blank + 1, timestep.view(1))[0]
            draws.append(((latents - signal) / scale)[:, latent].flatten())
    covariances = torch.cov(torch.stack(draws), correction=0)
    assert (covariances - torch.eye(len(draws))).abs().max() < 5 * (2 / len(draws[0])) ** 0.5


@pytest.mark.parametrize("name", TEXT_TO_VIDEO)
def test_an_edit_survives_the_next_step_under_the_default_scheduler(name):
    """With a model that predicts zero, a step can only scale what it is given."""
    pipe, ends = tiny(name), []
    for part in ("transformer", "transformer_2", "unet"):
        if getattr(pipe, part, None) is not None:
            getattr(pipe, part).register_forward_hook(predict_zero)
    if name == "modelscope":
        watching = {"callback": lambda *given: ends.append(given[-1].clone())}
    else:
        watching = {"callback_on_step_end": lambda *given: ends.append(given[-1]["latents"]) or {}}
    seen, _ = denoised(pipe, 6, keyframes={0: IMAGES[0]}, **watching)
    assert len(ends) == 6
    for (shown, _), after in zip(seen, ends, strict=True):
        laid = to_layout(shown, family_of(pipe).spec)
        assert torch.cosine_similarity(laid.flatten(), after.flatten(), 0) > 0.9999


def test_it_starts_from_one_noise_in_every_frame_or_from_the_given_one():
    alone = {"keyframes": {0: IMAGES[0]}, "flexti2v": FlexTI2V(swapping=False)}
    [(start, _)], _ = denoised(tiny("wan2.1"), 1, **alone)
    assert all(torch.equal(frame, start[0, 1]) for frame in start[0, 2:])
    noise = torch.randn(5, 4, 4, 8)
    [(start, _)], _ = denoised(tiny("wan2.1"), 1, noise=noise, **alone)
    assert torch.equal(start[0, 1:], noise[1:])
    [(start, _)], _ = denoised(tiny("wan2.1"), 1, noise=noise, keyframes={0: IMAGES[0]})
    swapped = (start[0] != noise).sum(1).flatten(1)
    assert set(swapped.unique().tolist()) == {0, 4}  # whole cells
    assert swapped.count_nonzero(1).tolist() == [32, 9, 8, 8, 7]


def test_without_inversion_the_images_go_in_clean():
    pipe = tiny("wan2.1")
    settings = FlexTI2V(inversion=False, swapping=False)
    [(start, _)], end = denoised(pipe, 1, keyframes={0: IMAGES[0]}, flexti2v=settings)
    assert torch.equal(start[:, 0], end[:, 0])
    assert abs(correlation(start[:, 1], start[:, 2])) < 0.3


def test_a_generator_repeats_a_video_and_leaves_global_state_alone():
    state, flows = torch.get_rng_state(), uniform(2, 0, *SIZE).expand(16, -1, -1, -1)
    ends = [
        denoised(
            tiny("wan2.1"),
            2,
            keyframes={0: IMAGES[0]},
            flows=flows,
            generator=torch.Generator().manual_seed(seed),
        )[1]
        for seed in (1, 1, 2)
    ]
    assert torch.equal(ends[0], ends[1])
    assert not torch.equal(ends[0], ends[2])
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", ["cogvideox-1.5", "ltx", "modelscope"])
def test_keyframes_with_motion_run_in_bf16(name):
    pipe, flows = tiny(name).to(torch.bfloat16), uniform(0.5, 0, 8, 16).expand(16, -1, -1, -1)
    noise = flowwarp.warp_flows(flows, family_of(pipe).spec, size=SIZE)
    options = {"prompt": "cat", "num_inference_steps": 2, "output_type": "pt"}
    video = generate(pipe, noise=noise, flows=flows, keyframes={4: IMAGES[0]}, **options).frames
    assert video.shape == (1, 17, 3, *SIZE)
    assert video.isfinite().all()


def test_a_later_image_is_encoded_as_a_later_frame_of_a_still_clip():
    family = family_of(tiny("wan2.1"))
    whole = family.encode(IMAGES[0].expand(1, 9, -1, -1, -1))[0]
    torch.testing.assert_close(still_latents(family, IMAGES[0], 3), whole[[0, 1, 1]])


RIGHTWARD = [FlowPair(uniform(8, 0, *SIZE)[None], uniform(-8, 0, *SIZE)[None])] * 4  # a cell a step


def test_a_latent_moves_with_the_flow_both_ways_in_time():
    still = torch.randn(1, 4, 4, 8).expand(5, -1, -1, -1)
    for frame, moved in enumerate(moved_along(still, 2, RIGHTWARD)):
        expected = still[0].roll(frame - 2, -1)
        expected[..., slice(0, frame - 2) if frame >= 2 else slice(frame - 2, None)] = math.nan
        torch.testing.assert_close(moved, expected, equal_nan=True)


def test_with_motion_a_swapped_cell_is_the_keyframes_own_moved_with_its_noise():
    family = family_of(tiny("wan2.1"))
    settings = FlexTI2V(share=1, dynamic=False)
    plan = Plan(family.spec, SIZE, 17)
    keyframes = Keyframes(
        plan, {1: still_latents(family, IMAGES[0], 5)}, RIGHTWARD, settings, 20, 1, seed=0
    )
    assert keyframes.swaps == [False] * 10 + [True] * 10  # late, since there are flows
    [edited] = keyframes(torch.zeros(1, 5, 4, 4, 8), 10, Level(0.4, 0.6))
    torch.testing.assert_close(edited[3, ..., 2:], edited[1, ..., :-2], atol=1e-4, rtol=0)
    assert not edited[3, ..., :2].any()  # which the image does not show
    assert edited[1].std() > 0.3
