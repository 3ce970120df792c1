"""Turns stored benchmark results into Markdown and a chart.

python bench/report.py RESULTS.json    prints its tables
python bench/report.py                 rewrites the docs from bench/results/
"""

import json
import math
import re
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
Results = dict[str, Any]
Entry = dict[str, Any]  # a benchmark's extra_info

OPENING = """# Benchmarks

`bench/report.py` generates this page from the files in [bench/results](../bench/results).
[Performance](performance.md#method) explains how they were measured.

Each section holds one run on one machine. In its tables, `ms` is the best time in milliseconds,
and the shape of the noise is channels × height × width. A column such as `× randn` divides that
time by the time of another job in the same run: `randn` draws plain noise of the same shape with
`torch.randn`, and `copy` copies it. "The op" is `torch.ops.flowwarp.warp_step`, which takes
[one step](algorithm.md#one-step). "Real flow" is optical flow that was estimated from a clip.

![A step's time for flowwarp, its peers, torch.randn and a copy](speed.svg)"""
CLIP_NOTE = "`randn` and `copy` handle one frame of the noise before it is pooled"
# In the order of the page.
TABLES = {
    "Real time": "This benchmark fails unless the op's median time is under 33 ms, which is one "
    "frame at 30 fps.",
    "Peers": "A peer is another implementation of noise warping, and `ms` is its time for a step. "
    "flowwarp's time is that of `NoiseWarper.step` on the same real flow.",
    "Table 1": "This repeats Table 1 of Go-with-the-Flow, as "
    "[Metrics](metrics.md#the-papers-table-1) describes. The time is for one step of 1×1024×1024. "
    "For comparison, the paper gives HIWYN a Moran's I of 0.0011 (p 0.11), a K-S statistic of "
    "0.062 (p 0.42), and 55.2 ms on an A100.",
    "Sizes": "The op warps noise of several sizes along real flow.",
    "Real flows": "The op warps noise along the flow of each clip.",
    "Flows": "The op warps noise along synthetic flows. The random and collapsing flows are worst "
    "cases, and come with backward flows of the same kind.",
    "Batches": "The op warps a batch along real flow. The shape starts with the batch size.",
    "4K against 512×512": "The op warps one frame of 2160×3840, and then 32 frames of 512×512, "
    "which have as many pixels in all.",
    "Threads": "The op runs on all threads and on one. A copy's speed-up shows how much memory "
    "bandwidth the extra threads add.",
    "CUDA graph": "The op is captured in a CUDA graph and replayed, which leaves out the time "
    "that Python and the launches take. `eager` is the ordinary call.",
    "NoiseWarper": "`NoiseWarper.step` warps noise along real flow, and returns a copy of it.",
    "warp_video, 49×480×720": "`warp_video` starts from uint8 frames in memory, so its time "
    f"includes estimating the flow. {CLIP_NOTE}, which is 16×480×720.",
    "warp_video": f"`warp_video` makes noise for other models and sizes. {CLIP_NOTE}.",
    "warp_flows": "`warp_flows` starts from real flows of the frames' size, and works out the "
    f"backward flows itself. {CLIP_NOTE}.",
    "warp_video, from a file": "The time includes decoding the file and fitting it to 49×480×720.",
    "Stages": "This divides the work on a 49×480×720 clip from a file into its stages. `ms` covers "
    "only warping and pooling.",
    "Scenes": f"`warp_scene` makes noise for 49×480×720 from a scene file. {CLIP_NOTE}.",
    "The editor": "The scene has five layers at 49×480×720. `ms` runs from an edit until the page "
    "shows the last frame's noise. Chromium draws without a GPU, on the same cores as the server.",
    "From a cold start": "Each round starts a new process, which uses all threads. The peak is "
    "that of the whole process. The noise is for CogVideoX at 49×480×720, unless the row says "
    "otherwise.",
    "DataLoader": "This compares an epoch of [examples/dataloader.py](../examples/dataloader.py) "
    "with one that decodes the same clips and draws plain latents. The peak is that of one whole "
    "worker.",
    "generate": "This compares the time that `generate` spends outside the pipeline with the bare "
    "pipeline's 20 steps and decoding, for a 1080p image. The models are "
    "[the tiny example](tiny-model.md) and those of the tests, so the share is far smaller with a "
    "real model.",
    "Keyframes": "This compares one step's keyframe edits with a guided step of the tests' tiny "
    "denoisers. The clip has two keyframes in 16 frames of 256×256, and the step is one that swaps "
    "patches.",
    "finetune": "This shows the share of a training step that is spent waiting for decoded frames "
    "and their noise, after the first step. The models are tiny, and a batch is one clip. `ms` "
    "covers only the noise.",
}


