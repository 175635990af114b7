"""The package as it is installed and imported."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gpuseg
from gpuseg import io
from tests.samples import scenes

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_importing_loads_no_torch():
    script = "import sys, gpuseg\nwith gpuseg.options(backend='torch'): print('torch' in sys.modules)"
    assert run(sys.executable, "-c", script, cwd=ROOT).strip() == "False"


def test_the_cpu_needs_no_triton_and_no_peer():
    script = (
        "import sys, torch, gpuseg\n"
        # torchvision, which `transforms` needs, itself imports Triton wherever that is installed.
        "[getattr(gpuseg, name) for name in gpuseg.__all__ if name != 'transforms']\n"
        "gpuseg.segment.felzenszwalb(torch.rand(3, 20, 20))\n"
        "print(sorted({'triton', 'kornia', 'scipy', 'skimage', 'sklearn', 'cv2', 'matplotlib'} & set(sys.modules)))"
    )
    assert run(sys.executable, "-c", script, cwd=ROOT).strip() == "[]"


def test_jobs_needs_no_import_of_its_own():
    assert run(sys.executable, "-c", "import gpuseg; print(gpuseg.jobs.__name__)", cwd=ROOT).strip() == "gpuseg.jobs"


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(gpuseg, "segments")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_segments_a_folder(source, tmp_path):
    project, site, pip = tmp_path / "project", tmp_path / "site", (sys.executable, "-m", "pip")
    shutil.copytree(ROOT / "gpuseg", project / "gpuseg", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, project)
    alone = ("--no-deps", "--no-build-isolation", "--no-index")
    if source == "wheel":
        run(*pip, "wheel", *alone, "--wheel-dir", tmp_path, project)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = ("git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.com")
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add the project"]):
            run(*git, *step)
        requirement = f"git+{project.as_uri()}"
    run(*pip, "install", *alone, "--target", site, requirement)
    assert (site / "gpuseg" / "py.typed").exists()

    image = scenes(1, 3, 40, 50)[0]
    io.write_picture(tmp_path / "photos" / "a.png", image)
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run(sys.executable, "-c", "import gpuseg; print(gpuseg.__file__)", **elsewhere).startswith(str(site))
    run(site / "bin" / "gpuseg", "segment", "photos", "-o", "out", "--overlay", **elsewhere)
    assert io.read_labels(tmp_path / "out" / "a.png.png").equal(gpuseg.segment.felzenszwalb(image))
    assert (tmp_path / "out" / "a.png.overlay.jpg").exists()
