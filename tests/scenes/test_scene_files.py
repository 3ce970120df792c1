"""Scene files and depth maps as people save them, and scenes in the commands."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from samples import texture, write_exr

import flowwarp
from flowwarp.cli import main
from flowwarp.scenes import Camera, CameraKey, Key, Layer, Renderer, Scene, estimate_depth

SIZE = 32, 48
SMALL = ["--size", "32x48", "--seed", "1", "-o", "noise.safetensors"]
TRIANGLE = [[4, 4], [30, 6], [12, 28]]
KEYS = [{"frame": 0}, {"frame": 8, "move": [9, 3], "rotate": 30, "scale": 1.2}]
DATA = {"version": 1, "image": "art/photo.png", "frames": 9}
DATA["layers"] = [{"name": "ünï 猫", "polygon": TRIANGLE, "keys": KEYS}]
DEPTH = np.repeat([[1000] * 24 + [4000] * 24], 32, 0)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("art").mkdir()
    Image.fromarray(texture(*SIZE).movedim(0, -1).numpy()).save("art/photo.png")
    Path("scene.json").write_text(json.dumps(DATA))
    np.save("depth.npy", DEPTH)


def warped(*arguments):
    main(["warp", *arguments, *SMALL])
    return flowwarp.load_noise("noise.safetensors")


def noise_of(scene, **options):
    return flowwarp.warp_scene(scene, size=SIZE, seed=1, **options)


def trucking(**camera):
    keys = [CameraKey(frame=0), CameraKey(frame=8, truck=0.2)]
    return Scene(image="art/photo.png", frames=9, camera=Camera(keys=keys, **camera))


def test_the_command_the_file_and_the_classes_agree(tmp_path, monkeypatch):
    layer = Layer(polygon=TRIANGLE, keys=[Key(**key) for key in reversed(KEYS)])
    noise = noise_of(Scene(image="art/photo.png", frames=9, layers=[layer]))
    assert noise.shape == (3, 16, 4, 6)
    assert torch.equal(warped("scene.json", "--preview", "preview.mp4"), noise)
    assert len(flowwarp.read_video("preview.mp4")) == 9
    assert flowwarp.load_noise_settings("noise.safetensors")["num_frames"] == "9"
    monkeypatch.chdir("art")
    assert torch.equal(noise_of("../scene.json"), noise)


def test_a_scene_becomes_go_with_the_flows_folder():
    main(["warp", "scene.json", *SMALL[:4], "--format", "gwtf", "-o", "folder"])
    torch.testing.assert_close(
        flowwarp.load_noise("folder"), noise_of("scene.json"), atol=3e-3, rtol=0
    )
    flows = np.load("folder/flows_dxdy.npy")
    assert flows.shape == (8, 2, 16, 24)
    assert np.isfinite(flows).all()


def test_saving_keeps_everything_with_paths_from_the_new_folder():
    scene = Scene.load("scene.json")
    scene.save("art/copy.json")
    assert json.loads(Path("art/copy.json").read_bytes()) == DATA | {"image": "photo.png"}
    assert Scene.load("art/copy.json") == scene
    with pytest.raises(ValueError, match="this is an input"):
        scene.save("art/photo.png")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_scene_from_windows_is_the_same(encoding):
    text = json.dumps(DATA | {"image": "art\\photo.png"}, indent=1, ensure_ascii=False)
    Path("other.json").write_text(f"\n{text}\n\n", encoding, newline="\r\n")
    assert Scene.load("other.json") == Scene.load("scene.json")


def layer_with(**fields):
    return {"layers": [DATA["layers"][0] | fields]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2, "new": 1}, "its version is 2.*upgrade"),
        ({"frames": 0}, "frames: .*got 0"),
        ({"frames": 10**9}, "frames: .*100000"),
        ({"image": None}, "image: layers need an image"),
        ({"image": ""}, "image: expected a file's name"),
        ({"camra": {}}, "camra: there is no such field"),
        ({"layers": DATA["layers"] * 251}, "layers: .*250"),
        (layer_with(polygon=[]), r"layers\[0\].polygon: .*at least 3"),
        (layer_with(polygon=[[0, 0], [1, 1], [5, 5]]), r"layers\[0\]: .*encloses nothing"),
        (layer_with(polygon=[[0, 0], [1, "x"], [5, 0]]), r"layers\[0\].polygon\[1\]\[1\]: "),
        (layer_with(mask="a.png"), r"layers\[0\]: .*one of polygon, mask"),
        (layer_with(keys=[{"frame": 0, "scale": 0}]), r"layers\[0\].keys\[0\].scale: "),
        (layer_with(keys=[{"frame": 0, "rotate": float("nan")}]), r"layers\[0\].keys\[0\].rotate"),
        (layer_with(keys=[{"frame": 3}] * 2), r"layers\[0\].keys: frame 3 has two keys"),
        (layer_with(keys=[{"frame": 9}]), r"layers\[0\].keys: frame 9 is past the last, 8"),
        ({"camera": {"keys": [{"frame": 0, "ease": "fast"}]}}, r"camera.keys\[0\].ease: .*in-out"),
        ({"camera": {"depth": "a", "inverse_depth": "b"}}, "camera: .*not both"),
    ],
)
def test_a_fault_is_named_by_its_field(change, message):
    Path("scene.json").write_text(json.dumps(DATA | change))
    with pytest.raises(ValueError, match=f"^scene.json: {message}"):
        Scene.load("scene.json")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"frames": 9,}', "not JSON.*column 1[34]"),
        (b"[" * 10**5, "not JSON"),
        (b"[]", "Input"),
        (b'{"image": "caf\xe9"}', "not UTF-8"),
    ],
    ids=["comma", "deep", "list", "latin-1"],
)
def test_what_is_no_scene_is_named_with_the_cause(content, cause):
    Path("scene.json").write_bytes(content)
    with pytest.raises(ValueError, match=f"^scene.json: {cause}"):
        Scene.load("scene.json")


def test_the_camera_flag_is_a_camera_key():
    flags = "--camera", "truck = 0.2", "--num-frames", "9"
    assert torch.equal(warped("art/photo.png", *flags), noise_of(trucking()))
    assert torch.equal(warped(*flags), noise_of(trucking()))
    with_depth = warped("art/photo.png", *flags, "--depth", "depth.npy")
    assert torch.equal(with_depth, noise_of(trucking(depth="depth.npy")))
    assert not torch.equal(with_depth, noise_of(trucking()))
    both = Scene.load("scene.json").model_copy(update={"camera": trucking().camera})
    assert torch.equal(warped("scene.json", *flags), noise_of(both))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("art/photo.png", "a still image has no motion"),
        ("--camera pan", "like pan=10"),
        ("--camera pan=1,pan=2", "like pan=10"),
        ("--camera pam=3", "pam: there is no such field"),
        ("--camera dolly=1", "goes through the picture"),
        ("--camera pan=1 --depth-model x", "needs an image"),
        ("art --camera pan=1", "--camera is for a scene or an image"),
        ("scene.json --start 1", "--start is for a clip"),
        ("scene.json --model ltx --num-frames 13", "nearest valid counts are 9 and 17"),
        ("scene.json --depth depth.npy --inverse-depth depth.npy", "only one of"),
        ("scene.json --depth art/photo.png", "photo.png: its channels differ"),
    ],
)
def test_the_command_says_what_is_wrong(capsys, arguments, message):
    with pytest.raises(SystemExit):
        main(["warp", *arguments.split(), *SMALL[2:]])
    assert message in capsys.readouterr().err


def test_a_map_of_another_shape_is_refused_unless_it_is_the_only_picture():
    np.save("square.npy", DEPTH[:, 8:40])
    Image.new("L", (32, 32), 255).save("mask.png")
    masked = Scene(image="art/photo.png", frames=9, layers=[Layer(mask="mask.png")])
    for scene in (trucking(depth="square.npy"), masked):
        with pytest.raises(ValueError, match="it is 32x32, and the image is 32x48"):
            noise_of(scene)
    alone = warped(*["--camera", "truck=0.2", "--num-frames", "9", "--depth", "square.npy"])
    assert alone.shape == (3, 16, 4, 6)


def test_a_scene_that_can_give_no_motion_says_so(capsys):
    Path("scene.json").write_text(json.dumps(DATA | layer_with(keys=KEYS[1:])))
    warped("scene.json")
    assert "warning: nothing in the scene moves" in capsys.readouterr().err
    Path("scene.json").write_text(json.dumps(DATA | layer_with(polygon=[[0, 0], [1, 0], [0.5, 1]])))
    with pytest.raises(ValueError, match=r"layers\[0\].polygon: .* to \[48, 32\]"):
        noise_of("scene.json")


def test_an_empty_mask_is_refused():
    Image.new("L", (12, 8)).save("mask.png")
    with pytest.raises(ValueError, match=r"mask.png: .*selects nothing"):
        noise_of(Scene(image="art/photo.png", frames=9, layers=[Layer(mask="mask.png")]))


@pytest.mark.parametrize(
    "name",
    [
        "16.png",
        "8.png",
        "rgb.png",
        "rgb16.png",
        "big.npy",
        "z.exr",
        "blender.exr",
        "grey.exr",
        "holes.png",
    ],
)
@pytest.mark.parametrize("field", ["depth", "inverse_depth"])
def test_every_kind_of_depth_map_gives_the_same_motion(name, field):
    values = DEPTH if field == "depth" else 4_000_000 // DEPTH
    Image.fromarray(values.astype(np.uint16)).save("16.png")
    Image.fromarray((values // 20).astype(np.uint8)).save("8.png")
    Image.open("8.png").convert("RGB").save("rgb.png")
    np.save("big.npy", values.repeat(3, 0).repeat(3, 1)[None])
    cv2.imwrite("rgb16.png", np.dstack([values.astype(np.uint16)] * 3))
    write_exr("z.exr", {"R": 0 * values, "Z": values})
    write_exr("blender.exr", {"ViewLayer.Depth.Z": values, "ViewLayer.Vector.Z": 0 * values})
    write_exr("grey.exr", dict.fromkeys("RGB", values) | {"A": 0 * values + 1})
    sensed = values.astype(np.uint16)
    sensed[4:8, 34:38] *= field != "depth"  # 0 is a depth that is not known
    Image.fromarray(sensed).save("holes.png")
    found, wanted = (
        Renderer(trucking(**given), SIZE).motion(0, 8)
        for given in ({field: name}, {"depth": "depth.npy"})
    )
    torch.testing.assert_close(found[:2], wanted[:2], equal_nan=True, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", ["relative", "metric"])
def test_a_transformers_model_supplies_the_depth(kind):
    import transformers

    backbone = transformers.Dinov2Config(
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=1,
        out_indices=[1, 2],
        reshape_hidden_states=False,
    )
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=8,
        reassemble_factors=[2, 1],
        neck_hidden_sizes=[4, 4],
        fusion_hidden_size=4,
        head_hidden_size=4,
        depth_estimation_type=kind,
        initializer_range=0.2,
    )
    model = transformers.DepthAnythingForDepthEstimation(config)
    torch.nn.init.constant_(model.head.conv3.bias, 1)
    model.save_pretrained("model")
    transformers.DPTImageProcessor(size={"height": 56, "width": 56}).save_pretrained("model")
    theirs = transformers.pipeline("depth-estimation", "model")("art/photo.png")["predicted_depth"]
    ours = estimate_depth("art/photo.png", "model")
    np.testing.assert_allclose(ours, theirs if kind == "relative" else 1 / theirs, rtol=1e-4)
    flags = ["--camera", "truck=0.2", "--num-frames", "9", "--depth-model", "model"]
    assert torch.equal(warped("art/photo.png", *flags), noise_of(trucking(), inverse_depth=ours))


def test_the_example_scenes_warp():
    examples = Path(__file__).parents[2] / "examples"
    scenes = sorted((examples / "scenes").glob("*.json"))
    assert len(scenes) >= 5
    for path in scenes:
        noise = flowwarp.warp_scene(path, size=(64, 96), seed=0)
        assert noise.var() == pytest.approx(1, abs=0.1)
        assert not torch.equal(noise[0], noise[-1])
