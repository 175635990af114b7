"""Every file of the evaluation data's `formats` folder, against a decoder that gpuseg does not use for it."""

import numpy as np
import pytest
from PIL import Image

from gpuseg import io
from gpuseg.io.images.tensors import read_frame

SEVERAL_FRAMES = {"iss634.apng", "iss634.gif", "iss634.webp", "multipage.tiff"}


def by_ffmpeg(path):
    with pytest.importorskip("av").open(str(path)) as container:
        frame = next(container.decode(video=0))
    if frame.format.name == "pal8":
        indices, argb = frame.to_ndarray()
        return np.roll(argb, -1, axis=1)[indices]
    rgba = frame.to_ndarray(format="rgba64le" if frame.format.components[0].bits > 8 else "rgba")
    if path.name == "tbbn0g04.png":  # FFmpeg ignores tRNS in grey of under 8 bits; this one names white
        assert b"tRNS\0\x0f" in path.read_bytes()
        rgba[rgba[..., 0] == 255, 3] = 0
    return rgba


def by_opencv(path):
    cv2 = pytest.importorskip("cv2")
    colors = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    stored = np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
    rgba = np.dstack([colors, stored[..., 3] if stored.shape[2] == 4 else np.ones_like(colors[..., 0])])
    return np.rot90(rgba, -1) if path.name == "hopper_orientation_6.webp" else rgba  # OpenCV misses this file's tag


def test_every_file_reads_as_another_decoder_shows_it(data, caplog):
    paths, masked = sorted((data / "formats").rglob("*.*")), set()
    assert len(paths) > 190
    for path in paths:
        image, mask, notes = read_frame(path)
        ours = image.permute(1, 2, 0).numpy()
        rgba = by_ffmpeg(path) if path.suffix in (".png", ".apng") else by_opencv(path)
        visible = rgba[..., 3] > 0
        assert (ours.shape[:2], ours.dtype) == (rgba.shape[:2], rgba.dtype), path
        assert np.abs(ours.astype(int) - rgba[..., :3])[visible].max() <= 2 * ("cmyk" in path.name), path
        assert visible.all() if mask is None else np.array_equal(mask, visible), path
        assert bool(notes) == (path.name in SEVERAL_FRAMES), path
        if mask is not None:
            masked.add(path.name)
    # Transparent by a grey level, a 16-bit colour, a palette entry and an alpha channel
    assert masked >= {"tbbn0g04.png", "tbbn2c16.png", "tbbn3p08.png", "transparent.gif", "transparent.webp"}
    assert not caplog.records


def test_the_switch_gives_the_stored_pixels(data):
    for name in "exif/Landscape_5.jpg", "exif/Landscape_6.jpg", "pillow/hopper_orientation_6.webp":
        path = data / "formats" / name
        with Image.open(path) as stored:
            np.testing.assert_array_equal(io.read_image(path, orient=False).permute(1, 2, 0), np.asarray(stored))
        assert not io.read_image(path).equal(io.read_image(path, orient=False))
