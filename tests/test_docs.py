"""The Python in the README and the manual runs, and their links lead somewhere."""

import re
from pathlib import Path

import pytest
from scenes import panning, write_clip

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "clip.mp4", panning(9, 48, 72, 1))
    for code in re.findall(r"(?s)```python\n(.*?)```", text):
        exec(code, {})
    links = re.findall(r"\]\((?!https:|#)([^)#]+)", text)
    assert links
    assert [link for link in links if not (page.parent / link).exists()] == []
