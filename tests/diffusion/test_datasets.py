"""Finding clips and captions, taking windows of clips, and the samples made of them."""

import csv
import io
import itertools
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import correlation, numbered, panning, write_clip
from scipy import stats

import flowwarp
from flowwarp.diffusion.training import dataset
from flowwarp.diffusion.training.recipe import Recipe
from flowwarp.media import video
from flowwarp.media.clips import read_window
from flowwarp.media.datasets import CaptionedClip, find_clips, read_dataset
from flowwarp.media.excerpt import Footage

ROWS = [("a.mp4", 'un café, "noir"'), ("more/b c.MOV", "two; three")]
CSV = 'video,caption\na.mp4,"un café, ""noir"""\nmore/b c.MOV,two; three\n'
JSON_LINES = "".join(json.dumps({"file_name": n, "text": c, "n": 1}) + "\n" for n, c in ROWS)


@pytest.fixture
def folder(tmp_path):
    for name in ("more", ".cache"):
        (tmp_path / name).mkdir()
    for name in ("a.mp4", "more/b c.MOV", "._a.mp4", ".cache/c.mp4", "cover.png"):
        (tmp_path / name).touch()
    return tmp_path


def expected(folder):
    return [(folder / name, caption) for name, caption in ROWS]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("form", ["txt", "csv", "jsonl"])
def test_captions_as_editors_save_them(folder, form, encoding, newline):
    files = {
        "txt": {"a.txt": ROWS[0][1] + "\n", "more/b c.MOV.txt": ROWS[1][1]},
        "csv": {"metadata.csv": CSV},
        "jsonl": {"metadata.jsonl": JSON_LINES + "\n"},
    }
    for name, text in files[form].items():
        (folder / name).write_text(text, encoding, newline=newline)
    assert read_dataset(folder) == expected(folder)


@pytest.mark.parametrize(
    "text",
    [
        'Prompt;File Name;\n"un café, ""noir""";a.mp4;\n;;\n"two; three";more\\b c.MOV;\n',
        'sep=,\nMy clips\n\n"video", "caption"\n' + CSV.split("\n", 1)[1] + "\n\n",
        'id\tpath\ttext\n1\ta.mp4\tun café, "noir"\n2\t more/b c.MOV \ttwo; three',
    ],
)
def test_manifests_as_spreadsheets_save_them(folder, text):
    (folder / "clips.csv").write_text(text, "utf-8")
    assert read_dataset(folder / "clips.csv") == expected(folder)


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\0")), min_size=1),
    st.sampled_from(",;\t"),
)
def test_any_caption_survives_a_manifest(tmp_path, captions, delimiter):
    rows, table = [{"video": "a.mp4", "caption": text} for text in captions], io.StringIO()
    writer = csv.DictWriter(table, ["video", "caption"], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    lines = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    for name, text in (("m.csv", table.getvalue()), ("m.jsonl", lines)):
        (tmp_path / name).write_bytes(text.encode())
        found = [clip.caption for clip in read_dataset(tmp_path / name)]
        assert found == [text.strip() for text in captions]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"x", "b c.txt: no such caption file; 1 of 2 clips"),
        ("m.csv", b"a.mp4,a cat", "no header row"),
        ("m.csv", b"video,caption\n", "has no clips"),
        ("m.csv", b"video,caption\na.mp4,a cat, asleep", "line 2: too many cells"),
        ("m.csv", b'video,caption\na.mp4,"a cat\nb.mp4,a dog', "line 3: unexpected end"),
        ("m.csv", b"video,caption\na.mp4", "line 2: expected text for just one of caption"),
        ("m.csv", b"video,caption,text\na.mp4,x,y", "just one of caption, text, prompt"),
        ("m.csv", b"video,caption\na.mp4,caf\xe9", "line 2: not Unicode text; save it as UTF-8"),
        ("m.jsonl", b'{"video": "a.mp4", "text": "x"}\n{"video"', "line 2: not JSON"),
        ("m.jsonl", b'["a.mp4", "x"]', "line 1: expected an object"),
        ("m.jsonl", b'{"video": "a.mp4", "text": null}', "line 1: expected text"),
    ],
)
def test_captions_in_doubt_are_refused_with_the_place(folder, name, content, message):
    (folder / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_dataset(folder)


def test_linked_folders_are_followed_once(folder, tmp_path_factory):
    (elsewhere := tmp_path_factory.mktemp("elsewhere")).joinpath("d.mkv").touch()
    (folder / "linked").symlink_to(elsewhere)
    (elsewhere / "back").symlink_to(folder)
    assert [clip.name for clip in find_clips(folder)] == ["a.mp4", "d.mkv", "b c.MOV"]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "webm", "avi", "ts"])
