"""A picture that viewers show is read: whatever its metadata, at its full depth, and upright."""

import multiprocessing
import struct
import subprocess
import sys
import threading
import zlib
from io import BytesIO

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageFile, PngImagePlugin

from gpuseg import io
from gpuseg.io import files
from gpuseg.io.images.decode import decode

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(64, 96, 3), dtype=np.uint8)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def read(data, **options):
    return io.decode_image(data, **options).permute(1, 2, 0).numpy()


def assert_same(found, expected):
    np.testing.assert_array_equal(found, np.atleast_3d(expected), strict=True)


def saved(format, pixels=PIXELS, mode=None, **options):
    file = BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, format, **options)
    return file.getvalue()


def samples(bits, channels=3):
    return np.random.default_rng(1).integers(2**bits, size=(64, 96, channels)).astype("u2" if bits > 8 else "u1")


def full_range(values, bits):
    return np.round(values / (2**bits - 1) * np.iinfo(values.dtype).max).astype(values.dtype)


def turn_tag(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif.tobytes()


def chunk(kind, data, wrong=0):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data) ^ wrong)


def segment(marker, data):
    return bytes([255, marker]) + struct.pack(">H", len(data) + 2) + data


def box(kind, *parts):
    return struct.pack(">I", 8 + sum(map(len, parts))) + kind + b"".join(parts)


def full_box(kind, *parts, version=0):
    return box(kind, bytes([version, 0, 0, 0]), *parts)


def hevc_item(grey, bits=8, color=False):
    """A lossless HEVC picture of (H, W) values, as the type, bytes and properties of a HEIF item."""
    av = pytest.importorskip("av")
    layout = ("yuv444p" if color else "gray") + (f"{bits}le" if bits > 8 else "")
    frame, file = av.VideoFrame(*grey.shape[::-1], layout), BytesIO()
    frame.pts = 0
    for index, plane in enumerate(frame.planes):
        rows = np.frombuffer(plane, grey.dtype).reshape(plane.height, -1)
        rows[:, : plane.width] = 2 ** (bits - 1) if index else grey
    with av.open(file, "w", "mp4") as output:
        stream = output.add_stream("libx265", options={"x265-params": "log-level=none:pools=none:bframes=0:lossless=1"})
        stream.width, stream.height, stream.pix_fmt = frame.width, frame.height, layout
        stream.codec_context.color_range = 2  # full
        output.mux(stream.encode(frame) + stream.encode())
    with av.open(BytesIO(file.getvalue())) as source:
        config, data = source.streams.video[0].codec_context.extradata, bytes(next(source.demux()))
    return b"hvc1", data, [box(b"hvcC", config), full_box(b"ispe", struct.pack(">II", *grey.shape[::-1]))]


def heic(*items, primary=1, links=()):
    """A HEIC file of items that are numbered from 1. A link is (kind, from, to)."""

    def head(offset):
        places, names, uses, properties = [], [], [], []
        for number, (kind, data, own) in enumerate(items, 1):
            places.append(struct.pack(">HHHII", number, 0, 1, offset, len(data)))
            names.append(full_box(b"infe", struct.pack(">HH", number, 0), kind, b"\0", version=2))
            indices = range(len(properties) + 1, len(properties) + len(own) + 1)
            uses.append(struct.pack(">HB", number, len(own)) + bytes(0x80 | index for index in indices))
            properties += own
            offset += len(data)
        return box(b"ftyp", b"heic\0\0\0\0mif1heic") + full_box(
            b"meta",
            full_box(b"hdlr", bytes(4), b"pict", bytes(13)),
            full_box(b"pitm", struct.pack(">H", primary)),
            full_box(b"iloc", struct.pack(">BBH", 0x44, 0, len(items)), *places),
            full_box(b"iinf", struct.pack(">H", len(items)), *names),
            full_box(b"iref", *(box(kind, struct.pack(">HHH", a, 1, b)) for kind, a, b in links)) if links else b"",
            box(b"iprp", box(b"ipco", *properties), full_box(b"ipma", struct.pack(">I", len(items)), *uses)),
        )

    return head(len(head(0)) + 8) + box(b"mdat", *(data for _, data, _ in items))


def with_property(item, extra):
    return item[0], item[1], [*item[2], extra]


