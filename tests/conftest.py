import re

import pytest
import torch

from tests.support import data as datasets  # without CUDA, this import also turns on Triton's interpreter


def pytest_addoption(parser):
    parser.addoption("--skip-missing", action="store_true", help="skip what needs a package that is not installed")
    parser.addoption("--quick", action="store_true", help="run only the first case of each test")


def skipped_if_missing(report, node):
    error = report.failed and re.search(r"No module named '(?!gpuseg|tests|benchmarks)\w+'", str(report.longrepr))
    if error and node.config.getoption("--skip-missing"):
        report.outcome, report.longrepr = "skipped", (str(node.path), 0, error[0])
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return skipped_if_missing((yield), collector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return skipped_if_missing((yield), item)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        first = {item.nodeid.partition("[")[0]: item for item in reversed(items)}
        items[:] = [item for item in items if first[item.nodeid.partition("[")[0]] is item]
    for item in items:
        if "data" in getattr(item, "fixturenames", ()):
            item.add_marker("data")


@pytest.fixture(scope="session")
def device():
    """CUDA when there is one, so that the same tests check it."""
    return torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


@pytest.fixture(scope="session")
def data():
    """The folder of evaluation data. Only tests that ask for it here get to see it in CI."""
    if not datasets.FOLDER.is_dir():
        pytest.skip(f"no evaluation data at {datasets.FOLDER}; set GPUSEG_DATA")
    return datasets.FOLDER