def figure(value: object) -> str:
    """Numbers to three digits, or two if they are below 1."""
    if not isinstance(value, float):
        return "-" if value is None else str(value)
    if abs(value) < 1e-4:
        return f"{value:.0e}" if value else "0"
    places = (1 if abs(value) < 1 else 2) - math.floor(math.log10(abs(value)))
    return f"{value:,.{max(places, 0)}f}"


def cells_of(table: str, entry: Entry) -> dict[str, object]:
    ms, cells = entry["ms"], dict(entry["row"])
    cells["ms"] = ms
    if table in ("Real time", "The editor"):
        cells["Median, ms"] = entry["median_ms"]
    if table == "Sizes":
        cells["ns a pixel"] = 1e6 * ms / entry["pixels"]
    for name, other in entry["beside"].items():
        if name in ("randn", "copy"):
            cells[f"× {name}"] = ms / other
        elif name == "`import torch`":
            cells["Over `import torch`, ms"] = ms - other
        elif name == "1 thread":
            cells |= {"1 thread, ms": other, "Speed-up": other / ms}
        elif name == "copy on 1 thread":
            cells["A copy's speed-up"] = other / entry["beside"]["copy"]
        elif table in ("Stages", "generate", "Keyframes", "finetune"):
            cells[f"{name}, ms"] = other
        else:
            cells |= {f"{name}, ms": other, f"× {name}": ms / other}
    cells["Peak, MB"] = entry["peak_mb"] and round(entry["peak_mb"])
    return cells


