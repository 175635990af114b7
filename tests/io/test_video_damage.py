"""Videos that players play to their end: with lost packets, joins, and changes of size or format."""

from fractions import Fraction
from pathlib import Path

import pytest
import torch

from gpuseg import io, video
from tests.samples import seeded
from tests.video_files import KINDS, packets, passing_square, read, scenery, write_video

av = pytest.importorskip("av")
pytestmark = pytest.mark.filterwarnings("error::gpuseg.io.video.clips.VideoWarning")

NOISE = torch.randint(60, (60, 3, 48, 64), generator=seeded(0), dtype=torch.uint8)
NOISY = passing_square(60, enters=0)[0] // 2 + NOISE
SHOTS = torch.cat([scenery(20, seed=1), 255 - scenery(20, seed=2), scenery(20, seed=3)])
CODECS = KINDS | {
    "hevc.ts": {"codec": "libx265", "encoding": {"x265-params": "log-level=none:pools=none:open-gop=0:qp=15:info=0"}},
    "mpeg2.ts": KINDS["mpeg2.mpg"],
    "vp9.webm": {"codec": "libvpx-vp9", "encoding": {"deadline": "realtime"}},
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, frames=NOISY):
    """Write a video with a key frame, and in Matroska a cluster, every ten frames."""
    how = {"muxing": {}, "encoding": {}} | CODECS[name]
    how["encoding"] = how["encoding"] | {"g": "10"}
    if name.endswith(("mkv", "webm")):
        how["muxing"] = how["muxing"] | {"cluster_time_limit": "300"}
    return write_video(Path(name), frames, **how)


def zero(path, start, end):
    data = path.read_bytes()
    path.write_bytes(data[:start] + bytes(end - start) + data[end:])


def assert_read_past_damage(path, whole, whole_times):
    with pytest.warns(UserWarning, match=f"{path} is damaged at frame") as caught, io.read_video(path) as clips:
        frames, times = map(torch.cat, zip(*clips, strict=True))
    assert len(caught) == 1 and clips.damaged
    assert clips.frames_read == len(frames) >= len(whole) - 12
    assert (times.diff() > 0).all()
    # Away from the damage, frames are those of the whole file, each at its own time.
    at_time = {round(time, 3): frame for time, frame in zip(whole_times, whole, strict=True)}
    same = [frame.equal(at_time[round(time, 3)]) for time, frame in zip(times.tolist(), frames, strict=True)]
    assert sum(same) >= len(whole) - 22
    assert times[-1] >= whole_times[-4]


@pytest.mark.parametrize("lost", [0, 1, 25, 56])
@pytest.mark.parametrize("name", ["h264.ts", "hevc.ts", "mpeg2.ts"])
def test_lost_network_packets(name, lost):
    path = write(name)
    whole, data, stored = read(path), path.read_bytes(), packets(path)
    pieces = range(stored[lost][0], stored[lost + 1][0], 188)
    at = [at for at in pieces if data[at + 1 : at + 3] == b"\1\0"][-2]  # of the video, and not of its tables
    path.write_bytes(data[:at] + data[at + 188 :])
    assert_read_past_damage(path, *whole)


MIDDLE = "plain.mp4 fragments.mp4 sound.mkv live.webm vp9.webm mjpeg.avi h264.avi mpeg4.avi h264.flv h264.m2ts vp8.ogv"


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        *((name, 25) for name in [*MIDDLE.split(), "mpeg2.vob"]),
        *((name, 0) for name in ("plain.mp4", "sound.mp4", "sound.mkv")),
        *((name, 1) for name in ("mjpeg.avi", "h264.flv", "vp9.webm")),
        *((name, 57) for name in ("plain.mp4", "mjpeg.avi", "h264.avi", "h264.flv", "h264.m2ts")),
    ],
)
def test_a_stretch_of_zeros(name, lost):
    path = write(name)
    whole, stored = read(path), [position for position, _, _ in packets(path) if position is not None]
    zero(path, stored[lost] - 8 * bool(lost) - 8 * name.endswith("mkv"), stored[lost + 1] + 100)
    assert_read_past_damage(path, *whole)


@pytest.mark.parametrize("name", ["plain.mp4", "mjpeg.avi", "sound.mkv"])
def test_a_damaged_last_frame_is_not_truncation(name):
    path = write(name)
    position, size, _ = packets(path)[-1]
    zero(path, position + 4 * name.endswith("mkv"), position + size)
    with pytest.warns(UserWarning, match="is damaged at"):
        assert len(read(path)[0]) == 59


