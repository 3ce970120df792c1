"""A scene's flows against closed forms, and the noise that comes of them."""

import cmath
import math

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Outline
from PIL import Image
from samples import assert_white, correlation, pixels, texture

from flowwarp import LatentSpec, read_video, warp_scene
from flowwarp.metrics import warping_error
from flowwarp.noise.state import NoiseState
from flowwarp.scenes import Camera, CameraKey, Key, Layer, Renderer, Scene
from flowwarp.scenes.layers import fill_polygon
from flowwarp.scenes.tracks import Track

SIZE = HEIGHT, WIDTH = 128, 192
SPEC = LatentSpec(16, 8, 4, size=SIZE)
FOCAL = WIDTH / 2 / math.tan(math.radians(30))
X, Y = pixels(*SIZE).double().numpy() + 0.5
U, V = X - WIDTH / 2, Y - HEIGHT / 2
NEAR = (abs(U) < 40) & (abs(V) < 30)  # the subject, in front of a wall that is four times as far


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(texture(*SIZE).movedim(0, -1).numpy()).save("photo.png")
    np.save("depth.npy", np.where(NEAR, 2.0, 8.0))


def square(left, top, side):
    return [(left, top), (left + side, top), (left + side, top + side), (left, top + side)]


def dragged(polygon, frames=9, **pose):
    return Layer(polygon=polygon, keys=[Key(frame=0), Key(frame=frames - 1, **pose)])


def scene(*layers, frames=9, depth=None, image="photo.png", **pose):
    keys = [CameraKey(frame=0), CameraKey(frame=frames - 1, **pose)] if pose else []
    camera = Camera(depth=depth, keys=keys)
    return Scene(image=image, frames=frames, layers=list(layers), camera=camera)


def flows(scene, first=0, last=8, size=SIZE):
    forward, backward, _ = Renderer(scene, size).motion(first, last)
    return forward[0].numpy(), backward[0].numpy()


def shrunk(mask, by=2):
    return cv2.erode(mask.astype(np.uint8), np.ones((2 * by + 1,) * 2)) > 0


def assert_flow(flow, dx, dy, where=...):
    assert flow[:, where].size
    for found, wanted in zip(flow, (dx, dy), strict=True):
        assert np.abs(found - wanted)[where].max() < 0.01


@given(
    move=st.tuples(st.floats(-30, 30), st.floats(-20, 20)),
    rotate=st.floats(-170, 170),
    scale=st.floats(0.5, 1.6),
    first=st.integers(0, 7),
)
def test_a_layer_moves_turns_and_grows_about_its_middle(move, rotate, scale, first):
    layer = dragged(square(70, 40, 48), move=move, rotate=rotate, scale=scale)

    def pose(frame):  # with y down, multiplying by i turns clockwise
        turn = cmath.rect(1 + (scale - 1) * frame / 8, math.radians(rotate) * frame / 8)
        return complex(94, 64) + complex(*move) * frame / 8, turn

    for flow, frames in zip(flows(scene(layer), first), ((first, 8), (8, first)), strict=True):
        (middle, turn), (new_middle, new_turn) = map(pose, frames)
        drawn = (X + 1j * Y - middle) / turn
        moves = new_middle + drawn * new_turn - (X + 1j * Y)
        reach = np.maximum(abs(drawn.real), abs(drawn.imag))
        assert_flow(flow, moves.real, moves.imag, reach < 20)
        assert not np.nan_to_num(flow[:, reach > 24.01]).any()


def test_what_is_covered_or_uncovered_is_unknown_and_later_layers_lie_on_top():
    under, over = dragged(square(16, 40, 32), move=(24, 0)), Layer(polygon=square(60, 30, 60))
    forward, backward = flows(scene(under, over))
    wanted = np.zeros((2, WIDTH))
    wanted[0, 16:36], wanted[0, 36:60] = 24, np.nan
    wanted[1, 16:40], wanted[1, 40:60] = np.nan, -24
    np.testing.assert_allclose([forward[0, 50], backward[0, 50]], wanted, atol=1e-4)


