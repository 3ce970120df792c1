"""Videos and images as people have them: of many kinds, in parts, with cuts, or broken."""

import struct
import zlib
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image
from samples import correlation, numbered, panning, texture, write_clip

import flowwarp
from flowwarp import LatentSpec, read_video, warp_video
from flowwarp.cli import main
from flowwarp.flow.estimators.cuts import has_cut
from flowwarp.media import video
from flowwarp.media.clips import open_whole, shown_size

SPEC = LatentSpec(16, 8, 4, size=(64, 96), num_frames=9, fps=8)
FRAMES = panning(9, 64, 96, 2)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_pans(noise):
    """By a cell to the right at each latent frame."""
    assert correlation(noise[2, ..., 2:], noise[0, ..., :-2]) > 0.85


def encode(name, codec, pixels, frames=FRAMES, streams=1, options=None, **settings):
    with av.open(name, "w", options=options) as container:
        every = [container.add_stream(codec, 8) for _ in range(streams)]
        for stream in every:
            stream.cctx.height, stream.cctx.width = frames.shape[2:]
            for setting, value in ({"pix_fmt": pixels} | settings).items():
                setattr(stream.cctx, setting, value)
        for index, stream in enumerate(every):
            for image in frames.flip(3) if index else frames:
                array = image.movedim(0, -1).contiguous().numpy()
                kind = "rgba" if len(image) == 4 else "rgb24"
                container.mux(stream.encode(av.VideoFrame.from_ndarray(array, format=kind)))
            container.mux(stream.encode(None))
    return name


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "settings"),
    [
        ("10 bits.mp4", "libx264", "yuv420p10le", {}),
        ("grey.mkv", "ffv1", "gray", {}),
        ("grey 16.mkv", "ffv1", "gray16le", {}),
        ("full range.avi", "mjpeg", "yuvj420p", {"bit_rate": 10**6}),
        ("prores.mov", "prores", "yuv422p10le", {}),
        ("猫 клип.gif", "gif", "rgb8", {}),
        ("two streams.mp4", "libx264", "yuv420p", {"streams": 2}),
        ("no length.webm", "libvpx-vp9", "yuv420p", {"options": {"live": "1"}}),
        (
            "fragments.mp4",
            "libx264",
            "yuv420p",
            {"options": {"movflags": "frag_keyframe+empty_moov"}},
        ),
    ],
)
def test_each_kind_of_video_gives_its_motion(name, codec, pixels, settings):
    assert read_video(encode(name, codec, pixels, **settings)).shape == FRAMES.shape
    assert_pans(warp_video(name, SPEC, seed=0))


def test_hdr_gives_its_motion_and_a_warning():
    name = encode(
        "hlg.mp4", "libx264", "yuv420p10le", color_trc=18, color_primaries=9, colorspace=9
    )
    with pytest.warns(UserWarning, match="hlg.mp4: HDR is not tone-mapped"):
        assert_pans(warp_video(name, SPEC, seed=0))


def test_what_is_transparent_does_not_move_in_any_form():
    alpha = torch.full((9, 1, 64, 96), 255, dtype=torch.uint8)
    alpha[:, :, 32:] = 0
    rgba = torch.cat([FRAMES, alpha], 1)
    Path("frames").mkdir()
    for index, frame in enumerate(rgba):
        Image.fromarray(frame.movedim(0, -1).numpy()).save(f"frames/{index}.png")
    shown = FRAMES.where(alpha > 0, 128)
    noise = warp_video(shown, SPEC, seed=0)
    for form in (encode("alpha.mov", "png", "rgba", rgba), "frames", rgba):
        assert torch.equal(warp_video(form, SPEC, seed=0), noise)
    assert torch.equal(read_video("alpha.mov"), shown)


def test_a_wrong_frame_count_in_the_header_changes_nothing():
    path = Path(encode("a.avi", "mpeg4", "yuv420p"))
    frames, content = read_video(path, num_frames=5), bytearray(path.read_bytes())
    struct.pack_into("<I", content, content.index(b"strh") + 40, 5000)
    path.write_bytes(content)
    with av.open(str(path)) as container:
        assert container.streams.video[0].frames == 5000
    assert torch.equal(read_video(path, num_frames=5), frames)


def test_a_short_clip_is_slowed_down_and_says_so(capsys):
    write_clip("short.mp4", FRAMES[::4])
    assert_pans(warp_video("short.mp4", SPEC, seed=0))
    main(["warp", "short.mp4", "--size", "64x96", "-o", "n.safetensors"])
    assert "only 0.25 s, so it was slowed down" in capsys.readouterr().out
    main(["warp", "short.mp4", "--size", "64x96", "--duration", "0.3", "-o", "n.safetensors"])
    assert "slowed down" in capsys.readouterr().out


