"""Small video files for tests, made with PyAV."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from gpuseg import io
from tests.samples import seeded

FAST_START = {"muxing": {"movflags": "faststart"}}
KINDS = {
    "plain.mp4": FAST_START,
    "sound.mp4": {"sound": 2, **FAST_START},
    "fragments.mp4": {"muxing": {"movflags": "frag_keyframe+delay_moov"}, "encoding": {"g": "5"}},
    "sound.mkv": {"sound": 2},
    "live.webm": {"codec": "libvpx", "muxing": {"live": "1"}},
    "mjpeg.avi": {"codec": "mjpeg", "pixels": "yuvj420p"},
    "h264.avi": {},
    "mpeg4.avi": {"codec": "mpeg4", "encoding": {"bf": "2", "qmax": "2"}},
    "h264.ts": {},
    "h264.m2ts": {},
    "mpeg2.mpg": {"codec": "mpeg2video", "encoding": {"qmax": "2"}},
    "mpeg2.vob": {"codec": "mpeg2video", "encoding": {"qmax": "2"}},
    "h264.flv": {},
    "wmv2.wmv": {"codec": "wmv2", "encoding": {"qmax": "2"}},
    "moving.gif": {"codec": "gif", "pixels": "rgb8"},
    "raw.y4m": {"codec": "rawvideo"},
    "mpeg2.mxf": {"codec": "mpeg2video", "encoding": {"qmax": "2"}},
    "vp8.ogv": {"codec": "libvpx", "muxing": {"page_duration": "40000"}},
    "bare.h264": {},
}


def read(path, **options):
    frames, times = zip(*io.read_video(path, **options), strict=True)
    return torch.cat(frames), torch.cat(times).tolist()


def packets(path):
    """Return the position, size and timestamp of each of a video's packets."""
    with pytest.importorskip("av").open(path) as container:
        return [(packet.pos, packet.size, packet.pts) for packet in container.demux(video=0) if packet.size]


def scenery(count, height=48, width=64, seed=0):
    """Return (count, 3, height, width) frames of a smooth still scene."""
    blobs = torch.rand(1, 3, 4, 5, generator=seeded(seed))
    return interpolate(blobs, (height, width), mode="bilinear").mul(160).byte().repeat(count, 1, 1, 1)


def passing_square(count=40, height=48, width=64, seed=0, enters=10):
    """Return frames in which a white square of 12 pixels enters and moves right, and its true masks."""
    frames, masks = scenery(count, height, width, seed), torch.zeros(count, height, width, dtype=torch.bool)
    for index in range(enters, count):
        left = 2 * (index - enters) % (width - 12)
        masks[index, 16:28, left : left + 12] = True
    return frames.masked_fill(masks[:, None], 255), masks


def write_video(path, frames, codec="libx264", pixels="yuv420p", *, milliseconds=None, sound=0, prepare=None, **how):
    """Write (T, 3, H, W) frames, at 25 a second unless `milliseconds` gives their times.

    `sound` is seconds of silence, `prepare(container, stream)` edits the header, and `how` may hold `format`,
    and `muxing` and `encoding` options.
    """
    av = pytest.importorskip("av")
    tick = Fraction(1, 25 if milliseconds is None else 1000)
    with path.open("wb") as file, av.open(file, "w", how.get("format"), container_options=how.get("muxing")) as output:
        repeatable = {"mbtree": "0"} if codec == "libx264" else {}  # with it, small frames differ from run to run
        stream = output.add_stream(codec, 25, options=repeatable | how.get("encoding", {}))
        stream.height, stream.width, stream.pix_fmt = *frames.shape[2:], pixels
        stream.codec_context.time_base, stream.codec_context.thread_count = tick, 1
        if prepare:
            prepare(output, stream)
        if sound:
            audio = output.add_stream("aac", 8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, int(8000 * sound)), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            output.mux(audio.encode(silence) + audio.encode(None))
        converter = av.video.reformatter.VideoReformatter()  # setting one up takes longer than a frame
        for index, image in enumerate(frames):
            stored = "rgb24" if image.dtype == torch.uint8 else "rgb48le"
            frame = av.VideoFrame.from_ndarray(image.permute(1, 2, 0).contiguous().numpy(), stored)
            frame = converter.reformat(frame, format=pixels)
            frame.pts, frame.time_base = index if milliseconds is None else milliseconds[index], tick
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path
