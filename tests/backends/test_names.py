"""Names that a database, its catalog or a load uses for itself come back with their values."""

import pytest
from support.clients import KINDS, open_store
from support.projects import Folder

from project.backends import backend
from project.errors import UsageError

KEPT = """
    rowid row_id oid snapshot_id filename file_row_number file_index begin_snapshot end_snapshot
    _change_type _commit_version _pos _file _partition _row_id _line _sheet _error _rejected
    value x__v_text _dlt_dedup_rn _dlt_valid_from select order null default s d source target stored
""".split()  # noqa: SIM905
SPELLED = {"": "_empty", 'it\'s "so"': "it_s_sox", "p.q": "p_q", ":z %s ?": "_z_sx", "—": "x"}
ON_ALL = ["_ducklake_internal_row_id", "_ducklake_internal_snapshot_id"]
COLUMNS = {"postgres": ["ctid", "xmin", "cmax", "tableoid"], "mariadb": ["db_row_id", "fts_doc_id"]}
LINKS = ["_dlt_parent_id", "_dlt_list_idx", "_dlt_root_id"]
# Alike for more bytes than any database allows.
LONG = [letter * 200 + end for letter in "wя" for end in "ab"]
FIELDS = [*KEPT, *SPELLED, *ON_ALL, *COLUMNS["postgres"], *COLUMNS["mariadb"], *LONG]

TABLES = {"select": "select", "_rejected": "source_rejected", "_dlt_loads": "source_dlt_loads"}
TABLES |= {"aux": "source_aux", "a.b": "a_b"}
RESERVED_TABLE = {"sqlite": "sqlite_x", "delta": "init", "iceberg": "init", "filesystem": "init"}


def row(key, version):
    """`rowid` is the key, and each other value tells its field and its load."""
    own = {field: f"{version} {field}" for field in FIELDS} | {"rowid": key}
    return own | {"kids": [own | {link: f"{version} {link}" for link in LINKS}]}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_field_comes_back_under_its_documented_name(kind, tmp_path):
    tables = {"appended": {"write_disposition": "append"}}
    if kind != "filesystem":
        tables["merged"] = {"write_disposition": "merge", "primary_key": "rowid"}
    names = {**TABLES, **{t: f"source_{t}" for t in [RESERVED_TABLE.get(kind)] if t}}
    with open_store(kind, tmp_path, tables) as store:
        first = dict.fromkeys(tables, (row(2, "old"), row(1, "old")))
        store.load(**{t: list(rows) for t, rows in first.items()}, **{t: [{"n": t}] for t in names})
        store.load(**{table: [row(1, "new")] for table in tables})

        assert [store.read(name) for name in names.values()] == [[{"n": t}] for t in names]
        for table in [*tables, *(f"{table}__kids" for table in tables)]:
            fields = [*FIELDS, *LINKS] if "__" in table else FIELDS
            aside = [*ON_ALL, *LINKS, *COLUMNS.get(kind, [])]
            columns = {field: SPELLED.get(field, field) for field in fields}
            columns |= {field: f"source_{field.lstrip('_')}" for field in fields if field in aside}
            rows = sorted(store.read(table, own=True), key=lambda r: (r["rowid"], r["value"]))
            versions = ["new", "old"] if table.startswith("merged") else ["new", "old", "old"]
            assert len(rows) == len(versions)
            for stored, version in zip(rows, versions, strict=True):
                for field in set(fields) - {"rowid"}:
                    found = stored.values() if field in LONG else [stored[columns[field]]]
                    assert f"{version} {field}" in found, (table, field)


def project(folder, destination, *datasets):
    pipelines = ", ".join(
        f"p{n}: {{source: feed, destination: db, dataset_name: {name}}}"
        for n, name in enumerate(datasets)
    )
    manifest = f"""
        sources:
          feed: {{type: feed.t, tables: {{t: {{primary_key: id, write_disposition: merge}}}}}}
        destinations:
          db: {{type: {destination}}}
        pipelines: {{{pipelines}}}
    """
    source = "import os\ndef t():\n    yield {'id': int(os.environ['ID'])}"
    return Folder(folder, manifest, {"sources/feed.py": source})


@pytest.mark.parametrize(
    ("destination", "datasets", "message"),
    [
        ("duckdb", ["Temp"], "keeps that name"),
        ("ducklake", ["memory"], "keeps that name"),
        ("postgres", ["pg_raw"], "keeps that name"),
        ("sqlalchemy, credentials: 'mysql+pymysql://u@127.0.0.1/x'", ["mysql"], "keeps that name"),
        ("duckdb", ["Raw", "raw"], "both as 'raw'"),
        ("filesystem, bucket_url: out", ["売上", "名前"], "both as 'x'"),
    ],
)
def test_a_dataset_whose_name_is_taken_is_refused(destination, datasets, message, tmp_path):
    context = project(tmp_path, destination, *datasets).api().context
    with pytest.raises(UsageError, match=message):
        raise next(backend(context, "db").mistakes())


@pytest.mark.slow
def test_a_dataset_named_like_dlts_staging_keeps_its_rows(tmp_path):
    folder = project(tmp_path, "sqlalchemy, credentials: 'sqlite:///db.sqlite'", "a", "a_staging")
    folder.ok("run", "p1", env={"ID": "1"})
    folder.ok("run", "p0", env={"ID": "2"})
    assert folder.rows("a_staging", "select id from t") == [(1,)]
