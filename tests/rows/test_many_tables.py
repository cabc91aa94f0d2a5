import pytest

pytestmark = pytest.mark.slow


def test_more_tables_than_the_stack_has_frames(store):
    """Most have no rows, so they end one right after the other."""
    tables = {f"t{n}": [{"id": n}] if n % 400 == 0 else [] for n in range(1100)}
    store.load(tables)
    assert [store.sql(f"select id from t{n}") for n in (0, 400, 800)] == [
        [(0,)],
        [(400,)],
        [(800,)],
    ]
