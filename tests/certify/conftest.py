import pytest

from tests.certify.networks import Study


@pytest.fixture
def study(tmp_path):
    return Study.make(tmp_path)
