"""Decodes a stream up to its first fault. Left alone, FFmpeg conceals damage and takes a cut for the end."""

from collections.abc import Iterator
from pathlib import Path

import av
from av.container import InputContainer
from av.video.frame import PictureType

from gpuseg.io._video_structure import DAMAGED, TRUNCATED, Structure

BROADCAST_FORMATS = ("mpegts", "mpeg")  # a recording of these may begin between key frames
GUESSED_ORDER = ("avi", "asf", "mpeg")  # these lack the timestamps that would show a gap among reordered frames


def whole_frames(path: Path, container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """Yield frames in the order of showing, and raise a ValueError in place of the first that is damaged or lost."""
    decoder = stream.codec_context
    # H.264 marks the frames that it mends, and would "explode" on a sound video that was trimmed in an open GOP.
    decoder.options = {"err_detect": "crccheck" if decoder.name == "h264" else "crccheck+explode"}
    decoder.thread_count = 1  # on more threads, decoders miss some damage and report the rest late
    shown: list[int | None] = [None, None]  # timestamps of the last two frames
    reordered, failed = False, None
    with path.open("rb") as file:
        structure = Structure(file, container.format.name)
        try:
            packets = _whole_packets(container, stream, structure)
            for packet in _one_behind(packets) if container.format.name == "mpeg" else packets:
                failed = packet
                frames, failed = decoder.decode(packet), None
                for frame in frames:
                    if frame.is_corrupt:
                        shown = []  # no later frame is wanted
                        raise ValueError(DAMAGED)
                    shown, reordered = [shown[1], frame.pts], reordered or frame.pict_type == PictureType.B
                    yield frame
        except (av.FFmpegError, OSError, ValueError) as error:
            if shown and not (reordered and container.format.name in GUESSED_ORDER):
                yield from _held_back(decoder, failed, *shown)
            raise ValueError(TRUNCATED if structure.is_cut_short() else DAMAGED) from error
        for frame in _flushed(decoder):
            if frame.is_corrupt:
                raise ValueError(DAMAGED)
            yield frame


def _whole_packets(container: InputContainer, stream: av.VideoStream, structure: Structure) -> Iterator[av.Packet]:
    index, name = stream.index_entries, container.format.name
    count, position, begun = 0, 0, name not in BROADCAST_FORMATS
    for packet in container.demux(stream):
        begun = begun or packet.is_keyframe
        if not packet.size or not begun:
            continue
        position = position + 1 if packet.pos is None else packet.pos
        structure.check_up_to(position + packet.size - 1)
        # The AVI reader passes over damage to the next frame that it recognises.
        skipped = name == "avi" and count < len(index) and position > index[count].pos + 8 + index[count].size
        if packet.is_corrupt or skipped:
            raise ValueError(DAMAGED)
        count += 1
        yield packet
    structure.check_up_to(float("inf"))
    if name.startswith(("mov", "avi")) and count < len(index) and index[-1].size and index[-1].pos > position:
        raise ValueError(DAMAGED)


def _one_behind(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """Hold each packet until the next is there: in MPEG-PS, only the start of a frame shows that the last is whole."""
    held: list[av.Packet] = []
    for packet in packets:
        yield from held
        held = [packet]
    yield from held


def _flushed(decoder: av.VideoCodecContext) -> list[av.VideoFrame]:
    try:
        return decoder.decode(None)
    except av.FFmpegError as error:
        raise ValueError(DAMAGED) from error


def _held_back(
    decoder: av.VideoCodecContext, failed: av.Packet | None, earlier: int | None, last: int | None
) -> Iterator[av.VideoFrame]:
    """Yield the frames that a decoder still holds after a fault, up to the first gap.

    Frames are stored out of order, so one that is whole may come after one that was lost. The decoder may also
    hold what it made of the packet that `failed`, with no mark of damage.
    """
    try:
        frames = _flushed(decoder)
    except ValueError:
        return
    for frame in frames:
        if frame.is_corrupt or (failed is not None and (failed.pts is None or (frame.pts or 0) >= failed.pts)):
            return
        if decoder.has_b_frames and last is not None and frame.pts is not None:
            step = frame.duration if earlier is None else last - earlier
            if frame.pts - last > 1.5 * step:
                return
        earlier, last = last, frame.pts
        yield frame
