"""The notebooks run from top to bottom on a fresh install, and are stored with clean outputs."""

import ast
import json
import re
import sys
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
INSTALLED = {"gpuseg", "torch", "torchvision", "matplotlib", *sys.stdlib_module_names}  # with the plot extra
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def run(path, folder):
    """Return the notebook with fresh outputs. Its kernel is this Python, reached over loopback."""
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    from jupyter_client import AsyncKernelManager
    from jupyter_client.kernelspec import KernelSpecManager

    manager = AsyncKernelManager(ip="127.0.0.1", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = nbclient.NotebookClient(nbformat.read(path, as_version=4), manager, timeout=300, record_timing=False)
    return client.execute(cwd=folder, cleanup_kc=True)


def code_cells(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def assert_pictures_and_no_warnings(notebook):
    outputs = [output for cell in code_cells(notebook) for output in cell["outputs"]]
    assert sum(kind.startswith("image/") for output in outputs for kind in output.get("data", ())) >= 2
    assert not [output for output in outputs if output.get("name") == "stderr" or output["output_type"] == "error"]


def test_there_are_five():
    assert len(NOTEBOOKS) == 5


@pytest.mark.slow
@each_notebook
def test_runs(path, tmp_path):
    import matplotlib.font_manager  # noqa: F401  # builds the font cache, which the kernel would warn about

    assert_pictures_and_no_warnings(run(path, tmp_path))


@each_notebook
def test_is_stored_small_and_clean(path):
    text = path.read_text(encoding="utf-8")
    notebook = json.loads(text)
    assert_pictures_and_no_warnings(notebook)
    assert len(text) < 400_000
    assert not re.search(r"site-packages|\d{4}-\d\d-\d\dT| at 0x", text)
    assert all(cell["execution_count"] == number for number, cell in enumerate(code_cells(notebook), start=1))


@each_notebook
def test_needs_only_the_plot_extra(path):
    cells = code_cells(json.loads(path.read_text(encoding="utf-8")))
    source = "\n".join(line for cell in cells for line in cell["source"] if not line.startswith("%"))
    nodes = list(ast.walk(ast.parse(source)))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert "gpuseg" in modules
    assert {module.split(".")[0] for module in modules} <= INSTALLED
