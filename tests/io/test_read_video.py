import gc
import itertools
import os
import socket
import sys
import warnings
import weakref
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from gpuseg import io
from tests.samples import seeded
from tests.video_files import KINDS, packets, passing_square, read, write_video

av = pytest.importorskip("av")
pytestmark = pytest.mark.filterwarnings("error::gpuseg.io.video.clips.VideoWarning")

FRAMES = passing_square(20, enters=0)[0]
NOISY = FRAMES // 2 + torch.randint(60, FRAMES.shape, generator=seeded(0), dtype=torch.uint8)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_until_error(path):
    frames = []
    with pytest.raises(ValueError, match=f"cannot read {path}") as error, warnings.catch_warnings(action="ignore"):
        for clip in io.read_video(path):
            frames += list(clip.frames)
    assert not frames or f"at frame {len(frames)}:" in str(error.value)
    return frames, str(error.value)


def lossless(path, frames=FRAMES, **how):
    return write_video(Path(path), frames, "libx264rgb", "rgb24", encoding={"qp": "0"}, **how)


def test_odd_sized_frames_come_back_exactly_in_clips():
    frames = FRAMES[:, :, :45, :63]
    video = io.read_video(lossless("a.mp4", frames), clip_length=8)
    assert (video.shape, video.expected_frames) == ((3, 45, 63), 20)
    clips = list(video)
    assert [len(clip.frames) for clip in clips] == [8, 8, 4]
    assert torch.cat([clip.frames for clip in clips]).equal(frames)
    assert clips[0].frames.is_contiguous() and clips[0].times.dtype == torch.float64


@pytest.mark.parametrize("name", KINDS)
def test_each_format_is_read_whole_and_never_passes_when_truncated(name):
    data = write_video(Path(name), NOISY, **KINDS[name]).read_bytes()
    whole, times = read(name)
    assert len(whole) == 20
    assert [time - times[0] for time in times] == pytest.approx([index / 25 for index in range(20)])
    assert times[0] == 0 or "sound" in name
    for share in (0.1, 0.5, 0.7, 0.85):
        Path(name).write_bytes(data[: int(len(data) * share) | 1])
        frames, message = read_until_error(name)
        assert "truncated" in message
        assert all(map(torch.equal, frames, whole))
    assert len(frames) >= 5


@pytest.mark.parametrize("name", ["plain.mp4", "mjpeg.avi", "raw.y4m", "h264.flv", "sound.mkv", "mpeg2.mxf"])
def test_a_cut_between_frames_is_found_and_costs_only_frames_that_are_reordered(name):
    data = write_video(Path(name), NOISY, **KINDS[name]).read_bytes()
    whole, stored = read(name)[0], packets(name)
    held = {"plain.mp4": 2, "h264.flv": 2, "sound.mkv": 2, "mpeg2.mxf": 1}.get(name, 0)
    for kept in (8, 9, 10):
        Path(name).write_bytes(data[: stored[kept][0]])
        frames = read_until_error(name)[0]
        assert all(map(torch.equal, frames, whole))
        assert len(frames) == kept - held


