"""The Python in the README and the manual runs, and their links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest
from samples import panning, write_clip
from tiny_pipelines import lora_file, text_to_image, wan

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "clip.mp4", panning(9, 48, 72, 1))
    if "my-model" in text:
        wan(channels=16).save_pretrained("my-model")
        Path("my-lora").mkdir()
        lora_file("my-lora/pytorch_lora_weights.safetensors", "wan2.1")
        Path("clips").mkdir()
        shutil.copy("clip.mp4", "clips")
        Path("clips/clip.txt").write_text("a cat")
    if "my-image-model" in text:
        text_to_image().save_pretrained("my-image-model")
    for code in re.findall(r"(?s)```python\n(.*?)```", text):
        exec(code, {})
    links = re.findall(r"\]\((?!https:|#)([^)#]+)", text)
    assert links
    assert [link for link in links if not (page.parent / link).exists()] == []
