"""Through a pooler in transaction mode, a destination leaves nothing in other clients' sessions."""

import pytest
from support.projects import feed, shop

from project.backends import backend

pytestmark = pytest.mark.slow

DESTINATIONS = {
    "postgres": "postgres, credentials: '{}'",
    "ducklake": "ducklake, credentials: {{catalog: '{}', storage: files}}",
}


@pytest.mark.parametrize("kind", DESTINATIONS)
def test_loads_queries_and_the_lock_leave_nothing_behind(tmp_path, pgbouncer, kind):
    destination = DESTINATIONS[kind].format(pgbouncer.url)
    project = shop(tmp_path, destination, "project: {lock_timeout: 0}")
    for number in (1, 2, 3):
        feed(project, [{"id": number, "tags": [{"n": number}]}])
        assert "lacks this run" not in project.ok("run").output
        assert pgbouncer.leftovers() == []
    assert project.rows("raw", "select n from items__tags order by n") == [(1,), (2,), (3,)]
    assert pgbouncer.leftovers() == []

    api = project.api()
    with api.active(), backend(api.context, "store").lock(), project.fork("run") as other:
        assert "in use by process" in other.communicate()[1]
    assert pgbouncer.leftovers() == []
