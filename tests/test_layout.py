"""Imports point one way."""

import re
from pathlib import Path

import flowwarp

LAYERS = ["kernels", "media", "motion", "scenes", "noise", "metrics", "diffusion", "editor", "cli"]


def test_no_package_imports_one_that_is_built_on_it():
    root = Path(flowwarp.__file__).parent
    assert sorted(LAYERS) == sorted(path.parent.name for path in root.glob("*/__init__.py"))
    for index, layer in enumerate(LAYERS):
        for path in (root / layer).rglob("*.py"):
            text = path.read_text(encoding="utf-8")
            imported = re.findall(r"(?m)^\s*(?:from|import) flowwarp(?:\.| import )(\w+)", text)
            assert not set(imported) & set(LAYERS[index + 1 :]), path
