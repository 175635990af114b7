"""Decodes a stream up to its first fault. Left alone, FFmpeg conceals damage and takes a cut for the end."""

import math
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import av
from av.container import InputContainer

from gpuseg.io._video_structure import DAMAGED, intact_offsets

BROADCAST_FORMATS = ("mpegts", "mpeg", "h264")  # a recording of these may begin between key frames
AVI_CHUNK_HEADER = 8  # bytes


def whole_frames(path: Path, container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """Yield frames in the order of showing, and raise a ValueError at the first that is damaged or lost.

    Frames that the decoder still holds then are left out, as a lost one may belong before them.
    """
    decoder = stream.codec_context
    # H.264 marks the frames that it mends, and would "explode" on a sound video that was trimmed in an open GOP.
    decoder.options = {"err_detect": "crccheck" if decoder.name == "h264" else "crccheck+explode"}
    decoder.thread_count = 1  # on more threads, decoders miss some damage and report the rest late
    try:
        for packet in chain(_whole_packets(path, container, stream), [None]):
            for frame in decoder.decode(packet):
                if frame.is_corrupt:
                    raise ValueError(DAMAGED)
                yield frame
    except (av.FFmpegError, OSError) as error:
        raise ValueError(DAMAGED) from error


def _whole_packets(path: Path, container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    index, name = stream.index_entries, container.format.name
    begun, ends_corrupt = name not in BROADCAST_FORMATS, False
    count, position, end, intact = 0, 0, 0, 0.0
    with path.open("rb") as file:
        offsets = intact_offsets(file, name)
        for packet in filter(lambda each: each.size, container.demux()):
            ends_corrupt = packet.is_corrupt  # of any stream, as the cut may fall in the sound
            if packet.stream.index != stream.index or not (begun := begun or packet.is_keyframe):
                continue
            position = position + 1 if packet.pos is None else packet.pos
            end = position + packet.size
            while intact < end:
                intact = next(offsets, math.inf)
            # The AVI reader passes over damage to the next frame that it recognises.
            listed = index[count] if name == "avi" and count < len(index) else None
            if packet.is_corrupt or (listed is not None and position > listed.pos + AVI_CHUNK_HEADER + listed.size):
                raise ValueError(DAMAGED)
            count += 1
            yield packet
        for _ in offsets:  # a fault may lie after the last packet
            pass
    if ends_corrupt or _lacks_frames(stream, count, position, bytes_left=path.stat().st_size - end):
        raise ValueError(DAMAGED)


def _lacks_frames(stream: av.VideoStream, count: int, position: int, bytes_left: int) -> bool:
    """Tell whether the file promises more than `count` packets, the last of which began at `position`."""
    index, name = stream.index_entries, stream.container.format.name
    if name.startswith(("mov", "avi")):
        return count < len(index) and bool(index[-1].size) and index[-1].pos > position
    if name == "mxf":
        return count < (stream.duration or 0)
    return name == "yuv4mpegpipe" and bytes_left > 0