def test_the_cuts_after_a_lost_packet_are_found():
    path = write("h264.ts", SHOTS // 4 * 3 + NOISE // 4)
    data, at = path.read_bytes(), packets(path)[3][0]
    path.write_bytes(data[:at] + data[at + 7 * 188 :])
    with pytest.warns(UserWarning, match="is damaged"):
        frames, times = read(path)
    assert [times[cut] for cut in video.shots(frames).tolist()] == pytest.approx([0.8, 1.6])


def test_a_note_lists_only_the_first_places():
    path = write("mjpeg.avi")
    for position, size, _ in packets(path)[5::8]:
        zero(path, position, position + size)
    with pytest.warns(UserWarning, match="is damaged"), io.read_video(path) as clips:
        assert sum(len(clip.frames) for clip in clips) == 53
    assert clips.notes[0].startswith("is damaged at frames 5, 12, 19, 26, 33 and 2 more;")


@pytest.mark.parametrize("name", ["a.mkv", "a.webm", "a.flv", "a.ogv"])
def test_a_variable_frame_rate_is_not_damage(name):
    milliseconds = [40 * index + 300 * (index // 7) for index in range(60)]
    codec = "libx264" if name in ("a.mkv", "a.flv") else "libvpx"
    assert len(read(write_video(Path(name), NOISY, codec, milliseconds=milliseconds))[0]) == 60


@pytest.mark.parametrize("name", ["bare.h264", "h264.ts", "hevc.ts"])
def test_joined_recordings_of_two_sizes_are_one_video(name):
    parts = [write(name, each).read_bytes() for each in (SHOTS[:30], SHOTS[30:, :, ::2, ::2])]
    Path(name).write_bytes(b"".join(parts))
    with pytest.warns(UserWarning) as caught:  # a join also breaks MPEG-TS's count of packets, as a loss does
        frames, times = read(name)
    assert any("changes size at frame 30" in str(each.message) for each in caught)
    assert times == pytest.approx([index / 25 for index in range(60)])
    assert (frames.float() - SHOTS).abs().mean((1, 2, 3)).max() < 5


@pytest.mark.parametrize("sizes", [((64, 48), (48, 36)), ((32, 24), (64, 48))])
def test_a_browsers_recording_that_changes_size(sizes):
    with av.open("a.webm", "w") as output:
        stream = output.add_stream("libvpx", 25, width=sizes[0][0], height=sizes[0][1])
        for span, size in zip((range(30), range(30, 60)), sizes, strict=True):
            coder = av.CodecContext.create("libvpx", "w")
            (coder.width, coder.height), coder.pix_fmt, coder.time_base = size, "yuv420p", Fraction(1, 25)
            coder.options = {"deadline": "realtime", "lag-in-frames": "0"}
            for index in span:
                frame = av.VideoFrame.from_ndarray(SHOTS[index].permute(1, 2, 0).contiguous().numpy())
                frame = frame.reformat(*size, "yuv420p")
                frame.pts = index
                for packet in coder.encode(frame):
                    packet.stream = stream
                    output.mux(packet)
    with pytest.warns(UserWarning, match="changes size at frame 30"):
        frames = read("a.webm")[0]
    assert frames.shape == (60, 3, *sizes[0][::-1]) and video.shots(frames).tolist() == [20, 40]


@pytest.mark.parametrize("formats", [("yuv420p", "yuv444p10le"), ("yuv420p10le", "yuv420p")])
def test_a_change_of_depth_keeps_the_first_and_the_brightness(formats):
    parts = [write_video(Path("a.h264"), SHOTS[20:25], pixels=each).read_bytes() for each in formats]
    Path("a.h264").write_bytes(b"".join(parts))
    with pytest.warns(UserWarning, match="changes its bit depth or channels at frame 5"):
        frames = read("a.h264")[0]
    levels = frames.float() / (257 if "10" in formats[0] else 1)
    assert len(frames) == 10 and (levels - SHOTS[20]).abs().mean((1, 2, 3)).max() < 4


@pytest.mark.parametrize("trailer", [b"\n", bytes(100)])
def test_bytes_after_a_transport_stream_are_not_a_cut(trailer):
    path = write("h264.ts")
    path.write_bytes(path.read_bytes() + trailer)
    assert len(read(path)[0]) == 60


@pytest.mark.parametrize(("name", "filler"), [("wmv2.wmv", bytes(4000)), ("mpeg4.avi", b"")], ids=["wmv", "avi"])
def test_frames_lost_from_the_middle_give_a_note(name, filler):
    path = write(name)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + filler + data[len(data) // 2 + 4000 :])
    with pytest.warns(UserWarning, match="is damaged"):
        assert 40 < len(read(path)[0]) < 60


def test_a_bare_hevc_stream_is_read():
    assert len(read(write_video(Path("a.hevc"), NOISY[:12], **CODECS["hevc.ts"]))[0]) == 12