def chosen(source, **options):
    """The indices of the numbered frames that warp_video looks at."""
    seen = []

    def flow(first, second):
        seen.extend(int(frame[0, 0, 0]) // 2 for frame in (first, second))
        return torch.zeros(2, 1, 1)

    warp_video(source, LatentSpec(1, 8, 2, size=(8, 8), num_frames=5, fps=5), flow=flow, **options)
    return sorted(set(seen))


@pytest.mark.parametrize(
    ("options", "indices"),
    [
        ({"start": 7}, [70, 74, 78]),
        ({"start": 7, "duration": 2}, [70, 80, 90]),
        ({"start": 7, "fps": 10}, [70, 72, 74]),
        ({"duration": 0.75, "fps": 10}, [0, 2, 4, 6]),
        ({"start": 9.9, "whole_clip": True}, [99, 109, 119]),
        ({"start": 11.5, "duration": 60}, [115, 117, 119]),
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_a_part_is_chosen_by_time_and_little_else_is_decoded(monkeypatch, name, options, indices):
    write_clip(name, numbered(120), fps=10, prepare=lambda s: setattr(s.cctx, "gop_size", 5))
    decoded, timed_frames = [], video.timed_frames
    monkeypatch.setattr(
        video, "timed_frames", lambda *a: (decoded.append(f) or f for f in timed_frames(*a))
    )
    assert chosen(name, **options) == indices
    assert len(decoded) < indices[-1] - indices[0] + 15


def test_a_folder_of_images_is_at_the_given_rate():
    for index, frame in enumerate(numbered(30)):
        Image.fromarray(frame[0].numpy()).save(f"{index}.png")
    assert chosen(".", start=2) == [10, 12, 14]
    assert chosen(".", start=2, duration=0.8, fps=10, num_frames=5) == [20, 24, 28]


def test_the_flags_take_a_clock_and_refuse_a_start_past_the_end(capsys):
    write_clip("long.mp4", torch.cat([FRAMES[[0] * 62], FRAMES]), fps=1)
    flags = [
        "warp",
        "long.mp4",
        "--size",
        "64x96",
        "-o",
        "n.safetensors",
        "--duration",
        "8",
        "--fps",
        "1",
        "--start",
    ]
    main([*flags, "1:02"])
    assert_pans(flowwarp.load_noise("n.safetensors"))
    for start, message in (("2:00", "it lasts 70 s, and the start is at 120 s"), ("-1", "H:MM:SS")):
        with pytest.raises(SystemExit):
            main([*flags, start])
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("cut", [5, 7, 8])
def test_noise_starts_afresh_at_a_cut_and_then_follows_again(cut):
    frames = panning(13, 64, 96, 2)
    frames[cut:] = frames[cut:].flip(1, 2)
    noise = warp_video(frames, SPEC, seed=0)
    before, after = (correlation(noise[n + 1, ..., 1:], noise[n, ..., :-1]) for n in (0, 2))
    assert min(before, after) > 0.9
    for shift in (-1, 0, 1):
        assert abs(correlation(noise[2], noise[1].roll(shift, -1))) < 0.1


@pytest.mark.parametrize("bars", [(0, 0, 48, 48), (96, 96, 0, 0)])
def test_black_bars_hide_neither_a_cut_nor_a_pan(bars):
    frames = panning(9, 96, 128, 2)
    frames[:, :, :24] = 150  # a plain sky, which only the camera's move can carry
    frames[6:] = frames[6:].flip(1, 2, 3)
    noise = warp_video(torch.nn.functional.pad(frames, bars), SPEC, seed=0)
    left, _, top, _ = (side // 8 for side in bars)
    assert torch.equal(
        noise[1, :, : max(top - 1, 1), : max(left - 1, 1)],
        noise[0, :, : max(top - 1, 1), : max(left - 1, 1)],
    )
    sky = noise[:, :, top + 1 : top + 2, left + 1 : left + 15]
    assert correlation(sky[1, ..., 1:], sky[0, ..., :-1]) > 0.7
    assert abs(correlation(noise[2], noise[1])) < 0.05


def test_a_whole_clip_is_opened_as_a_player_shows_it():
    widen = lambda stream: setattr(stream.cctx, "sample_aspect_ratio", 2)  # noqa: E731
    path = write_clip("wide.mp4", FRAMES, prepare=widen)
    first = next(open_whole(path, shown_size(path)).read())
    assert first.shape == (64, 192, 3)
    assert (torch.from_numpy(first)[:, ::2] - FRAMES[0].movedim(0, -1).float()).abs().mean() < 4


def test_joined_streams_play_one_after_the_other():
    parts = (
        Path(write_clip("a.ts", part, fps=10)).read_bytes() for part in numbered(120).split(60)
    )
    Path("both.ts").write_bytes(b"".join(parts))
    assert chosen("both.ts", start=8) == [80, 84, 88]
    assert chosen("both.ts", start=1.9, whole_clip=True) == [19, 69, 119]


@pytest.mark.parametrize("end", [0.7, 1])
def test_a_matroska_file_with_a_hole_is_refused_and_one_with_a_pause_is_not(end):
    times = [100 * n + 3000 * (n > 20) for n in range(40)]
    path = Path(
        write_clip(
            "a.mkv",
            panning(40, 64, 96, 7),
            milliseconds=times,
            prepare=lambda s: setattr(s.cctx, "gop_size", 2),
        )
    )
    assert len(read_video(path)) == 40
    content = bytearray(path.read_bytes())
    first, last = int(0.3 * len(content)), int(end * len(content))
    content[first:last] = bytes(last - first)
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"a.mkv: it is damaged, from"):
        read_video(path)


@pytest.mark.parametrize(
    ("kind", "white"), [(np.float32, 1), (np.int32, 65535), (np.uint16, 65535)]
)
def test_deep_grey_frames_named_by_their_times(kind, white):
    for index, frame in enumerate(FRAMES[:, 0].numpy()):
        Image.fromarray((frame / 255 * white).astype(kind)).save(f"{index / 25:g}.tif")
    assert torch.equal(read_video(".")[:, 0], FRAMES[:, 0])


def test_alpha_in_webm_with_a_pause_is_not_damage():
    with av.open("a.webm", "w") as container:
        stream = container.add_stream("libvpx-vp9", 25, {"lossless": "1"})
        stream.cctx.height, stream.cctx.width, stream.cctx.pix_fmt = 64, 96, "yuva420p"
        for stamp in (0, 1, 2, 50, 51):
            pixels = np.random.default_rng(stamp).integers(0, 256, (64, 96, 4), np.uint8)
            frame = av.VideoFrame.from_ndarray(pixels, format="rgba")
            frame.pts = stamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    assert len(read_video("a.webm")) == 5


def test_an_animated_image_is_a_clip():
    first, *rest = (Image.fromarray(frame) for frame in FRAMES.movedim(1, -1).numpy())
    first.save("a.png", save_all=True, append_images=rest, duration=125)
    main(["warp", "a.png", "--size", "64x96", "--num-frames", "9", "-o", "n.safetensors"])
    assert_pans(flowwarp.load_noise("n.safetensors"))


def test_fast_motion_a_flash_and_grain_are_no_cuts():
    picture = texture(120, 400)[0].numpy()
    first = picture[:, :180].copy()
    grain = np.random.default_rng(0).normal(128, 6, (2, 120, 180)).astype(np.uint8)
    assert has_cut([first, texture(120, 180, seed=1)[0].numpy()])
    assert not has_cut([first, picture[:, 50:230].copy()])
    assert not has_cut([first, first // 2 + 120])
    assert not has_cut([first, np.full_like(first, 255), first])
    assert not has_cut(list(grain))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_video_that_is_cut_off_is_refused_though_it_would_play(name):
    options = {"movflags": "faststart"} if name == "a.mp4" else None
    whole = Path(encode(name, "mjpeg", "yuvj420p", options=options)).read_bytes()
    Path(name).write_bytes(whole[: len(whole) * 4 // 5])
    with pytest.raises(ValueError, match=f"^{name}: it is cut off, at"):
        warp_video(name, SPEC)


def test_images_and_text_that_are_not_what_they_seem():
    Image.fromarray(FRAMES[0].movedim(0, -1).numpy()).save("whole.jpg")
    Path("cut").mkdir()
    Path("cut/1.jpg").write_bytes(Path("whole.jpg").read_bytes()[:1500])
    Path("notes.txt").write_text("Not a video, though FFmpeg could show it as one.\n" * 200)
    for name, cause in (
        ("cut", "1.jpg: not a readable image.*truncated"),
        ("notes.txt", "no video"),
    ):
        with pytest.raises(ValueError, match=cause):
            read_video(name)


def test_a_tiny_file_that_claims_a_huge_size_is_refused():
    Path("huge").mkdir()
    Image.new("L", (1, 1)).save("huge/1.png")
    content = bytearray(Path("huge/1.png").read_bytes())
    struct.pack_into(">II", content, 16, 13_000, 13_000)
    struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    Path("huge/1.png").write_bytes(content)
    Path("huge.y4m").write_bytes(b"YUV4MPEG2 W13000 H13000 F25:1 C420\nFRAME\n1234")
    for name in ("huge", "huge.y4m"):
        with pytest.raises(ValueError, match="13000x13000, and a picture can have"):
            read_video(name)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: read_video("a.mp4", num_frames=10**6, size=(480, 720)), "over 32 GiB"),
        (lambda: read_video("a.mp4", size=(10**5, 10**5)), "a picture can have"),
        (lambda: warp_video("a.mp4", num_frames=10**9), "at most 1,000,000"),
        (lambda: warp_video("a.mp4", num_frames=999_997), "a clip's noise can have"),
        (lambda: warp_video("a.mp4", grid=10**4), "noise can have"),
        (lambda: flowwarp.NoiseWarper(2**16, 4096, 4096), "a frame of noise can have"),
    ],
)
def test_a_job_past_a_limit_is_refused(call, message):
    write_clip("a.mp4", FRAMES)
    with pytest.raises(ValueError, match=message):
        call()