def jpeg2000(values, bits=None, **options):
    return bytes(imagecodecs.jpeg2k_encode(values, reversible=True, bitspersample=bits, **options))


def jpegxl(values, bits=None, **options):
    return bytes(imagecodecs.jpegxl_encode(values, lossless=True, bitspersample=bits, effort=1, **options))


def avif(values, bits):
    return bytes(imagecodecs.avif_encode(values, level=100, bitspersample=bits, speed=10))


FILES = {
    "jpeg": lambda: saved("JPEG"),
    "progressive jpeg": lambda: saved("JPEG", progressive=True),
    "jpeg with a thumbnail": lambda: saved("JPEG", exif=turn_tag(1) + saved("JPEG", PIXELS[:8, :8])),
    "cmyk jpeg": lambda: saved("JPEG", mode="CMYK"),
    "12-bit jpeg": lambda: bytes(imagecodecs.jpeg8_encode(samples(12), bitspersample=12)),
    "png": lambda: saved("PNG"),
    "webp": lambda: saved("WEBP"),
    "gif": lambda: saved("GIF"),
    "bmp": lambda: saved("BMP"),
    "ppm": lambda: saved("PPM"),
    "avif": lambda: saved("AVIF", speed=10),
    "10-bit avif": lambda: avif(samples(10), 10),
    "heic": lambda: heic(hevc_item(PIXELS[..., 0], color=True)),
    "jp2": lambda: jpeg2000(PIXELS),
    "ycc jp2": lambda: saved("JPEG2000", mode="YCbCr"),
    "cmyk jp2": lambda: saved("JPEG2000", mode="CMYK"),
    "j2k": lambda: jpeg2000(PIXELS, codecformat="j2k"),
    "jxl": lambda: jpegxl(PIXELS),
    "boxed jxl": lambda: jpegxl(PIXELS, usecontainer=True),
}
TAILS = {
    "video": box(b"ftyp", b"mp42\0\0\0\0isommp42") + box(b"mdat", RNG.bytes(5000)),
    "noise": RNG.bytes(999),
    "zeros": bytes(64),
    "newline": b"\n",
    "picture": saved("JPEG", PIXELS[:8, :8]),
}


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("kind", FILES)
def test_trailing_bytes_change_nothing(kind, tail):
    data = FILES[kind]()
    assert read(data).shape == PIXELS.shape
    assert_same(read(data + TAILS[tail]), read(data))