def panned(degrees, along, across):
    angle = np.arctan(along / FOCAL)
    turned = angle - math.radians(degrees)
    return FOCAL * np.tan(turned) - along, across * (np.cos(angle) / np.cos(turned) - 1)


def orbited(degrees):
    sin, cos = math.sin(math.radians(degrees)), math.cos(math.radians(degrees))
    distance = 1 - U / FOCAL * sin
    return U * cos / distance - U, V / distance - V


@pytest.mark.parametrize(
    ("pose", "wanted"),
    [
        ({"pan": 12}, panned(12, U, V)),
        ({"tilt": 9}, panned(-9, V, U)[::-1]),
        ({"roll": 90}, (-V - U, U - V)),
        ({"zoom": 1.5}, (U / 2, V / 2)),
        ({"dolly": 0.2}, (U / 4, V / 4)),
        ({"truck": 0.1}, (-0.1 * FOCAL, 0)),
        ({"pedestal": 0.1}, (0, 0.1 * FOCAL)),
        ({"orbit": 20}, orbited(20)),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
@pytest.mark.parametrize("depth", [None, "flat.npy"])
def test_a_plane_under_a_moving_camera(pose, wanted, depth):
    np.save("flat.npy", np.full((4, 6), 7.0))
    assert_flow(flows(scene(depth=depth, **pose))[0], *wanted)


@pytest.mark.parametrize("depth", [None, "depth.npy"])
def test_flows_between_moved_cameras_add_up(depth):
    moving = scene(depth=depth, pan=5, roll=20, dolly=0.2, truck=0.1, orbit=10, zoom=0.8)
    early, late, whole = (flows(moving, *ends)[0] for ends in ((0, 3), (3, 8), (0, 8)))
    ends = (pixels(*SIZE).numpy() + early).astype(np.float32)
    grid = torch.from_numpy((ends + 0.5) * 2 / [[[WIDTH]], [[HEIGHT]]] - 1).float()
    then = torch.nn.functional.grid_sample(
        torch.from_numpy(late)[None], grid.movedim(0, -1)[None], align_corners=False
    )[0].numpy()
    assert_flow(whole, *(early + then), shrunk(NEAR, 3))


def test_two_depths_have_parallax_and_the_nearer_hides_the_farther():
    shift = 24
    forward, backward = flows(scene(depth="depth.npy", truck=shift / FOCAL))
    beside = abs(V) < 30
    hidden, shown = (beside & (abs(U - middle) < 9) for middle in (-49, 25))
    assert_flow(forward, -shift, 0, NEAR)
    assert_flow(forward, -shift / 4, 0, ~NEAR & ~hidden)
    assert np.isnan(forward[:, hidden]).all()
    moved = beside & (abs(U + shift) < 40)
    assert_flow(backward, shift, 0, moved)
    assert_flow(backward, shift / 4, 0, ~moved & ~shown)
    assert np.isnan(backward[:, shown]).all()


def test_what_came_into_view_moves_on_with_the_background():
    forward, _ = flows(scene(depth="depth.npy", truck=48 / FOCAL), 4, 8)
    assert_flow(forward, -6, 0, (abs(V) < 28) & (abs(U - 25) < 7))


def test_a_near_surface_stays_whole_however_large_it_gets():
    _, backward = flows(scene(depth="depth.npy", dolly=0.9))
    assert_flow(backward, -0.9 * U, -0.9 * V)


def test_a_layer_keeps_its_own_motion_over_a_moving_camera():
    forward, _ = flows(scene(dragged(square(40, 40, 40), move=(0, 8)), zoom=1.25))
    assert_flow(forward, 0, 8, shrunk((abs(X - 60) < 20) & (abs(Y - 60) < 20)))
    assert_flow(forward, U / 4, V / 4, X > 100)


def test_lengths_are_the_images_whatever_it_is_fitted_to():
    forward, _ = flows(scene(dragged(square(64, 32, 64), move=(8, 16))), size=(64, 64))
    np.testing.assert_allclose(forward[:, 16:48, 16:48], np.full((32, 32, 2), (4, 8)).T, atol=0.01)
    assert not forward[:, :16].any()


def test_a_layer_moved_by_whole_cells_carries_its_noise_exactly():
    noise = warp_scene(scene(dragged(square(16, 32, 48), move=(64, 16))), SPEC, seed=1)
    assert torch.equal(noise[1, :, 5:11, 6:12], noise[0, :, 4:10, 2:8])
    assert torch.equal(noise[2, :, 6:12, 10:16], noise[0, :, 4:10, 2:8])
    untouched = torch.ones(16, 24, dtype=torch.bool)
    untouched[4:10, 2:8] = untouched[5:11, 6:12] = untouched[6:12, 10:16] = False
    assert torch.equal(noise[2][:, untouched], noise[0][:, untouched])
    assert abs(correlation(noise[1, :, 4:10, 2:6], noise[0, :, 4:10, 2:6])) < 0.2


@given(st.floats(-40, 40), st.floats(-30, 30), st.floats(-60, 60), st.floats(0.6, 1.5))
def test_a_layers_noise_never_mixes_with_the_backgrounds(dx, dy, rotate, scale):
    layer = dragged(square(70, 40, 48), move=(dx, dy), rotate=rotate, scale=scale)
    renderer = Renderer(scene(layer, pan=3), SIZE)
    inside = [torch.from_numpy(renderer.stage(SIZE).moment(n).labels > 0) for n in range(9)]
    field = NoiseState.start((1, 1, *SIZE), 0, "cpu")
    for frame in range(8):
        # NaN marks all that a source's noise has a part in.
        moved = field._replace(noise=field.noise.where(inside[frame], math.nan))
        field = moved.moved(*renderer.motion(frame, frame + 1)[:2])
        assert field.noise[0, 0, inside[frame + 1]].isfinite().all()


@pytest.mark.parametrize("source", ["layers", "camera", "depth", "all"])
def test_every_source_gives_white_noise(source):
    layers = [
        dragged(square(20, 20, 60), 25, move=(70.3, 20.7), rotate=50, scale=1.7),
        dragged([(150, 10), (180, 110), (110, 90)], 25, move=(-80, 0), scale=0.5),
    ]
    camera = {"pan": 8, "roll": 15, "dolly": 0.4, "orbit": 15} if source != "layers" else {}
    depth = "depth.npy" if source in ("depth", "all") else None
    moving = scene(*layers * (source in ("layers", "all")), frames=25, depth=depth, **camera)
    noise = warp_scene(moving, LatentSpec(64, 8, 4), size=SIZE, seed=3)
    for frame in noise[[1, -1]]:
        assert_white(frame)


@pytest.mark.parametrize("depth", [None, "depth.npy"])
def test_the_pictures_move_as_the_flows_say(depth):
    layer = dragged(square(10, 10, 40), move=(30, 20), rotate=30)
    renderer = Renderer(scene(layer, depth=depth, truck=0.1, zoom=1.1), SIZE)
    frames = torch.stack([torch.tensor(renderer.frame(n)).movedim(-1, 0) for n in (0, 4)])
    backward = renderer.motion(0, 4).backward
    assert warping_error(frames, backward) < 0.01 * warping_error(frames, torch.zeros(1, 2, *SIZE))


def test_the_first_frame_is_the_image_fitted_as_any_other(tmp_path):
    (tmp_path / "frames").mkdir()
    (tmp_path / "frames/0.png").write_bytes((tmp_path / "photo.png").read_bytes())
    frame = Renderer(scene(dragged(square(9, 9, 40), move=(5, 5)), pan=4), (48, 48)).frame(0)
    assert np.array_equal(frame, read_video("frames", size=(48, 48))[0].movedim(0, -1))


@pytest.mark.parametrize("kind", ["white", "ones", "alpha", "half size", "16 bits", "palette"])
def test_a_mask_is_its_polygon_however_it_was_saved(kind):
    mask = np.zeros(SIZE, np.uint8)
    mask[32:80, 16:64] = 255
    images = {
        "white": Image.fromarray(mask).convert("1"),
        "ones": Image.fromarray(mask // 255),
        "alpha": Image.fromarray(np.dstack([0 * mask] * 3 + [mask])),
        "half size": Image.fromarray(mask[::2, ::2]),
        "16 bits": Image.fromarray(mask.astype(np.uint16) * 257),
        "palette": Image.fromarray(np.dstack([mask // 2, 0 * mask, 0 * mask])).convert("P"),
    }
    images[kind].save("mask.png")
    polygon = dragged(square(16, 32, 48), move=(24, 8))
    masked = flows(scene(Layer(mask="mask.png", keys=polygon.keys)))
    differs = ~np.isclose(masked, flows(scene(polygon)), equal_nan=True)
    assert differs.sum() <= (32 if kind == "half size" else 0)  # whose corners are rounded


def test_a_pasted_picture_is_in_the_first_frame_and_leaves_no_hole():
    sticker = np.zeros((40, 60, 4), np.uint8)
    sticker[10:30, 20:40] = 255, 0, 0, 255
    Image.fromarray(sticker).save("sticker.png")
    pasted = scene(Layer(picture="sticker.png", keys=[Key(frame=0), Key(frame=8, move=(40, 0))]))
    renderer, wanted = Renderer(pasted, SIZE), np.array(Image.open("photo.png"))
    assert (renderer.frame(0)[54:74, 86:106] == (255, 0, 0)).all()
    wanted[54:74, 126:146] = 255, 0, 0
    assert np.array_equal(renderer.frame(8), wanted)
    assert_flow(flows(pasted)[0], 40, 0, (abs(U) < 10) & (abs(V) < 10))


def test_other_lengths_play_the_same_scene():
    moving = scene(dragged(square(16, 32, 48), move=(32, 0)))
    noise = warp_scene(moving, SPEC, num_frames=17, seed=1)
    assert len(noise) == 5
    assert torch.equal(noise[4, :, 4:10, 6:12], noise[0, :, 4:10, 2:8])


@given(st.integers(0, 2**32 - 1), st.integers(3, 12))
def test_a_polygon_covers_the_pixels_whose_centres_are_in_it(seed, count):
    random = np.random.default_rng(seed)
    angles = (np.arange(count) + random.uniform(0, 0.4, count)) * math.tau / count
    points = 15 + random.uniform(2, 30, (count, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    wanted = Outline(points).contains_points(pixels(30, 40).flatten(1).T).reshape(30, 40)
    for ordered in (points, points[::-1]):
        assert np.array_equal(fill_polygon(ordered, np.s_[0:30, 0:40]), wanted)


@pytest.mark.parametrize(
    ("ease", "shares"),
    [("linear", (4, 8)), ("in", (1, 4)), ("out", (7, 12)), ("in-out", (2.5, 8))],
)
def test_easing_and_the_ends_that_hold(ease, shares):
    track = Track([Key(frame=2), Key(frame=6, move=(16, 0), ease=ease)], Key)
    assert track.at([0, 2, 3, 4, 6, 9])[:, 0].tolist() == pytest.approx([0, 0, *shares, 16, 16])


def test_a_smooth_path_passes_its_keys_with_no_corner_and_can_pause():
    places = {0: (0, 0), 10: (50, -40), 30: (100, 0), 40: (100, 0)}
    track = Track([Key(frame=n, move=move, path="smooth") for n, move in places.items()], Key)
    np.testing.assert_allclose(track.at(list(places))[:, :2], list(places.values()))
    before, after = np.diff(track.at([9.999, 10, 10.001]), axis=0) * 1000
    np.testing.assert_allclose(before, after, atol=0.01)
    assert track.at(35).tolist() == [100, 0, 0, 1]
