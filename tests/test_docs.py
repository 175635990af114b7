"""Every Python example in the README and the docs runs, their links lead somewhere, and no public name is missing."""

import re
import shutil
from pathlib import Path

import pytest

import gpuseg
from tests.support.data import bundled_paths
from tests.video_files import passing_square, write_video

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copy(next(path for path in bundled_paths() if path.suffix == ".jpg"), tmp_path / "photo.jpg")
    if any("clip.mp4" in example for example in examples(page)):
        write_video(tmp_path / "clip.mp4", passing_square()[0])
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples(page)), page.name, "exec"), {})


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)# ]*)#?([^) ]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@pytest.mark.parametrize("package", [name for name in gpuseg.__all__ if name != "options"])
def test_each_packages_page_names_all_that_it_offers(package):
    page = (ROOT / "docs" / f"{package}.md").read_text(encoding="utf-8")
    module = getattr(gpuseg, package)
    names = [name for name in module.__all__ if not hasattr(getattr(module, name), "_fields")]  # results aside
    assert [name for name in names if not re.search(rf"[`.]{name}\b", page)] == []