@pytest.mark.parametrize("kind", FILES)
def test_a_truncated_picture_is_refused(kind):
    data = FILES[kind]()
    for length in [*range(1, 700, 13), *range(700, len(data) - 20, len(data) // 23), len(data) - 20]:
        with pytest.raises(ValueError, match=r"cannot read the image: \S"):
            io.decode_image(data[:length])


@pytest.mark.parametrize("kind", FILES)
def test_truncation_is_refused_though_pillow_is_told_to_allow_it(kind, monkeypatch):
    data = FILES[kind]()
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(ValueError, match="cannot read"):
        io.decode_image(data[: len(data) * 3 // 4])


@pytest.mark.parametrize("kind", FILES)
def test_the_size_limit_comes_before_decoding(kind, monkeypatch):
    data = FILES[kind]()
    monkeypatch.setattr(files, "MAX_PIXELS", 64 * 96 - 1)
    damaged = data[:-300] + bytes(300)
    with pytest.raises(ValueError, match="past the limit"):
        io.decode_image(damaged)


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.filterwarnings("error")
def test_pillows_limit_does_not_apply(kind, monkeypatch):
    data = FILES[kind]()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read(data).shape == PIXELS.shape


@pytest.mark.parametrize("kind", ["jpeg", "cmyk jpeg", "png", "webp", "gif", "bmp", "avif", "cmyk jp2"])
def test_8_bit_pixels_are_pillows(kind):
    data = FILES[kind]()
    assert_same(read(data), np.asarray(Image.open(BytesIO(data)).convert("RGB")))


def with_header_boxes(data, change):
    """A JP2 file whose header's boxes went through `change`."""
    start = data.index(b"jp2h") - 4
    end = start + int.from_bytes(data[start : start + 4])
    return data[:start] + box(b"jp2h", change(data[start + 8 : end])) + data[end:]


@pytest.mark.parametrize("profile", [PROFILE, b"damaged"], ids=["whole", "damaged"])
def test_a_jpeg_2000s_profile_is_not_applied(profile):
    srgb = box(b"colr", b"\1\0\0\0\0\0\x10")
    data = with_header_boxes(jpeg2000(samples(12), 12), lambda old: old[:22] + box(b"colr", b"\2\0\0", profile) + srgb)
    assert_same(read(data), full_range(samples(12), 12))


def test_a_jpeg_2000s_bands_have_the_meaning_that_it_gives_them():
    meanings = box(b"cdef", struct.pack(">13H", 4, 0, 0, 3, 1, 0, 2, 2, 0, 1, 3, 65535, 65535))  # B, G, R, and data
    data = with_header_boxes(jpeg2000(samples(16, 4)), lambda old: old[:37] + meanings)
    assert_same(read(data), samples(16, 4)[..., [2, 1, 0, 3]])


def test_a_jpeg_2000s_palette():
    palette, indices = PIXELS[0, :16], samples(4, 1)
    table = box(b"pclr", struct.pack(">H4B", 16, 3, 7, 7, 7), palette.tobytes())
    mapping = box(b"cmap", *(struct.pack(">HBB", 0, 1, column) for column in range(3)))
    srgb = box(b"colr", b"\1\0\0\0\0\0\x10")
    data = with_header_boxes(jpeg2000(indices, 4), lambda old: old[:22] + srgb + table + mapping)
    assert_same(read(data), palette[indices[..., 0]])


def test_ycc_jpeg_2000_becomes_rgb():
    assert np.abs(read(FILES["ycc jp2"]()).astype(int) - PIXELS).max() <= 4


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("encode", "bits"),
    [(avif, 10), (avif, 12), *((encode, bits) for encode in (jpeg2000, jpegxl) for bits in (4, 8, 10, 12, 16))],
)
def test_every_bit_is_kept(encode, bits, channels):
    values = samples(bits, channels)
    assert_same(read(encode(values.squeeze(), bits)), full_range(values, bits))


@pytest.mark.parametrize("bits", [12, 16])
def test_every_bit_of_a_lossless_jpeg_is_kept(bits):
    values = samples(bits, 1)
    assert_same(read(imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=bits)), full_range(values, bits))


def test_a_lossy_12_bit_jpeg_is_finer_than_8_bits():
    values = samples(12, 1)
    found = read(imagecodecs.jpeg8_encode(values, level=100, bitspersample=12))
    assert np.abs(found.astype(int) - full_range(values, 12)).max() < 64


@pytest.mark.parametrize("color", [False, True])
@pytest.mark.parametrize("bits", [8, 10, 12])
def test_every_bit_of_a_heic_is_kept(bits, color):
    values = samples(bits, 1)
    found = read(heic(hevc_item(values[..., 0], bits, color)))
    assert_same(found, full_range(values, bits).repeat(3 if color else 1, axis=2))


def test_floats_signs_and_bands_are_kept():
    floats, signed = RNG.random((64, 96, 3), np.float32), samples(12, 1).astype(np.int16) - 2000
    assert_same(read(jpegxl(floats)), floats)
    assert_same(read(jpeg2000(signed)), signed)
    assert_same(read(jpeg2000(samples(16, 6))), samples(16, 6))
    assert_same(read(jpegxl(np.moveaxis(samples(16, 6), -1, 0).copy(), planar=True)), samples(16, 6))


@pytest.mark.parametrize(("encode", "bits"), [(avif, 8), (avif, 10), (jpeg2000, 8), (jpeg2000, 12), (jpegxl, 12)])
def test_alpha_is_set_aside(encode, bits):
    values = samples(bits, 4)
    decoded = decode("a", encode(values, bits))
    assert_same(np.dstack([*decoded.pixels, decoded.alpha]), full_range(values, bits))


def premultiplied_heic(rgba):
    alpha = with_property(hevc_item(rgba[..., 3]), full_box(b"auxC", b"urn:mpeg:hevc:2015:auxid:1\0"))
    return heic(hevc_item(rgba[..., 0], color=True), alpha, links=[(b"auxl", 2, 1), (b"prem", 1, 2)])


def premultiplied_jpeg2000(rgba):
    return saved("JPEG2000", rgba).replace(struct.pack(">3H", 3, 1, 0), struct.pack(">3H", 3, 2, 0), 1)


def premultiplied_avif(rgba):
    straight = np.dstack([np.full_like(rgba[..., :3], 200), rgba[..., 3]])  # the encoder multiplies
    return saved("AVIF", straight, alpha_premultiplied=True, quality=100, speed=10)


@pytest.mark.parametrize("encode", [premultiplied_heic, premultiplied_jpeg2000, premultiplied_avif])
def test_premultiplied_alpha_is_undone(encode):
    decoded = decode("a", encode(np.full((64, 96, 4), (100, 100, 100, 128), np.uint8)))
    assert np.abs(decoded.pixels.astype(int) - 200).max() <= 2 and (decoded.alpha == 128).all()


def test_premultiplied_alpha_of_a_jpeg_xl_is_undone():
    data = bytearray(jpegxl(np.full((64, 96, 4), (100, 100, 100, 128), np.uint16)))
    assert (read(data) == 100).all()
    data[55] ^= 0x80  # alpha_associated, in the header of this very picture
    assert (read(data) == round(100 / 128 * 65535)).all()


@pytest.mark.parametrize(("encode", "bits"), [(avif, 8), (avif, 10), (jpegxl, 8), (jpegxl, 16)])
def test_first_frame_of_an_animation(encode, bits):
    values = samples(bits)
    with pytest.warns(UserWarning, match="only the first"):
        assert_same(read(encode(np.stack([values, values // 2, values // 3]), bits)), full_range(values, bits))


def test_a_heics_thumbnail_is_not_its_picture():
    grey = PIXELS[..., 0]
    assert_same(read(heic(hevc_item(grey[:32, :48]), hevc_item(grey), primary=2, links=[(b"thmb", 1, 2)])), grey)


def test_a_heic_is_turned_once_though_exif_repeats_the_turn():
    picture = with_property(hevc_item(PIXELS[..., 0]), box(b"irot", b"\3"))
    data = heic(picture, (b"Exif", b"\0\0\0\6" + turn_tag(6), []), links=[(b"cdsc", 2, 1)])
    assert_same(read(data), np.rot90(PIXELS[..., 0], -1))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["AVIF", "JXL"])
def test_the_containers_turn_is_applied_once(format, orientation):
    if format == "AVIF":
        data = saved("AVIF", exif=turn_tag(orientation), speed=10)
    else:
        data = imagecodecs.jpegxl_encode_jpeg(saved("JPEG", exif=turn_tag(orientation)))
    stored = read(data, orient=False)
    assert stored.shape == PIXELS.shape
    assert_same(read(data), read(saved("PNG", stored, exif=turn_tag(orientation))))


@pytest.mark.parametrize("exif", [b"", b"\0", b"\xff" * 40])
def test_damaged_exif_in_a_heic(exif):
    data = heic(hevc_item(PIXELS[..., 0]), (b"Exif", exif + b"\0", []), links=[(b"cdsc", 2, 1)])
    assert_same(read(data), PIXELS[..., 0])


@pytest.mark.parametrize("format", ["AVIF", "WEBP"])
def test_damaged_exif_in_other_containers(format):
    exif = Image.Exif()
    exif[271] = "a maker"
    data = saved(format, exif=exif)
    assert b"MM\0*" in data
    assert_same(read(data.replace(b"MM\0*", b"????")), read(data))


JPEG_ODDITIES = {
    "short JFIF": segment(0xE0, b"JFIF\0"),
    "short Adobe": segment(0xEE, b"Adobe"),
    "short profile": segment(0xE2, b"ICC_PROFILE\0"),
    "huge profile": b"".join(segment(0xE2, b"ICC_PROFILE\0" + bytes([n, 99]) + bytes(65000)) for n in range(1, 100)),
    "short Photoshop": segment(0xED, b"Photoshop 3.0\08BIM\3\xed"),
    "damaged XMP": segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0\xff\xfe<"),
    "damaged MPO index": segment(0xE2, b"MPF\0II*\0\x08\0\0\0\xff\xff"),
    "MPO index without entries": segment(0xE2, b"MPF\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0xB001, 4, 1, 2, 0)),
    "padding": segment(0xE0, b"JFIF\0") + b"\0\0junk\xff\xff",
}


@pytest.mark.parametrize("kind", ["jpeg", "cmyk jpeg", "12-bit jpeg"])
@pytest.mark.parametrize("oddity", JPEG_ODDITIES)
@pytest.mark.filterwarnings("error")
def test_a_jpegs_faulty_metadata_hides_neither_pixels_nor_orientation(kind, oddity):
    data = FILES[kind]()
    odd = data[:2] + JPEG_ODDITIES[oddity] + segment(0xE1, turn_tag(6)) + data[2:]
    assert_same(read(odd), np.rot90(read(data), -1))


def test_an_mpo_is_its_first_picture_even_if_the_second_is_cut():
    data = saved("MPO", save_all=True, append_images=[Image.fromarray(PIXELS[:32, :48])])
    assert_same(read(data[:-300]), read(saved("JPEG")))


PNG_ODDITIES = {
    "profile's checksum": chunk(b"iCCP", b"p\0\0" + zlib.compress(PROFILE), 1),
    "text's checksum": chunk(b"tEXt", b"Comment\0a", 1),
    "private chunk's checksum": chunk(b"prVt", b"a", 1),
    "huge profile": chunk(b"iCCP", b"p\0\0" + zlib.compress(bytes(2 * PngImagePlugin.MAX_TEXT_CHUNK))),
    "huge text": chunk(b"zTXt", b"Comment\0\0" + zlib.compress(bytes(2 * PngImagePlugin.MAX_TEXT_CHUNK))),
    "huge XMP": chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + b" " * 9_000_000),
    "unknown compression": chunk(b"zTXt", b"Comment\0\7abc"),
    "empty chunks": b"".join(chunk(kind, b"") for kind in (b"iCCP", b"gAMA", b"pHYs", b"sRGB", b"cHRM", b"acTL")),
}


@pytest.mark.parametrize("oddity", PNG_ODDITIES)
@pytest.mark.parametrize("place", [8, 33, -12])
def test_a_pngs_faulty_metadata_hides_neither_pixels_nor_orientation(oddity, place):
    data = saved("PNG", exif=turn_tag(6))
    assert_same(read(data[:place] + PNG_ODDITIES[oddity] + data[place:]), np.rot90(PIXELS, -1))


def test_damaged_exif_as_png_text():
    data = saved("PNG")
    assert_same(read(data[:33] + chunk(b"tEXt", b"Raw profile type exif\0\nexif\n3\nnot hex") + data[33:]), PIXELS)


def test_apples_png_is_refused_by_name():
    data = saved("PNG")
    with pytest.raises(ValueError, match="Apple's CgBI"):
        io.decode_image(data[:8] + chunk(b"CgBI", b"P\0 \6") + data[8:])


def test_decoding_loads_no_torch_and_only_the_codecs_it_needs(tmp_path):
    for kind in "jpeg", "png", "heic", "10-bit avif", "jp2", "jxl":
        (tmp_path / kind).write_bytes(FILES[kind]())
    script = """
import sys
from gpuseg.io.images.decode import decode
heavy = {"pi_heif", "PIL._avif", "imagecodecs._avif", "imagecodecs._jpeg2k", "imagecodecs._jpegxl"}
for name in "jpeg", "png":
    decode(f"{sys.argv[1]}/{name}")
assert not heavy & set(sys.modules)
for name in "heic", "10-bit avif", "jp2", "jxl":
    decode(f"{sys.argv[1]}/{name}")
assert heavy <= set(sys.modules) and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("kind", ["png", "bmp"])
def test_a_fork_during_another_threads_read_can_read(kind, monkeypatch):
    data, limit, inside, forked = FILES[kind](), Image.MAX_IMAGE_PIXELS, threading.Event(), threading.Event()
    thread = threading.Thread(target=decode, args=("a", data))

    def pausing(function):
        def paused(*args):
            if threading.current_thread() is thread:
                inside.set()
                forked.wait()
            return function(*args)

        return paused

    monkeypatch.setattr(PngImagePlugin.PngStream, "read", pausing(PngImagePlugin.PngStream.read))
    monkeypatch.setattr(ImageFile.ImageFile, "__init__", pausing(ImageFile.ImageFile.__init__))
    child = multiprocessing.get_context("fork").Process(target=decode, args=("a", data))
    thread.start()
    try:
        assert inside.wait(30)
        child.start()
        child.join(30)
        status = child.exitcode
        child.kill()
        assert status == 0 and limit == Image.MAX_IMAGE_PIXELS
    finally:
        forked.set()
        thread.join()