def test_an_ogg_file_needs_all_of_its_last_page():
    data = write_video(Path("a.ogv"), NOISY, **KINDS["vp8.ogv"]).read_bytes()
    for end in ((data.rindex(b"OggS") + len(data)) // 2, len(data) - 1):
        Path("a.ogv").write_bytes(data[:end])
        assert "truncated" in read_until_error("a.ogv")[1]


def test_a_cut_just_inside_a_transport_packet_is_found():
    data = write_video(Path("a.m2ts"), NOISY).read_bytes()
    Path("a.m2ts").write_bytes(data[: len(data) - 192 + 1])
    assert "truncated" in read_until_error("a.m2ts")[1]


def test_frames_without_timestamps_follow_at_the_stated_rate():
    write_video(Path("a.mpg"), NOISY)  # several small frames share a packet, and its timestamp
    assert read("a.mpg")[1] == pytest.approx([index / 25 for index in range(20)])
    with av.open("a.h264", "w") as container:
        stream = container.add_stream("libx264", 60, width=64, height=48)
        for frame in [*(av.VideoFrame(64, 48) for _ in range(4)), None]:
            container.mux(stream.encode(frame))
    assert read("a.h264")[1] == pytest.approx([index / 60 for index in range(4)])


@pytest.mark.parametrize("name", ["plain.mp4", "sound.mkv", "mjpeg.avi"])
def test_a_trailer_after_the_video_is_not_damage(name):
    path = write_video(Path(name), NOISY, **KINDS[name])
    path.write_bytes(path.read_bytes() + b"a camera's own notes")
    assert len(read(name)[0]) == 20


@pytest.mark.parametrize("open_gop", [0, 1])
def test_a_recording_that_begins_between_key_frames_begins_at_the_next(open_gop):
    encoding = {"x264-params": f"open-gop={open_gop}:keyint=12:scenecut=0:b-adapt=0:bframes=3"}
    path = write_video(Path("a.ts"), NOISY.repeat(2, 1, 1, 1), encoding=encoding)
    whole = read(path)[0]
    path.write_bytes(path.read_bytes()[packets(path)[3][0] :])
    with pytest.warns(UserWarning, match="begins between key frames"):
        assert read(path)[0].equal(whole[12:])


def test_frames_that_an_edit_list_hides_are_left_out():
    frames, times = read(lossless("a.mp4", milliseconds=range(-200, 600, 40)))
    assert frames.equal(FRAMES[5:]) and times[:2] == [0, 0.04]


@pytest.mark.parametrize(
    ("name", "first"), [("a.mp4", 0), ("a.mp4", 5000), ("a.mkv", 5000), ("a.ts", 5000), ("a.avi", 0)]
)
def test_variable_frame_rate_and_start_time(name, first):
    offsets = [0, 40, 50, 400, 433, 2000]
    codec = "mpeg4" if name == "a.avi" else "libx264"
    write_video(Path(name), FRAMES[:6], codec, milliseconds=[first + offset for offset in offsets])
    assert read(name)[1] == pytest.approx([offset / 1000 for offset in offsets])
    assert io.read_video(name).start == pytest.approx(first / 1000)


def test_times_count_from_sound_that_begins_earlier():
    write_video(Path("a.mp4"), FRAMES[:2], milliseconds=[500, 540], sound=1)
    assert read("a.mp4")[1] == pytest.approx([0.5, 0.54])


@pytest.mark.parametrize(("turns", "mirrored"), list(itertools.product(range(4), (False, True))))
def test_frames_are_upright(turns, mirrored):
    def prepare(_, stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    expected = FRAMES[:2].rot90(turns, (2, 3))
    assert read(lossless("a.mp4", FRAMES[:2], prepare=prepare))[0].equal(expected.flip(3) if mirrored else expected)
    assert io.read_video("a.mp4").pixel_aspect == Fraction(4, 3) ** (-1) ** turns


def write_flat_yuv(levels, bits, matrix, color_range, side=16):
    """Store given Y, Cb and Cr levels, with no conversion on the way in."""
    pixels, dtype = ("yuv420p", np.uint8) if bits == 8 else ("yuv420p10le", np.uint16)
    with av.open("a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=side, height=side, pix_fmt=pixels)
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, color_range
        for each in levels:
            frame = av.VideoFrame(side, side, pixels)
            for plane, level in zip(frame.planes, each, strict=True):
                plane.update(np.full(plane.buffer_size // dtype().nbytes, level, dtype))
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


@pytest.mark.parametrize("side", [16, 63])
@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(("matrix", "kr", "kb"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)])
def test_colours_follow_the_stated_matrix_and_range(matrix, kr, kb, full, bits, side):
    scale = 2 ** (bits - 8)
    write_flat_yuv([(100 * scale, 100 * scale, 190 * scale)], bits, matrix, 2 if full else 1, side)
    y, cb, cr = np.array([100, -28, 62]) * scale / (2**bits - 1) if full else (84 / 219, -28 / 224, 62 / 224)
    red, blue = y + 2 * (1 - kr) * cr, y + 2 * (1 - kb) * cb
    green = (y - kr * red - kb * blue) / (1 - kr - kb)
    found = read("a.mkv")[0][0].flatten(1).double() / (255 if bits == 8 else 65535)
    assert (found - torch.tensor([[red], [green], [blue]])).abs().max() < (1 / 255 if bits == 8 else 1.5 / 1023)


def test_ten_bits_stay_apart():
    write_flat_yuv([(level, 512, 512) for level in range(500, 508)], 10, 1, 1)
    frames = read("a.mkv")[0]
    assert frames.dtype == torch.uint16
    assert frames[:, 1, 0, 0].long().diff().tolist() == pytest.approx([65535 / 876] * 7, abs=2)


def test_deep_colour_spans_its_type():
    write_flat_yuv([(64, 512, 512), (940, 512, 512)], 10, 1, 1)
    assert read("a.mkv")[0][:, :, 0, 0].tolist() == [[0] * 3, [65535] * 3]
    frames = torch.randint(65536, (2, 3, 9, 11), generator=seeded(0)).to(torch.uint16)
    assert read(write_video(Path("b.mkv"), frames, "ffv1", "gbrp16le"))[0].equal(frames)


def test_grey_has_one_channel():
    grey = FRAMES[:2, :1]
    assert read(write_video(Path("a.mkv"), grey.expand(-1, 3, -1, -1), "ffv1", "gray"))[0].equal(grey)


@pytest.mark.parametrize("with_video", [True, False])
def test_cover_art_is_not_the_video(with_video):
    def add_cover(container, _=None):
        cover = container.add_stream("mjpeg", 25, width=128, height=128, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        return cover

    with av.open("a.mp4", "w") as container:
        streams = [add_cover(container)]
        if with_video:
            streams.append(container.add_stream("libx264", 25, width=32, height=16))
        for stream in streams:
            container.mux(stream.encode(av.VideoFrame(stream.width, stream.height)) + stream.encode(None))
    if with_video:
        assert read("a.mp4")[0].shape == (1, 3, 16, 32)
    else:
        assert "no video stream" in read_until_error("a.mp4")[1]


@pytest.mark.parametrize("name", ["12:30.mp4", "concat:a.mp4", "pipe:0", "%03d.png", "é [1] #?.MP4", "\udcff.mp4"])
def test_any_name_is_a_local_file(name):
    lossless("a.mp4", FRAMES[:2]).rename(name)
    assert read(name)[0].equal(FRAMES[:2])


@pytest.mark.parametrize("name", ["list.m3u8", "list.ffconcat", "list.mp4"])
def test_playlists_open_nothing(name):
    write_video(Path("part.ts"), FRAMES)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/part.ts"
        for target in ("part.ts", address):
            playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"
            Path(name).write_text(playlist if name.endswith("m3u8") else f"ffconcat version 1.0\nfile {target}\n")
            assert "its format is not one of" in read_until_error(name)[1]
        with pytest.raises(FileNotFoundError):
            io.read_video(address)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_what_is_no_video_is_refused_on_opening():
    Path("empty.mp4").touch()
    Path("notes.mp4").write_text("not a video")
    Path("folder").mkdir()
    os.mkfifo("pipe")
    causes = {"empty.mp4": "is empty", "notes.mp4": "its format", "folder": "no images", "pipe": "a pipe"}
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"cannot read {name}: .*{cause}"):
            io.read_video(name)
    with pytest.raises(FileNotFoundError, match=r"missing\.mp4"):
        io.read_video("missing.mp4")


def test_only_files_need_pyav(monkeypatch):
    lossless("a.mp4", FRAMES[:1])
    io.write_picture("frames/0.png", FRAMES[0])
    monkeypatch.setitem(sys.modules, "av", None)
    assert read("frames")[0].equal(FRAMES[:1])
    with pytest.raises(ImportError, match=r"reading a\.mp4 needs PyAV.*`video` extra"):
        io.read_video("a.mp4")


def test_clips_are_not_kept():
    video = io.read_video(lossless("a.mp4"), clip_length=2)
    gc.disable()
    try:
        references = [weakref.ref(clip.frames) for clip in itertools.islice(video, 8)]
        assert [reference() for reference in references] == [None] * 8
    finally:
        gc.enable()
    video.close()
    assert list(video) == []


def test_a_folder_is_read_in_natural_order_without_what_is_no_frame():
    for name, frame in zip(["f1.png", "F2.PNG", "f010.png", "f11.png"], FRAMES, strict=False):
        io.write_picture(f"in/{name}", frame)
    for name in ("._f1.png", ".hidden.png", "sub.png/0.png"):
        io.write_picture(f"in/{name}", FRAMES[9])
    io.write_labels("in/f1.png.png", torch.zeros(48, 64, dtype=torch.int64), software='gpuseg segment "f1.png"')
    Path("in/notes.txt").touch()
    frames, times = read("in", frame_rate=10)
    assert frames.equal(FRAMES[:4]) and times == [0, 0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    "stems",
    [
        ["t0.04", "t0.08", "t0.1", "t0.12", "t0.2", "t1", "t1.5"],
        ["1.1", "1.2", "1.10", "1.11", "2.1"],
        ["2024.2.3", "2024.2.11", "2024.11.1"],
        ["frame", "frame (2)", "frame (10)"],
    ],
)
def test_natural_order_tells_decimals_from_counters(stems):
    for level, stem in enumerate(stems):
        io.write_picture(f"in/{stem}.png", torch.full((3, 1, 1), level, dtype=torch.uint8))
    assert read("in")[0][:, 0, 0, 0].tolist() == list(range(len(stems)))


def test_a_grey_file_among_colour_frames_is_colour():
    io.write_picture("in/0.png", FRAMES[0])
    Image.new("L", (64, 48), 7).save("in/1.png")
    assert read("in")[0][1].equal(torch.full_like(FRAMES[0], 7))


@pytest.mark.parametrize("fault", ["size", "damage"])
def test_a_fault_in_a_folder_names_its_file(fault):
    for index in range(4):
        io.write_picture(f"in/{index}.png", FRAMES[index, :, : 20 if index == 2 else 48])
    if fault == "damage":
        Path("in/2.png").write_bytes(Path("in/1.png").read_bytes()[:200])
    frames, message = read_until_error("in")
    assert len(frames) == 2 and "2.png" in message
