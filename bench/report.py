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

CLIP_NOTE = "`randn` and the copy are of one frame of the noise that is warped"
# In the order of the page.
TABLES = {
    "Real time": "The benchmark fails unless its median is under a frame at 30 fps, 33 ms.",
    "Peers": "Time is the peer's. flowwarp's is `NoiseWarper.step`, on the same real flow.",
    "Table 1": "Go-with-the-Flow's Table 1; [Metrics](metrics.md#the-papers-table-1) has the "
    "method. Time is for a step of 1×1024×1024. HIWYN was not run: the paper gives it Moran's I "
    "0.0011 (p 0.11), K-S 0.062 (p 0.42), and 55.2 ms on an A100.",
    "Sizes": "The op, on real flow.",
    "Real flows": "The op.",
    "Flows": "The op. Random and collapsing flows come with backward flows of their own kind.",
    "Batches": "The op, on real flow.",
    "4K against 512×512": "The op, on one 2160×3840 frame and on 32 frames of 512×512, "
    "which have as many pixels.",
    "Threads": "The op. A copy's speed-up shows how much memory bandwidth a second thread gets.",
    "CUDA graph": "The op, captured and replayed.",
    "NoiseWarper": "`step`, on real flow.",
    "warp_video, 49×480×720": f"From uint8 frames, flow included. {CLIP_NOTE}, 16×480×720.",
    "warp_video": f"Other shapes. {CLIP_NOTE}.",
    "warp_flows": f"From real flows at the frames' size, with no backward flows. {CLIP_NOTE}.",
    "warp_video, from a file": "Decoding and fitting to 49×480×720 are included.",
    "Stages": "Of 49×480×720 from a file. `ms` is the warp alone, with its pooling.",
    "Scenes": f"`warp_scene` from a file, to 49×480×720. {CLIP_NOTE}.",
    "The editor": "Five layers at 49×480×720. `ms` is from an edit until the page shows the last "
    "frame's noise. Chromium draws with no GPU, on the same cores as the server.",
    "From a cold start": "A new process each time, on all threads. Its peak is the whole "
    "process's. Noise is CogVideoX's, 49×480×720, unless the row says otherwise.",
    "DataLoader": "An epoch of [examples/dataloader.py](../examples/dataloader.py), beside one "
    "that decodes the same clips and draws plain latents. The peak is one whole worker's.",
    "generate": "The time that `generate` spends outside the pipeline, beside the bare pipeline's "
    "20 steps and decoding. The models are [the example's](tiny-model.md) and the tests', so real "
    "ones have a far smaller share. The image is 1080p.",
    "Keyframes": "One step's edits, with two keyframes in 16 frames of 256×256 and while patches "
    "are swapped, beside a guided step of the tests' tiny denoisers.",
    "finetune": "The share of a step that is spent waiting for a decoded window and its noise, "
    "after the first step. The models are tiny, and a batch is one clip. `ms` is the noise alone.",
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
    facts = [
        f"{machine['processor']}, {machine['cores']} cores, {machine['system']}",
        f"Python {machine['python']}, torch {machine['torch']}, OpenCV {machine['opencv']}"
        + (f", Triton {machine['triton']}" if machine["triton"] else ""),
        "; ".join(f"{name}: {value}" for name, value in machine["build"].items()),
        f"Real flow and clips, unless named: {(machine['videos'] or ['the sample clip'])[0]}",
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
    opening = (
        "# Benchmarks\n\nThis page is generated from [bench/results](../bench/results). "
        "[Performance](performance.md) has the method.\n\n"
        "![A step's time for flowwarp, its peers, torch.randn and a copy](speed.svg)"
    )
    readme = re.sub(
        r"(?s)(<!-- headlines -->\n).*(<!-- /headlines -->)",
        lambda found: f"{found[1]}{headlines(stored['cpu'])}\n{found[2]}",
        (ROOT / "README.md").read_text(encoding="utf-8"),
    )
    sections = (section(results, name.partition("cpu-")[2]) for name, results in stored.items())
    page = "\n\n".join([opening, *sections]) + "\n"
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
