"""The editor's server, and its page in a real Chromium."""

import contextlib
import io
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import threading
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import started, texture

import flowwarp
from flowwarp.cli import main
from flowwarp.editor.document import Document
from flowwarp.editor.server import listen, make_app
from flowwarp.editor.views import NoiseCursor, Views
from flowwarp.noise.latents import pool
from flowwarp.scenes import Renderer, Scene

SIZE, SPEC = (128, 192), flowwarp.PRESETS["cogvideox"]
SQUARE = [[16, 32], [64, 32], [64, 80], [16, 80]]
DATA = {"version": 1, "image": "photo.png", "frames": 9}
DATA["layers"] = [{"polygon": SQUARE, "keys": [{"frame": 0}, {"frame": 8, "move": [41.5, 9]}]}]


@pytest.fixture(autouse=True)
def _photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(texture(*SIZE).movedim(0, -1).numpy()).save("photo.png")


def parts():
    path = Path("scene.json")
    scene = Scene.load(path) if path.exists() else Scene(image="photo.png", frames=9)
    return Document(path, scene), Views(scene, SPEC, SIZE, 1), ["flowwarp", "generate"]


@pytest.fixture
def client():
    return make_app(*parts(), "secret").test_client()


def save(client, data=DATA, revision=None, overwrite=False, **options):
    body = {"scene": data, "revision": revision, "overwrite": overwrite}
    return client.put("/secret/scene", json=body, **options)


