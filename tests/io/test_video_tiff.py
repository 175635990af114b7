import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile

from gpuseg import io
from tests.video_files import read

pytestmark = pytest.mark.filterwarnings("error::gpuseg.io.video.clips.VideoWarning")

STACK = np.random.default_rng(0).integers(4096, size=(6, 2, 9, 11), dtype=np.uint16)  # (T, C, H, W)
GREY = STACK[:, 0]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", "i2", "f4"])
@pytest.mark.parametrize("how", [{}, {"metadata": None}, {"compression": "zlib"}, {"bigtiff": True}])
def test_pages_are_frames_of_their_own_type(dtype, how):
    stored = GREY.astype(dtype)
    tifffile.imwrite("a.tif", stored, **how)
    frames, times = read("a.tif", frame_rate=2, clip_length=4)
    assert frames.numpy().dtype == stored.dtype.newbyteorder("=") and np.array_equal(frames, stored[:, None])
    assert times == [0, 0.5, 1, 1.5, 2, 2.5] and io.read_video("a.tif").expected_frames == 6


@pytest.mark.parametrize("metadata", [{}, None])
def test_colour_pages_written_one_by_one_between_previews(metadata):
    colors = STACK[:, [0, 1, 0]]
    with tifffile.TiffWriter("a.tif") as tiff:
        for frame in colors.transpose(0, 2, 3, 1):
            tiff.write(frame, photometric="rgb", metadata=metadata)
            tiff.write(frame[::2, ::2], photometric="rgb", subfiletype=1, metadata=metadata)
    assert np.array_equal(read("a.tif")[0], colors)


@pytest.mark.parametrize(
    ("kind", "metadata", "step"),
    [
        ("imagej", {"finterval": 0.5}, 0.5),
        ("imagej", {"finterval": 2, "tunit": "min", "fps": 10}, 120),
        ("imagej", {"fps": 10}, 0.1),
        ("imagej", {"finterval": 0}, 0.04),
        ("imagej", {"finterval": 3, "tunit": "frame"}, 0.04),
        ("ome", {"TimeIncrement": 250, "TimeIncrementUnit": "ms"}, 0.25),
        ("ome", {"TimeIncrement": 9, "Plane": {"DeltaT": [5 + index for index in range(12)]}}, 2),
        ("ome", {}, 0.04),
    ],
)
def test_channels_and_times_are_the_files(kind, metadata, step):
    tifffile.imwrite("a.tif", STACK, metadata={"axes": "TCYX", **metadata}, **{kind: True})
    frames, times = read("a.tif")
    assert np.array_equal(frames, STACK) and times == pytest.approx([step * index for index in range(6)])


def test_channels_may_be_stored_before_time():
    tifffile.imwrite("a.tif", STACK.swapaxes(0, 1), ome=True, metadata={"axes": "CTYX"})
    assert np.array_equal(read("a.tif")[0], STACK)


@pytest.mark.parametrize("how", [{}, {"truncate": True}])
def test_slices_are_frames_unless_there_is_time(how):
    tifffile.imwrite("a.tif", GREY, imagej=True, metadata={"axes": "ZYX"}, **how)
    assert np.array_equal(read("a.tif")[0], STACK[:, :1])
    tifffile.imwrite("a.tif", STACK, imagej=True, metadata={"axes": "TZYX"}, **how)
    with pytest.warns(UserWarning, match="several slices"):
        assert np.array_equal(read("a.tif")[0], STACK[:, :1])


def test_unnamed_axes_are_refused():
    tifffile.imwrite("a.tif", STACK)
    with pytest.raises(ValueError, match="none of which is time"):
        io.read_video("a.tif")


@pytest.mark.parametrize("how", [{}, {"compression": "zlib"}, {"imagej": True, "metadata": {"axes": "TYX"}}])
@pytest.mark.parametrize("share", [0.3, 0.6])
def test_a_truncated_stack_is_an_error(how, share):
    tifffile.imwrite("a.tif", GREY, **how)
    data = Path("a.tif").read_bytes()
    Path("a.tif").write_bytes(data[: int(len(data) * share)])
    with pytest.raises(ValueError, match=r"cannot read a\.tif"):
        read("a.tif")


def test_a_page_of_another_size_is_named():
    for page in (GREY[0], GREY[1], GREY[2, :5]):
        tifffile.imwrite("a.tif", page, append=True)
    with pytest.raises(ValueError, match="at frame 2: the page is 11 x 5"):
        read("a.tif")


def test_a_stack_is_streamed():
    stack = np.zeros((100, 256, 256), np.uint16)
    tifffile.imwrite("a.tif", stack)
    io.read_video("a.tif").close()  # imports take memory too
    tracemalloc.start()
    try:
        assert sum(len(clip.frames) for clip in io.read_video("a.tif", clip_length=2)) == 100
        assert tracemalloc.get_traced_memory()[1] < stack.nbytes / 5
    finally:
        tracemalloc.stop()
