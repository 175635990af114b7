import re

import pytest
import torch

from benchmarks import data as datasets  # without CUDA, this import also turns on Triton's interpreter


def pytest_addoption(parser):
    parser.addoption("--skip-missing", action="store_true", help="skip what needs a package that is not installed")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    missing = report.failed and re.search(r"No module named '(?!gpuseg|tests|benchmarks)\w+'", str(report.longrepr))
    if missing and collector.config.getoption("--skip-missing"):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, missing[0])
    return report


@pytest.fixture(scope="session")
def device():
    """CUDA when there is one, so that the same tests check it."""
    return torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


@pytest.fixture(scope="session")
def data():
    if not datasets.FOLDER.is_dir():
        pytest.skip(f"no evaluation data at {datasets.FOLDER}; set GPUSEG_DATA")
    return datasets.FOLDER
