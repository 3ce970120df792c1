"""`flowwarp warp DIR -o DIR`."""

import itertools
from pathlib import Path

import pytest
import torch
from samples import correlation, panning, write_clip

import flowwarp
from flowwarp.cli import main

NAMES = ["a", "b.v2", "more/a"]


@pytest.fixture(autouse=True)
def _clips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("clips/more").mkdir(parents=True)
    for name in NAMES:
        write_clip(f"clips/{name}.mp4", panning(9, 32, 48, 2))


def warp(flags="", output="noise"):
    main(f"warp clips -o {output} --size 32x48 --num-frames 9 --workers 0 {flags}".split())


def noises(folder="noise"):
    return [flowwarp.load_noise(f"{folder}/{name}.safetensors") for name in NAMES]


def test_each_clip_gets_noise_of_its_own_and_the_bad_ones_are_listed(capsys):
    Path("clips/bad.mp4").write_text("not a video")
    warp("--workers 2")
    assert all(abs(correlation(a, b)) < 0.15 for a, b in itertools.combinations(noises(), 2))
    seed = int(flowwarp.load_noise_settings("noise/a.safetensors")["seed"])
    alone = flowwarp.warp_video("clips/a.mp4", size=(32, 48), num_frames=9, seed=seed)
    assert torch.equal(noises()[0], alone)
    [line] = Path("noise/failures.txt").read_text().splitlines()
    assert line.startswith("clips/bad.mp4: not a readable video")
    assert "1 failed; noise/failures.txt" in capsys.readouterr().err


def test_it_resumes_and_redoes_only_what_is_missing_or_changed(capsys):
    Path("clips/bad.mp4").write_text("not a video")
    warp()
    before = noises()
    Path("noise/a.safetensors").unlink()
    write_clip("clips/b.v2.mp4", panning(9, 32, 48, 1))
    write_clip("clips/bad.mp4", panning(9, 32, 48, 1))
    warp()
    assert [torch.equal(a, b) for a, b in zip(before, noises(), strict=True)] == [
        False,
        False,
        True,
    ]
    assert "3 clips warped into noise, 1 there already" in capsys.readouterr().out
    assert not Path("noise/failures.txt").exists()


@pytest.mark.parametrize(
    ("flags", "name"), [("--degradation 0.5", "degradation"), ("--seed 2", "seed")]
)
def test_noise_that_was_made_another_way_is_neither_kept_quietly_nor_replaced(flags, name):
    warp("--seed 1")
    before = noises()
    with pytest.raises(SystemExit):
        warp(flags)
    assert Path("noise/failures.txt").read_text().count(f"made with another {name}") == 3
    torch.testing.assert_close(noises(), before, atol=0, rtol=0)


def test_ranks_share_the_clips_out_and_give_the_same_files(monkeypatch):
    warp("--seed 1", "alone")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, done in enumerate((2, 3)):
        monkeypatch.setenv("RANK", str(rank))
        warp("--seed 1")
        assert len(list(Path("noise").rglob("*.safetensors"))) == done
    torch.testing.assert_close(noises(), noises("alone"), atol=0, rtol=0)


def test_folders_in_the_originals_format_are_not_taken_for_more_clips(capsys):
    for _ in range(2):
        warp("--format gwtf", "clips/noise")
    assert "0 clips warped into clips/noise, 3 there already" in capsys.readouterr().out
    assert flowwarp.load_noise("clips/noise/more/a").shape == (3, 16, 4, 6)
    with pytest.raises(SystemExit):
        warp("--format gwtf --model ltx --size 64x64", "clips/noise")
    assert Path("clips/noise/failures.txt").read_text().count("made with another model") == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "clips/a.mkv and clips/a.mp4 would share an output"),
        ("--num-frames 10", "9 and 13"),
        ("--still-threshold 999", "less than or equal to 255"),
        ("--preview p.mp4", "one clip"),
    ],
)
def test_what_is_wrong_for_all_is_refused_at_once(capsys, flags, message):
    Path("clips/a.mkv").touch()
    with pytest.raises(SystemExit):
        warp(flags)
    assert message in capsys.readouterr().err
    assert not Path("noise").exists()
