"""Working the editor's page with a mouse, in Chromium. Points are the image's pixels."""

import contextlib
import re
import shutil
import time

from playwright.sync_api import expect, sync_playwright

from flowwarp.scenes import Scene

LAPTOP = {"width": 1366, "height": 700}
TO_SCREEN = """([x, y]) =>
    new DOMPoint(x, y).matrixTransform(document.getElementById("scene").getScreenCTM()).toJSON()"""
NOISE = "() => document.getElementById('noise').toDataURL()"

expect.set_options(timeout=30_000)


def chromium():
    return next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )


@contextlib.contextmanager
def launched():
    with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium()) as browser:
        yield browser


class Editor:
    def __init__(self, page):
        self.page = page
        self.expect("#command").not_to_be_empty()

    def expect(self, selector):
        return expect(self.page.locator(selector))

    def settle(self):
        self.page.evaluate("() => new Promise(done => requestAnimationFrame(done))")

    def on_screen(self, point):
        self.settle()
        found = self.page.evaluate(TO_SCREEN, [float(value) for value in point])
        return found["x"], found["y"]

    def place_of(self, selector):
        self.settle()
        return [float(self.page.get_attribute(selector, name)) for name in ("cx", "cy")]

    def draw(self, polygon):
        count = self.page.locator(".shape").count()
        for point in [*polygon, polygon[0]]:
            self.page.mouse.click(*self.on_screen(point))
        self.expect(".shape").to_have_count(count + 1)

    def drag(self, start, end, steps=4):
        self.page.mouse.move(*self.on_screen(start))
        self.page.mouse.down()
        self.page.mouse.move(*self.on_screen(end), steps=steps)
        self.page.mouse.up()

    def scrub(self, frame):
        box, last = (
            self.page.locator("#ruler").bounding_box(),
            int(self.page.input_value("#length")) - 1,
        )
        self.page.mouse.click(box["x"] + (box["width"] - 1) * frame / last, box["y"] + 5)
        self.expect(".now").to_have_text(str(frame))

    def noise(self):
        self.expect("#noise").to_have_attribute("width", re.compile(r"\d"))
        return self.page.evaluate(NOISE)

    def wait_for_noise_other_than(self, earlier):
        deadline = time.monotonic() + 30
        while self.noise() == earlier:
            assert time.monotonic() < deadline, "the noise did not change"

    def save(self, path="scene.json"):
        with self.page.expect_response(lambda response: response.request.method == "PUT"):
            self.page.click("#save")
        self.expect("#status").to_contain_text(": saved")
        return Scene.load(path)
