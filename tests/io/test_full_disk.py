import pytest
import torch

from gpuseg import io

resource = pytest.importorskip("resource")

PICTURE = torch.randint(256, (3, 100, 100), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("missing_bytes", [1, 5000])
@pytest.mark.parametrize(
    ("write", "name", "content"),
    [
        (io.write_picture, "a.jpg", PICTURE),
        (io.write_picture, "a.png", PICTURE),
        (io.write_labels, "a.png", PICTURE[0]),
        (io.write_labels, "a.tif", PICTURE),
    ],
    ids=["JPEG", "PNG", "label PNG", "label TIFF"],
)
def test_a_write_that_the_system_cuts_short_is_an_error_and_leaves_no_file(
    write, name, content, missing_bytes, tmp_path
):
    write(tmp_path / name, content)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / name).stat().st_size - missing_bytes, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write(tmp_path / "full" / name, content)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list((tmp_path / "full").iterdir()) == []
