import os
from pathlib import Path

import pytest

# BLAS reads these as NumPy is imported. Workers that each took every core would crawl.
for library in ("OPENBLAS", "OMP", "MKL"):
    os.environ[f"{library}_NUM_THREADS"] = "1"


def pytest_addoption(parser):
    parser.addoption("--update-goldens", action="store_true", help="rewrite the golden files")


@pytest.fixture
def golden(request):
    """Compare text with a file, or rewrite the file under --update-goldens."""

    def compare(path, actual):
        if request.config.getoption("--update-goldens"):
            path.write_text(actual, encoding="utf-8")
        assert actual == path.read_text(encoding="utf-8")

    return compare


@pytest.fixture(scope="session")
def data():
    """The folder of public networks and instances, which is not part of the project."""
    folder = os.environ.get("QCQPC_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("QCQPC_DATA does not name a folder")
    return Path(folder).resolve()
