"""A scene becoming noise, and how soon the editor's page follows the mouse."""

import contextlib
import itertools
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from inputs import scene_with
from timing import Timer

import flowwarp

pytestmark = pytest.mark.cpu

# From a change of the last key, to the noise of the last frame being on the screen.
EDIT = """async value => {
  const input = document.querySelector("#pose input[type=range]");
  const shown = new Promise(done =>
    new MutationObserver(done).observe(noise, { attributes: true }));
  input.value = value;
  input.dispatchEvent(new Event("input"));
  await shown;
}"""
# The gaps between the page's frames, while the pointer moves once in each.
DRAG = """async () => {
  const target = [...document.querySelectorAll(".shape")].at(-1);
  const { x, y, width, height } = target.getBoundingClientRect();
  const send = (kind, n) => target.dispatchEvent(new PointerEvent(kind,
    { clientX: x + width / 2 + n, clientY: y + height / 2, bubbles: true }));
  send("pointerdown", 0);
  const times = [];
  for (let n = 1; n <= 120; n++) {
    times.push(await new Promise(requestAnimationFrame));
    send("pointermove", n);
  }
  send("pointerup", 0);
  return times;
}"""
KINDS = [(5, "none"), (5, "flat"), (5, "with depth")]


@pytest.mark.parametrize(
    ("layers", "camera"), [*KINDS, (0, "flat"), (0, "with depth"), (100, "none")]
)
def test_scene(timer: Timer, tmp_path: Path, layers: int, camera: str) -> None:
    scene_with(layers, camera).save(path := tmp_path / "scene.json")
    row = {"Layers": layers, "Camera": camera}
    timer("Scenes", row, lambda: flowwarp.warp_scene(path), (16, 480, 720))


@contextlib.contextmanager
def editing(path: Path) -> Iterator[Any]:
    import browsers

    command = [sys.executable, "-m", "flowwarp", "edit", path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with browsers.launched() as browser:
                page = browser.new_page(viewport=browsers.LAPTOP)
                page.goto(server.stdout.readline().split()[-1])
                yield browsers.Editor(page)
        finally:
            server.kill()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize(
    ("camera", "edited"),
    [
        ("none", "a layer"),
        ("with depth", "a layer"),
        ("flat", "the camera"),
        ("with depth", "the camera"),
    ],
)
def test_editor(timer: Timer, tmp_path: Path, camera: str, edited: str) -> None:
    scene_with(5, camera).save(path := tmp_path / "scene.json")
    with editing(path) as user:
        user.scrub(48)
        gaps = sorted(b - a for a, b in itertools.pairwise(user.page.evaluate(DRAG)))
        if edited == "the camera":
            user.page.click("#camera")
        user.page.wait_for_timeout(3000)
        values = itertools.cycle(range(1, 9))
        row = {
            "Camera": camera,
            "Edited": edited,
            "Dragging, frames a second": 1e3 * len(gaps) / sum(gaps),
        }
        row["Its slowest frame, ms"] = gaps[-1]
        timer(
            "The editor",
            row,
            lambda: user.page.evaluate(EDIT, next(values)),
            None,
            peak=lambda: None,
        )