def png(colour="red"):
    Image.new("RGBA", (20, 10), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_the_noise_that_is_shown_is_the_commands():
    scene = Scene.from_data(DATA, Path(), "scene")
    noise, cursor = (
        flowwarp.warp_scene(scene, size=SIZE, seed=1),
        NoiseCursor(Renderer(scene, SIZE), SPEC, 1),
    )
    for frame in (8, 2, 4, 7, 8, 0):
        shown = pool(torch.from_numpy(cursor.at(frame)), 8)
        assert torch.equal(shown, noise[frame // 4, :3]) == (frame % 4 == 0)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://elsewhere.invalid"},
        {"Origin": "http://localhost:81"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "elsewhere.invalid"},
    ],
    ids=str,
)
def test_other_origins_are_refused(client, headers):
    assert save(client, headers=headers).status_code in (400, 403)
    assert client.get("/secret/photo", headers=headers).status_code in (400, 403)
    assert not Path("scene.json").exists()


def test_it_needs_the_secret_but_takes_any_forwarded_port(client):
    for address in ("/", "/photo", "/secre/photo", "/sécret/", "/static/main.js"):
        assert client.get(address).status_code == 403
    forwarded = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert save(client, headers=forwarded).status_code == 200


def test_it_touches_only_the_scenes_own_files(client):
    shutil.copy("photo.png", "private.png")
    for change in (
        {"image": "private.png"},
        {"layers": [{"mask": "private.png"}]},
        {"layers": [{"picture": str(Path("private.png").absolute())}]},
        {"layers": [{"picture": "../scene-0123456789ab.png"}]},
        {"camera": {"depth": "private.png"}},
    ):
        body = {"scene": DATA | change, "frame": 0, "prompt": ""}
        for route in ("layout", "backdrop", "noise"):
            assert client.post(f"/secret/{route}", json=body).status_code == 403
        assert save(client, DATA | change).status_code == 403
    assert client.get("/secret/picture?name=private.png").status_code == 403
    assert client.get("/secret/static/../server.py").status_code == 404
    assert client.post("/secret/picture", data=b"not a picture").status_code == 400
    assert sorted(map(str, Path().iterdir())) == ["photo.png", "private.png"]


def test_a_bad_scene_or_a_changed_file_loses_nothing(client):
    revision = save(client).json["revision"]
    refused = save(client, DATA | {"frames": 3}, revision)
    assert (refused.status_code, "layers[0].keys" in refused.text) == (400, True)
    Path("scene.json").write_text(by_hand := json.dumps(DATA | {"frames": 13}))
    assert save(client, DATA, revision).status_code == 409
    assert Path("scene.json").read_text() == by_hand
    assert save(client, DATA, revision, overwrite=True).status_code == 200


def test_the_prompt_stays_one_word_of_the_command(client):
    prompt = 'it\'s `a` $(cat); "dog"'
    command = client.post("/secret/layout", json={"scene": DATA, "prompt": prompt}).json["command"]
    assert shlex.split(command)[2:4] == ["--prompt", prompt]


def test_the_command_serves_on_loopback_until_it_is_interrupted():
    with started("edit", "photo.png", "--port", "0", stdout=subprocess.PIPE) as editor:
        try:
            address = re.search(r"http://127\.0\.0\.1:\S+", editor.stdout.readline())[0]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert json.load(direct.open(f"{address}scene"))["scene"]["frames"] == 49
            editor.send_signal(signal.SIGINT)
            assert editor.wait(30) == 0
        finally:
            editor.kill()
    assert list(Path().iterdir()) == [Path("photo.png")]


def test_another_images_scene_is_left_alone(capsys):
    Path("scene.json").write_text(json.dumps(DATA | {"image": "other.png"}))
    with pytest.raises(SystemExit):
        main(["edit", "photo.png"])
    assert "the scene of another image" in capsys.readouterr().err


# In a browser.


@pytest.fixture(scope="module")
def browser():
    import browsers

    if not browsers.chromium():
        (pytest.fail if os.environ.get("FLOWWARP_BROWSER") else pytest.skip)("needs Chromium")
    with browsers.launched() as browser:
        yield browser


@pytest.fixture
def editor(browser):
    """Opens the page. It must raise no error, and ask nothing of another host."""
    import browsers

    with contextlib.ExitStack() as stack:
        problems = []

        def opened():
            server, address = listen(*parts(), 0)
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            page = stack.enter_context(browser.new_context(viewport=browsers.LAPTOP)).new_page()
            page.on("pageerror", problems.append)
            page.on("request", lambda r: r.url.startswith(address) or problems.append(r.url))
            page.goto(address)
            return browsers.Editor(page)

        yield opened
    assert problems == []


def test_draw_drag_save_reload_and_warp(editor):
    user = editor()
    user.draw(SQUARE)
    still = user.noise()
    user.drag((40, 56), (104, 72))
    user.wait_for_noise_other_than(still)
    [layer] = user.save().layers
    np.testing.assert_allclose(layer.polygon, SQUARE, atol=0.3)
    assert [key.frame for key in layer.keys] == [0, 8]
    assert layer.keys[1].move == pytest.approx((64, 16), abs=0.3)

    user.page.reload()
    user.expect("#status").to_have_text("scene.json: saved")
    user.expect(".diamond").to_have_count(2)
    user.expect("#command").to_contain_text("flowwarp generate")
    main(["warp", "scene.json", "--size", "128x192", "-o", "noise.safetensors"])
    noise = flowwarp.load_noise("noise.safetensors")
    assert torch.equal(noise[2, :, 7:11, 11:15], noise[0, :, 5:9, 3:7])


def test_handles_the_timeline_undo_and_unsaved_work(editor):
    Path("scene.json").write_text(json.dumps(DATA))
    user = editor()
    user.scrub(4)
    middle = np.array([40 + 41.5 / 2, 56 + 4.5])
    user.drag(middle + 24, middle + 36)
    user.expect("input[type=number][name=scale]").to_have_value(re.compile(r"1\.(5|49)"))
    user.drag(user.place_of(".handle.rotate"), middle + np.array([50, 0]))
    user.expect(".diamond").to_have_count(3)
    user.page.click("#outline")
    user.drag(SQUARE[0], (8, 24))
    user.page.keyboard.press("Control+z")
    user.page.keyboard.press("Control+z")
    user.page.keyboard.press("Control+Shift+z")
    user.page.select_option("#path", "smooth")
    user.page.select_option("#ease", "out")

    user.page.reload()
    user.expect("#status").to_have_text("scene.json: not saved")
    assert json.loads(Path("scene.json").read_bytes()) == DATA
    [layer] = user.save().layers
    assert [list(point) for point in layer.polygon] == SQUARE
    key = layer.keys[1]
    assert (key.frame, key.path, key.ease) == (4, "smooth", "out")
    assert (*key.move, key.scale, key.rotate) == pytest.approx((20.75, 4.5, 1.5, 90), rel=0.02)


def test_layers_pictures_the_camera_and_playing(editor):
    Path("scene.json").write_text(json.dumps(DATA))
    user, name = editor(), "<img src=x onerror=alert(1)>"
    user.page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": png()})
    user.expect(".lane").to_have_count(3)
    user.page.fill("#name", name)
    user.expect(".lane span").to_have_text([name, "Layer", "Camera"])
    user.page.click("#lower")
    user.page.click("#camera")
    user.page.fill("input[type=range][name=zoom]", "1.5")
    user.page.fill("#length", "17")
    user.page.keyboard.press("Enter")
    user.page.click("#play")
    user.expect(".now").to_have_text(re.compile(r"^[3-9]$"))
    scene = user.save()
    assert [layer.name for layer in scene.layers] == [name, ""]
    assert [(key.frame, key.zoom) for key in scene.camera.keys] == [(0, 1), (16, 1.5)]
    assert Renderer(scene, SIZE).frame(0)[64, 96].tolist() == [255, 0, 0]


def test_a_number_that_is_being_typed_stays_with_its_frame(editor):
    Path("scene.json").write_text(json.dumps(DATA))
    user = editor()
    user.scrub(8)
    user.page.click("input[type=number][name=rotate]", click_count=3)
    user.page.keyboard.type("45")
    user.scrub(4)
    assert [(key.frame, key.rotate) for key in user.save().layers[0].keys] == [(0, 0), (8, 45)]


def test_a_tiny_layer_is_dragged_and_not_scaled(editor):
    Path("scene.json").write_text(
        json.dumps(DATA | {"layers": [{"polygon": [[9, 9], [12, 9], [9, 12]]}]})
    )
    user = editor()
    user.scrub(8)
    user.drag((10, 10), (50, 10))
    key = user.save().layers[0].keys[-1]
    assert (*key.move, key.scale) == pytest.approx((40, 0, 1), abs=0.3)


def test_another_tab_and_an_edit_by_hand_lose_nothing(editor):
    import browsers

    user = editor()
    other = user.page.context.new_page()
    other.goto(user.page.url)
    browsers.Editor(other)
    user.page.bring_to_front()
    user.draw(SQUARE)
    other.click("#camera")
    user.page.reload()
    user.expect(".shape").to_have_count(1)

    Image.new("L", SIZE[::-1], 255).save("mask.png")
    Path("scene.json").write_text(json.dumps(DATA | {"layers": [{"mask": "mask.png"}] * 2}))
    user.page.reload()
    user.expect("#hint").to_contain_text("scene.json has changed since")
    user.page.click("#undo")
    user.expect(".shape").to_have_count(2)
    assert len(user.save().layers) == 2
