import os
from contextlib import chdir

import pytest
from support.sources import failure, mistakes

pytestmark = pytest.mark.usefixtures("databases_stay_open")

LOAD = "pipelines: {load: {source: it, destination: duckdb, dataset_name: raw}}"
FILES = {"inbox/a.csv": "zip,land\n00501,NA\n", "inbox/b.jsonl": '{"id": 1}\n'}
PLACES = ["filesystem, bucket_url", "filesystem.readers, bucket_url", "files, path"]


def declare(make_project, source):
    return make_project(f"sources: {{it: {{type: {source}}}}}\n{LOAD}", FILES)


def test_a_listing_starts_at_the_manifest_whatever_the_environment_says(
    make_project, tmp_path, monkeypatch
):
    project = declare(make_project, "filesystem, bucket_url: inbox, file_glob: '*.csv'")
    project.root = project.root.rename(tmp_path / "é [1] #5")
    monkeypatch.setenv("BUCKET_URL", str(tmp_path))
    with chdir(tmp_path):
        project.api().run()
    assert project.rows("raw", "select relative_path, size_in_bytes from filesystem") == [
        ("a.csv", 18)
    ]


@pytest.mark.parametrize("place", PLACES)
def test_a_missing_folder_is_an_error(make_project, place):
    assert "inbx" in str(failure(declare(make_project, f"{place}: inbx")))


@pytest.mark.parametrize("place", PLACES)
def test_a_misspelt_argument_is_refused(make_project, place):
    project = declare(make_project, f"{place}: inbox, credential: x")
    assert "Did you mean 'credentials'?" in mistakes(project)
    assert "Did you mean 'credentials'?" in str(failure(project))


def test_files_need_a_path_unless_it_is_said_to_come_from_elsewhere(make_project):
    assert "'path' is missing" in mistakes(declare(make_project, "files"))
    project = declare(make_project, "files, path: null")
    assert mistakes(project) == ""
    assert "SOURCES__IT__PATH" in str(failure(project))


@pytest.mark.slow
def test_a_listing_with_a_cursor_takes_each_file_once(make_project):
    cursor = "incremental: {cursor_path: modification_date, initial_value: 2020-01-01}"
    project = declare(make_project, f"filesystem, bucket_url: inbox, {cursor}")
    os.utime(project.root / "inbox/b.jsonl", (1, 1))
    project.ok("run")
    project.ok("run")
    assert project.rows("raw", "select file_name from filesystem") == [("a.csv",)]


@pytest.mark.slow
def test_readers_load_each_row_once_and_as_typed(make_project):
    project = declare(make_project, "filesystem.readers, bucket_url: inbox")
    project.ok("run")
    project.write("inbox/a.csv", "zip,land\n00501,NA\n00502,DE\n")
    os.utime(project.write("inbox/late [1].csv", "zip,land\n00503,FR\n"), (1, 1))
    project.ok("run")
    loaded = project.rows("raw", "select zip, land from read_csv order by zip")
    assert loaded == [("00501", "NA"), ("00502", "DE"), ("00503", "FR")]
    assert project.rows("raw", "select id from read_jsonl") == [(1,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "table"),
    [
        ("filesystem, bucket_url: inbox, file_glob: '*.csv'", "filesystem"),
        ("filesystem.readers, bucket_url: inbox, file_glob: '*.csv'", "read_csv"),
        ("files, path: inbox, tables: {a: {}}", "a"),
    ],
)
def test_replace_with_no_matching_file_keeps_the_rows(make_project, source, table):
    project = declare(make_project, f"{source}, with_args: {{write_disposition: replace}}")
    project.ok("run")
    (project.root / "inbox/a.csv").unlink()
    assert project.cli("run").exit_code == 1
    assert project.rows("raw", f"select count(*) from {table}") == [(1,)]


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
def test_a_bucket_is_read_with_credentials_from_the_secrets(make_project, bucket, place):
    bucket.put("in/a.csv", "id\n1\n")
    project = declare(make_project, f"{place}: '{bucket.url}/in'")
    lines = [f'{key} = "{value}"' for key, value in bucket.credentials.items()]
    project.write(".dlt/secrets.toml", "\n".join(["[sources.it.credentials]", *lines]))
    [outcome] = project.api().run()
    assert [table.loaded for table in outcome.tables.values()] == [1]

    project.write("dlt.yml", f"sources: {{it: {{type: {place}: '{bucket.url}-gone'}}}}")
    assert "-gone" in str(failure(project))
