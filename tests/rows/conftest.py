import pytest
from support.stores import Store

from project.environment.patches.in_effect import patches_in_effect


@pytest.fixture(autouse=True)
def as_in_a_run():
    with patches_in_effect():
        yield


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


@pytest.fixture(params=["duckdb", "ducklake"])
def any_store(tmp_path, request):
    return Store(tmp_path, request.param)
