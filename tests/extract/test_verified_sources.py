"""A source with the habits of dlt's verified ones: a package, and cursors written in their ways."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("databases_stay_open")]
DESK = """
    from typing import Any, Optional

    import dlt

    from .helpers import after

    @dlt.source(name="desk")
    def desk_source(start: int = 0):
        @dlt.resource(write_disposition="append")
        def scheduled(n=dlt.sources.incremental("n", start, allow_external_schedulers=True)):
            yield after(n.last_value)

        def given(n: dlt.sources.incremental[int]):
            yield after(n.last_value)

        def loose(n: Optional[Any] = dlt.sources.incremental("n", start)):
            yield after(n.last_value)

        def bare(n: Optional[dlt.sources.incremental] = dlt.sources.incremental("n", start)):
            yield after(n.last_value)

        cursor = dlt.sources.incremental("n", start, allow_external_schedulers=True)
        return scheduled, dlt.resource(given)(cursor), dlt.resource(loose)(), dlt.resource(bare)
"""


def test_each_cursor_goes_on_from_the_last_run(make_project):
    project = make_project(
        """
        sources: {it: {type: desk.desk_source, start: 10}}
        pipelines: {load: {source: it, destination: duckdb, dataset_name: raw}}
        """,
        {
            "sources/desk/__init__.py": DESK,
            "sources/desk/helpers.py": "def after(n): return [{'n': n + 1}]",
        },
    )
    project.ok("run")
    project.ok("run")
    for table in ("scheduled", "given", "loose", "bare"):
        assert project.rows("raw", f"select n from {table} order by n") == [(11,), (12,)]
