import sqlite3
from contextlib import closing

import pytest

from project.run.lineage import survey
from project.transform.column_lineage import Place

MANIFEST = """
sources:
  app:
    type: sql_database
    credentials: "sqlite:///{project_dir}/app.db"
    tables: {Orders: {incremental: {cursor_path: id}}}
pipelines:
  app: {source: app, destination: duckdb, dataset_name: raw}
transformations:
  marts: {inputs: [raw], output: marts}
"""


@pytest.mark.slow
def test_a_column_dropped_from_a_database_with_no_new_rows(make_project, monkeypatch):
    def one_model(graph, *_):
        graph.link(Place("raw", "orders", "net_price"), Place("marts", "sums", "total"))

    monkeypatch.setattr(survey, "add_models", one_model)  # test_survey.py has dbt's part.
    folder = make_project(MANIFEST)
    with closing(sqlite3.connect(folder.root / "app.db")) as db:
        db.executescript("create table Orders (id integer primary key, NetPrice int);")
        db.executescript("insert into Orders values (1, 2);")
        folder.ok("run", "app")
        db.executescript("alter table Orders drop column NetPrice;")
    assert "It is read by marts.sums" in folder.cli("run", "app").output
    assert (
        folder.ok("run", "app", "--accept-changes").stdout.count(
            "net_price affects marts.sums.total"
        )
        == 1
    )
