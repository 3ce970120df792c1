"""The Python and the commands in the README and the manual run, and their links lead somewhere."""

import contextlib
import re
import shlex
import shutil
import socketserver
from pathlib import Path

import click
import cv2
import numpy as np
import pytest
import tables
from samples import panning, write_clip
from tiny_pipelines import lora_file, text_to_image, wan

import flowwarp.scenes
from flowwarp.cli import COMMANDS, commands, main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text(encoding="utf-8"))


def commands_in(script):
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", " ").splitlines())
    return [words[words.index("flowwarp") + 1 :] for words in lines if "flowwarp" in words]


def parse(name, *flags):
    """Checks the flags' names, types, choices and ranges, and that none is missing."""
    commands.get_command(None, name).make_context(name, [f.replace("cuda", "cpu") for f in flags])


@pytest.fixture
def _readers_files(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socketserver.BaseServer, "serve_forever", lambda *_, **__: None)
    Path("examples").symlink_to(ROOT / "examples")
    for name in ("clips", "flows"):
        Path(name).mkdir()
    write_clip("clip.mp4", panning(9, 48, 72, 1))
    shutil.copy("clip.mp4", "clips")
    shutil.copy("clip.mp4", "generated.mp4")
    Path("clips/clip.txt").write_text("a cat")
    cv2.writeOpticalFlow("flows/1.flo", np.ones((48, 72, 2), np.float32))
    cv2.imwrite("photo.png", cv2.imread("examples/scenes/beach.jpg"))
    shutil.copy("examples/scenes/beach-inverse-depth.png", "depth.png")
    if "my-model" in text:
        wan(channels=16).save_pretrained("my-model")
        Path("my-lora").mkdir()
        lora_file("my-lora/pytorch_lora_weights.safetensors", "wan2.1")
    if "my-image-model" in text:
        text_to_image().save_pretrained("my-image-model")


@each_page
@pytest.mark.usefixtures("_readers_files")
def test_its_code_runs(page):
    """A command that names a model on the Hub, or a GPU, is left to the next test."""
    for text in blocks(page, "json"):
        Path("scene.json").write_text(text)
        assert flowwarp.warp_scene("scene.json", size=(32, 48)).isfinite().all()
    for words in commands_in("".join(blocks(page, "sh"))):
        if not re.search(r"--model \S+/|cuda", " ".join(words)):
            main(words)
    for code in blocks(page, "python"):
        exec(code, {})


@each_page
def test_the_real_parser_takes_its_commands_and_knows_its_flags(page):
    text = page.read_text(encoding="utf-8")
    for words in commands_in("".join(blocks(page, "sh"))):
        parse(*words)
    # A command within a sentence may leave out a required flag, or the value of its last.
    inline = re.findall(r"(?<!`)`([^`\n]+)`", text)
    for words in commands_in(
        "\n".join(span for span in inline if re.match(r"flowwarp [a-z]", span))
    ):
        with contextlib.suppress(click.MissingParameter, click.BadOptionUsage):
            parse(*words)
    if page.name != "performance.md":  # whose flags are the benchmarks'
        every = (param for name in COMMANDS for param in commands.get_command(None, name).params)
        known = {flag for param in every for flag in param.opts + param.secondary_opts}
        named = {span.split()[0] for span in inline if span.startswith("--")}
        assert named <= known | {"--help", "--no-build-isolation"}


@pytest.mark.parametrize("flags", ["--task dance", "--size big", "--steps 0", "--no-such-flag"])
def test_the_parser_would_notice_a_wrong_command(flags):
    with pytest.raises(click.UsageError):
        parse("generate", *f"--model a/b --prompt p -o o.mp4 {flags}".split())


def test_the_tables_are_those_of_the_code():
    """`make docs` rewrites them."""
    assert [
        path.name for path, text in tables.pages().items() if path.read_text("utf-8") != text
    ] == []


@each_page
def test_its_links_and_make_targets_exist(page):
    text = page.read_text(encoding="utf-8")
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text)
    assert links
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text(encoding="utf-8"))
    assert set(re.findall(r"(?m)(?:^|`)make ([a-z][\w-]+)", text)) <= set(targets)


def test_the_reference_names_the_whole_interface():
    text = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    names = (
        *flowwarp.__all__,
        *flowwarp.diffusion.__all__,
        *flowwarp.scenes.__all__,
        *COMMANDS,
    )
    assert [name for name in names if not re.search(rf"`[^`\n]*\b{name}\b", text)] == []
