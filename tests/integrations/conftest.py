import pytest
from offline import Offline


@pytest.fixture
def work(tmp_path):
    return Offline(tmp_path)
