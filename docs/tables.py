"""Writes the manual's tables of presets and options from the code.

python docs/tables.py

Each table goes between the lines `<!-- NAME -->` and `<!-- /NAME -->` of a page.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import flowwarp
from flowwarp.diffusion import FlexTI2V
from flowwarp.diffusion.training.recipe import Recipe
from flowwarp.flow.estimators import Estimator
from flowwarp.media.excerpt import Excerpt
from flowwarp.noise.latents import WarpOptions
from flowwarp.settings import Settings

LAYOUTS = {"BCTHW": "`[B, C, T', h, w]`", "BTCHW": "`[B, T', C, h, w]`", "BNC": "`[B, T'·h·w, C]`"}


def table(header: str, rows: Iterable[Iterable[object]]) -> str:
    lines = [header, "|".join(["---"] * (header.count("|") + 1))]
    return "".join(f"| {line} |\n" for line in lines + [" | ".join(map(str, row)) for row in rows])


def options(*kinds: type[Settings]) -> str:
    fields = (item for kind in kinds for item in kind.model_fields.items())
    rows = (
        (f"`{name}`", f"`{field.default!r}`", " ".join(field.description.split()))
        for name, field in fields
        if field.description
    )
    return table("Option | Default | Meaning", rows)


def presets() -> str:
    rows = (
        (
            f"`{name}`",
            s.channels,
            s.spatial,
            s.temporal,
            "{}×{}".format(*s.size),
            s.num_frames,
            s.fps,
            LAYOUTS[s.layout],
        )
        for name, s in flowwarp.PRESETS.items()
    )
    header = (
        "Preset | Channels | Spatial factor | Temporal factor | Size | Frames | fps | `latents=`"
    )
    return table(header, rows)


def pages() -> dict[Path, str]:
    """Gives the text that each page should have."""
    tables = {
        "presets": presets(),
        "flexti2v": options(FlexTI2V),
        "recipe": options(Recipe),
        "warp-options": options(WarpOptions),
        "video-options": options(Excerpt, Estimator),
    }
    return {
        path: re.sub(
            r"(?s)(<!-- (\S+) -->\n).*?(<!-- /\2 -->)",
            lambda found: found[1] + tables[found[2]] + found[3],
            path.read_text(encoding="utf-8"),
        )
        for path in Path(__file__).parent.glob("*.md")
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
