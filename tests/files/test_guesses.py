"""A large table is cast on a guess from its first rows. That must never show in the result."""

import json
from random import Random

import pyarrow as pa
import pytest
from dlt.common.schema import Schema
from support.sheets import fill

from project.files import table
from project.files.formats import delimited, documents
from project.files.source import feeds
from project.files.tidy import body
from project.rows.arriving.file_orders import Guesses

# Each is a run of values that a column may have, and any may follow any other.
RUNS = [
    ["1", "22", "-3"],
    ["007"],
    ["1.5", "2.25"],
    ["1,5", "2,25"],
    ["1.234", "2.345"],
    ["0.1234567890123"],
    ["12345678901234567890123"],
    ["$5", "$6"],
    ["€5"],
    [""],
    ["n/a"],
    ["#N/A"],
    ["true", "False"],
    ["word"],
    ["2024-01-02"],
    ["2024-01-02 03:04:05"],
    ["2024-01-02T03:04:05Z"],
    ["2024-02-30"],
    ["01/01/2024"],
    ["03/04/2024"],
    ["13/04/2024"],
    ["04/13/2024"],
]
SETTINGS = [{}, {}, {"date_format": "%d/%m/%Y"}] + [
    {"columns": {"x": {"data_type": kind}}} for kind in ("decimal", "date")
]


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(table, "EVIDENCE_BYTES", 0)
    monkeypatch.setattr(delimited, "BLOCK", 1)
    monkeypatch.setattr(documents, "FIRST_BLOCK", 1)
    monkeypatch.setattr(documents, "BLOCK", 1)
    monkeypatch.setattr(body, "BLOCK_BYTES", 1)
    monkeypatch.setattr(body, "LEAST_ROWS", 1)


def outcome(path, settings, guesses):
    """The rows with their types, the notes, and what later loads will go by."""
    [feed], settled = feeds(path, {"t": {"glob": "*", **settings}}, None, {}), {}
    rows = []
    for _, batch in [*feed.survey(Schema("files"), {}, settled, None, guesses), *feed.remaining()]:
        types = batch.schema if isinstance(batch, pa.Table) else None
        rows += [(types, row) for row in (batch.to_pylist() if types else batch.rows())]
    return rows, sorted(feed.notes()), settled


@pytest.mark.slow
def test_a_guess_that_is_proved_gives_what_two_readings_give(tmp_path):
    random, proved = Random(1), 0
    for case in range(100):
        first = random.choice(RUNS)
        runs = [first, first, *(random.choice([first, random.choice(RUNS)]) for _ in range(2))]
        values = [random.choice(run) for run in runs]
        cut, is_json = random.randrange(2, 5), case % 4 == 0
        texts = {
            f"{n}.jsonl" if is_json else f"{n}.csv": (
                "".join(json.dumps({"x": value}) + "\n" for value in part)
                if is_json
                else "k;x\n" + "".join(f"1;{value}\n" for value in part)
            )
            for n, part in enumerate([values[:cut], values[cut:]])
            if part
        }
        path, settings = fill(tmp_path / str(case), texts), random.choice(SETTINGS)
        guesses = Guesses()
        try:
            guessed = outcome(path, settings, guesses)
        except Exception:
            if guesses.unproved:
                continue
            with pytest.raises(Exception):  # noqa: B017
                outcome(path, settings, None)
        else:
            proved += 1
            assert guessed == outcome(path, settings, None), (values, settings)
    assert proved > 30


@pytest.mark.slow
def test_a_wrong_guess_leaves_no_trace(make_project):
    manifest = """
        sources:
          inbox: {type: files, path: inbox, tables: {late: {primary_key: id, max_rejected: 1}}}
        pipelines:
          inbox: {source: inbox, destination: duckdb, dataset_name: raw}
    """
    text = "id,zip,day\n1,12345,01/01/2024\n,1,\n2,54321,03/04/2024\n3,01234,04/13/2024\n"
    folder = make_project(manifest, {"inbox/late.csv": text})
    folder.ok("run")
    assert folder.rows("raw", "select zip, day::text from late order by id") == [
        ("12345", "2024-01-01"),
        ("54321", "2024-03-04"),
        ("01234", "2024-04-13"),
    ]
    assert folder.rows("raw", "select count(*) from _rejected") == [(1,)]


@pytest.mark.slow
def test_a_cursor_that_ends_the_reading_leaves_no_guess_unproved(make_project, monkeypatch):
    monkeypatch.setattr("project.files.source.BATCH_BYTES", 1)
    manifest = """
        sources:
          inbox:
            type: files
            path: inbox
            tables:
              t: {incremental: {cursor_path: id, initial_value: 1, end_value: 2, row_order: asc}}
        pipelines:
          inbox: {source: inbox, destination: duckdb, dataset_name: raw}
    """
    text = "id|amount\n" + "".join(f"{n}|{n}.234\n" for n in range(1, 8)) + "8|1,5\n"
    folder = make_project(manifest, {"inbox/t.csv": text})
    folder.ok("run")
    assert folder.rows("raw", "select amount from t") == [(1234,)]
