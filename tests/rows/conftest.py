import pytest
from support.stores import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


@pytest.fixture(params=["duckdb", "ducklake"])
def any_store(tmp_path, request):
    return Store(tmp_path, request.param)
