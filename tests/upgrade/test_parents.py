"""A release kept one cursor for all the parents of a dependent resource."""

import pytest
from support import upgrade_parents
from support.api import serve
from support.releases import RELEASES

pytestmark = pytest.mark.slow

MANIFEST = """
    sources:
      hub:
        type: rest_api
        client: {base_url: "URL"}
        resources:
          - {name: repos, write_disposition: replace}
          - name: added
            write_disposition: append
            endpoint: &issues
              path: repos/{resources.repos.name}/issues
              incremental: {cursor_path: at, initial_value: 0, start_param: since}
          - {name: merged, primary_key: id, write_disposition: merge, endpoint: *issues}
    pipelines: {hub: {source: hub, destination: duckdb, dataset_name: raw}}
"""


@pytest.mark.parametrize("release", RELEASES)
def test_parents_go_on_with_no_doubles_and_a_new_one_loads_whole(make_project, stored_by, release):
    def offer(**issues):
        api.routes = {"repos": [{"name": name} for name in issues]} | {
            f"repos/{name}/issues": lambda request, own=own: [
                {"id": n, "at": n} for n in own if n >= request.number("since")
            ]
            for name, own in issues.items()
        }

    with serve() as api:
        project = make_project(MANIFEST.replace("URL", api.url))
        offer(a=[10, 90], b=[20])
        stored_by(release, upgrade_parents.run, project.root)
        offer(a=[10, 90, 91], b=[20])
        project.ok("run")
        offer(a=[10, 90, 91], b=[20, 95], new=[1, 2])
        project.ok("run")

    for table in ("added", "merged"):
        stored = project.rows("raw", f"select id from {table} order by id")
        assert [n for (n,) in stored] == [1, 2, 10, 20, 90, 91, 95], table
