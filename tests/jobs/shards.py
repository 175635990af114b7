"""Small shards to run jobs on."""

import tarfile
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from gpuseg import io, segment


def picture(seed, kind="PNG"):
    file, size = BytesIO(), (20 + seed % 3, 24 + seed % 2, 3)
    Image.fromarray(np.random.default_rng(seed).integers(4, size=size, dtype=np.uint8) * 80).save(file, kind)
    return file.getvalue()


def pack(path, members, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", **options) as shard:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size, header.mtime, header.uname = len(content), 1234, "someone"
            shard.addfile(header, BytesIO(content))
    return path


def save_shard(path, count, first=0, **options):
    members = {}
    for number in range(first, first + count):
        members |= {f"a.b/{number}.cls": b"7", f"a.b/{number}.png": picture(number), f"a.b/{number}.txt": b"a cat"}
    return pack(path, members, **options)


def unpack(path):
    with tarfile.open(path) as shard:
        return {member.name: shard.extractfile(member).read() for member in shard if member.isfile()}


def is_right_copy(shard, output="out"):
    """Tell whether a shard's result holds its members in order, and after each PNG that image's labels."""
    copy, names = unpack(Path(output, Path(shard).name)), []
    for name, content in unpack(shard).items():
        names.append(name)
        if copy[name] != content:
            return False
        if name.endswith(".png"):
            names.append(name.removesuffix("png") + "segments.npz")
            labels = np.load(BytesIO(copy[names[-1]]))["labels"]
            if labels.tolist() != segment.felzenszwalb(io.decode_image(content)).tolist():
                return False
    return list(copy) == names