def markdown_table(rows: list[dict[str, object]]) -> str:
    """Leaves out a column with nothing in it, or with nothing but the CPU backend."""
    names = [name for name in rows[0] if any(row[name] not in (None, "cpu") for row in rows)]
    lines = [names, ["---"] * len(names), *([figure(row[name]) for name in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def entries(results: Results, table: str) -> list[Entry]:
    return [
        b["extra_info"] for b in results["benchmarks"] if b["group"] == table and b["extra_info"]
    ]


def describe(results: Results, topic: str) -> str:
    machine = results["machine_info"]
    clip = (machine["videos"] or ["the sample clip"])[0]
    facts = [
        f"{machine['processor']}, {machine['cores']} cores, {machine['system']}",
        f"Python {machine['python']}, torch {machine['torch']}, OpenCV {machine['opencv']}"
        + (f", Triton {machine['triton']}" if machine["triton"] else ""),
        "; ".join(f"{name}: {value}" for name, value in machine["build"].items()),
        f"Real flow and frames come from {clip}, unless a row names another clip.",
        *(f"{name}: {outcome}" for name, outcome in results.get("checks", {}).items()),
        *(" ".join(peer.split()) for peer in machine["peers"]),
    ]
    title = "## " + ", ".join(
        filter(None, (machine["gpu"] or "CPU", topic, results["datetime"][:10]))
    )
    return "\n\n".join([title, "\n".join(f"- {fact}" for fact in facts)])


def section(results: Results, topic: str = "") -> str:
    parts = [describe(results, topic)]
    for table, note in TABLES.items():
        if rows := [cells_of(table, entry) for entry in entries(results, table)]:
            parts += [f"### {table}", note, markdown_table(rows)]
    return "\n\n".join(parts)


def peer_times(results: Results) -> dict[str, dict[str, float]]:
    """For each shape of noise, the milliseconds of a one-thread step and of its yardsticks."""
    times: dict[str, dict[str, float]] = {}
    for entry in entries(results, "Peers"):
        if entry["row"]["Threads"] == 1:
            known = times.setdefault(entry["row"]["Noise"], {})
            for name, ms in {entry["row"]["Peer"]: entry["ms"], **entry["beside"]}.items():
                known[name] = min(ms, known.get(name, math.inf))
    return times


def headlines(results: Results) -> str:
    def span(values: list[float]) -> str:
        return "–".join(dict.fromkeys(map(figure, (min(values), max(values)))))

    def row(work: str, found: list[Entry], lead: str) -> dict[str, object]:
        ratios = [entry["ms"] / entry["beside"]["randn"] for entry in found]
        times = span([entry["ms"] for entry in found])
        return {"Work": work, "ms": times, "× `torch.randn`": span(ratios), "Best peer": lead}

    rows = []
    for shape in ("16×480×720", "1×1024×1024"):
        steps = [e for e in entries(results, "Real flows") if e["row"]["Noise"] == shape]
        peers = [e for e in entries(results, "Peers") if e["row"]["Noise"] == shape]
        lead = min(e["ms"] / e["beside"]["flowwarp"] for e in peers if e["row"]["Threads"] == 1)
        rows.append(row(f"One step, {shape}", steps, f"{lead:.0f}× slower"))
    clips = [e for e in entries(results, "warp_video, 49×480×720") if e["row"]["Threads"] == 1]
    rows.append(row("`warp_video`, 49 frames of 480×720, flow included", clips, "-"))
    return markdown_table(rows)


def pages() -> dict[Path, str]:
    """The text that the stored results call for."""
    stored = {
        path.stem: json.loads(path.read_text(encoding="utf-8"))
        for path in sorted(ROOT.glob("bench/results/*.json"), key=lambda path: path.stem)
    }
    readme = re.sub(
        r"(?s)(<!-- headlines -->\n).*(<!-- /headlines -->)",
        lambda found: f"{found[1]}{headlines(stored['cpu'])}\n{found[2]}",
        (ROOT / "README.md").read_text(encoding="utf-8"),
    )
    sections = (section(results, name.partition("cpu-")[2]) for name, results in stored.items())
    page = "\n\n".join([OPENING, *sections]) + "\n"
    return {ROOT / "docs/benchmarks.md": page, ROOT / "README.md": readme}


def draw_chart(results: Results, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    times = peer_times(results)
    chart = Figure(figsize=(10, 2.4), layout="constrained")
    for axes, (shape, row) in zip(chart.subplots(1, len(times)), times.items(), strict=True):
        names = sorted(row, key=row.__getitem__, reverse=True)
        colours = ["#d1495b" if name == "flowwarp" else "#9aa5b1" for name in names]
        bars = axes.barh(names, [row[name] for name in names], color=colours, log=True)
        axes.bar_label(bars, [figure(row[name]) for name in names], padding=3)
        axes.set(title=shape, xlabel="ms a step, on one thread", xlim=(0.05, 20 * row[names[0]]))
        axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "flowwarp"}):
        chart.savefig(path, metadata={"Date": None})


def main(arguments: list[str]) -> None:
    if arguments:
        print(section(json.loads(Path(arguments[0]).read_text(encoding="utf-8"))))
        return
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
    results = json.loads((ROOT / "bench/results/cpu.json").read_text(encoding="utf-8"))
    draw_chart(results, ROOT / "docs/speed.svg")


if __name__ == "__main__":
    main(sys.argv[1:])
