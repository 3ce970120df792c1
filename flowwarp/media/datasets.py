"""A dataset: the clips under a folder, and their captions from text files or a manifest."""

import csv
import io
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flowwarp.media.files import VIDEO_SUFFIXES, PathLike, existing_file, is_hidden

# These mark a Go-with-the-Flow folder and a fine-tuning run's, whose videos are not data.
NOISES, CHECKPOINT = "noises.npy", "state/checkpoint.safetensors"

MANIFEST_SUFFIXES = (".csv", ".tsv", ".jsonl")
CLIP_COLUMNS = ("video", "file_name", "filename", "file", "path", "video_path")
CAPTION_COLUMNS = ("caption", "text", "prompt")
COLUMNS_HINT = f"a clip ({', '.join(CLIP_COLUMNS)}) and a caption ({', '.join(CAPTION_COLUMNS)})"

Row = tuple[int, Sequence[tuple[str, object]]]  # a line's number, and its named values


class CaptionedClip(NamedTuple):
    path: Path
    caption: str


def find_clips(folder: Path) -> list[Path]:
    """Lists the video files at any depth, in an order that is the same on every machine.

    Links are followed. Hidden names are left out, and so are flowwarp's output folders.
    """

    def refuse(error: OSError) -> None:
        raise error

    seen = {folder.resolve()}
    clips = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        for name in sorted(folders):
            inner = Path(parent, name)
            is_output = (inner / NOISES).exists() or (inner / CHECKPOINT).exists()
            if is_hidden(inner) or is_output or inner.resolve() in seen:
                folders.remove(name)
            seen.add(inner.resolve())
        folders.sort()
        paths = (Path(parent, name) for name in sorted(files))
        clips += [p for p in paths if p.suffix.lower() in VIDEO_SUFFIXES and not is_hidden(p)]
    return clips


def read_text(path: Path) -> str:
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))  # UTF-8, 16 or 32, marked or not
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: not Unicode text; save it as UTF-8") from error
    return io.StringIO(text, newline=None).read()


def column_name(text: str) -> str:
    return "_".join(text.lower().split())


def csv_rows(path: Path) -> Iterator[Row]:
    """Yields the rows of a CSV manifest.

    The header is the first row that names a clip column and a caption column. It also decides the
    delimiter.
    """
    lines = read_text(path).split("\n")
    headers = (
        (number, delimiter, [column_name(cell.strip(' "')) for cell in line.split(delimiter)])
        for number, line in enumerate(lines, 1)
        for delimiter in ",;\t|"
    )
    for header in headers:
        if {*header[2]} & {*CLIP_COLUMNS} and {*header[2]} & {*CAPTION_COLUMNS}:
            break
    else:
        raise ValueError(f"{path}: no header row has columns for {COLUMNS_HINT}")
    first, delimiter, names = header
    body = (line + "\n" for line in lines[first:])
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise csv.Error(f"too many cells; put quotes around text that holds {delimiter!r}")
            if any(cell.strip() for cell in cells):
                yield first + reader.line_num, list(zip(names, cells, strict=False))
    except csv.Error as error:
        raise ValueError(f"{path}, line {first + reader.line_num}: {error}") from error


def json_rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"{path}, line {number}: not JSON ({error.msg})") from error
        if not isinstance(record, Mapping):
            raise ValueError(f"{path}, line {number}: expected an object with {COLUMNS_HINT}")
        yield number, [(column_name(name), value) for name, value in record.items()]


def read_manifest(path: Path) -> list[CaptionedClip]:
    """Reads the clips and captions in a manifest. Its paths are relative to its own folder."""

    def only(row: Row, columns: Sequence[str]) -> str:
        found = [(name, value) for name, value in row[1] if name in columns]
        if len(found) != 1 or not isinstance(found[0][1], str):
            raise ValueError(
                f"{path}, line {row[0]}: expected text for just one of {', '.join(columns)}, "
                f"got {dict(found) or 'none'}"
            )
        return found[0][1].strip()

    rows = json_rows(path) if path.suffix.lower() == ".jsonl" else csv_rows(path)
    return [
        CaptionedClip(
            path.parent / only(row, CLIP_COLUMNS).replace("\\", "/"), only(row, CAPTION_COLUMNS)
        )
        for row in rows
    ]


def caption_file(clip: Path) -> Path | None:
    names = (stem + suffix for stem in (clip.name, clip.stem) for suffix in (".txt", ".TXT"))
    return next((path for name in names if (path := clip.with_name(name)).is_file()), None)


def read_folder(folder: Path) -> list[CaptionedClip]:
    clips = find_clips(folder)
    captions = {clip: file for clip in clips if (file := caption_file(clip))}
    manifests = [
        path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in MANIFEST_SUFFIXES and not is_hidden(path)
    ]
    if len(manifests) == 1 and not captions:
        return read_manifest(manifests[0])
    if missing := [clip for clip in clips if clip not in captions]:
        raise ValueError(
            f"{missing[0].with_suffix('.txt')}: no such caption file; {len(missing)} of "
            f"{len(clips)} clips have none. Add them, or name a CSV or JSON Lines manifest"
        )
    return [CaptionedClip(clip, read_text(file).strip()) for clip, file in captions.items()]


def read_dataset(data: PathLike) -> list[CaptionedClip]:
    """Reads a manifest, or a folder that has a .txt beside each clip or a single manifest."""
    path = Path(data)
    if path.is_dir():
        clips = read_folder(path)
    elif existing_file(path).suffix.lower() in MANIFEST_SUFFIXES:
        clips = read_manifest(path)
    else:
        raise ValueError(f"{path}: expected a folder, or one of {', '.join(MANIFEST_SUFFIXES)}")
    if not clips:
        raise ValueError(f"{path}: the dataset has no clips")
    return clips


def worker_options(count: int) -> dict[str, Any]:
    """Gives a DataLoader's arguments for `count` workers, which are forked where that is safe.

    Python's default would import torch again in each one, and run the user's script again too.
    """
    method = "fork" if count and sys.platform == "linux" else None
    return {"num_workers": count, "multiprocessing_context": method}
