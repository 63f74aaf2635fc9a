import pytest

from earnest.store._journal import Journal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data" / "runs.db"


@pytest.fixture
def store(path):
    with Journal(path) as store:
        yield store