def test_a_window_is_the_frames_that_decoding_from_the_start_gives(tmp_path, suffix):
    def short_open_groups(stream):
        stream.cctx.options = {"g": "10", "x264-params": "open-gop=1:bframes=3"}

    codec = "libvpx" if suffix == "webm" else "libx264"
    path = write_clip(
        tmp_path / f"clip.{suffix}", panning(60, 32, 48, 1), 16, None, short_open_groups, codec
    )
    whole = flowwarp.read_video(path)
    for start in range(52):  # every one that leaves room for the window
        window = read_window(path, (32, 48), 5, 8, (start + 0.5) / 53)
        assert torch.equal(window, whole[start : start + 9 : 2])


def test_a_late_window_decodes_little(tmp_path, monkeypatch):
    def keyframes(stream):
        stream.cctx.gop_size = 8

    path = write_clip(tmp_path / "clip.mp4", numbered(120), prepare=keyframes)
    decoded, timed_frames = [], video.timed_frames
    monkeypatch.setattr(
        video, "timed_frames", lambda *a: (decoded.append(f) or f for f in timed_frames(*a))
    )
    assert read_window(path, (32, 48), 5, 8, 0.9999)[:, 0, 0, 0].tolist() == [*range(230, 240, 2)]
    assert len(decoded) < 20


@pytest.fixture
def windows(tmp_path):
    paths = [write_clip(tmp_path / f"{n}.mp4", panning(30, 32, 48, n)) for n in (1, 2, 3)]
    clips = [CaptionedClip(path, path.stem) for path in paths]

    def make(**settings):
        spec, footage = flowwarp.LatentSpec(16, 8, 4), Footage((32, 48), 5, 8)
        return dataset.Windows(clips, spec, footage, Recipe(**{"caption_dropout": 0} | settings))

    return make


def test_each_epoch_has_every_clip_once_with_a_new_window_and_new_noise(windows):
    samples = [windows()[index] for index in range(12)]
    epochs = [[s.captions[0] for s in samples[at : at + 3]] for at in range(0, 12, 3)]
    assert all(sorted(epoch) == ["1", "2", "3"] for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) > 1
    assert len({s.frames.numpy().tobytes() for s in samples}) > 9
    assert all(
        abs(correlation(a.noise, b.noise)) < 0.2 for a, b in itertools.combinations(samples, 2)
    )
    torch.testing.assert_close(windows()[7][:2], samples[7][:2], atol=0, rtol=0)
    assert not torch.equal(windows(seed=1)[7].noise, samples[7].noise)


def test_the_noise_follows_the_frames_that_it_comes_with(windows):
    sample = next(s for n in range(3) if (s := windows().sample(n, 0)).captions == ["2"])
    [frames], [noise] = sample[:2]
    assert torch.equal(frames[4, ..., 8:], frames[0, ..., :-8])
    assert correlation(noise[1, ..., 1:], noise[0, ..., :-1]) > 0.85


def test_degradation_and_timesteps_are_uniform_and_unrelated(windows, monkeypatch):
    monkeypatch.setattr(dataset, "read_window", lambda *_: torch.zeros(1))
    monkeypatch.setattr(
        dataset, "warp_video", lambda *_, degradation, **__: torch.tensor(degradation)
    )
    batch = dataset.joined([windows(caption_dropout=0.25)[index] for index in range(400)])
    assert stats.kstest(batch.noise, "uniform").pvalue > 0.01
    assert stats.kstest(batch.quantiles, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(batch.noise, batch.quantiles)[0, 1]) < 0.15
    assert 70 < batch.captions.count("") < 130
