import json
from collections import Counter

import pytest
from dlt.common.storages.fsspec_filesystem import prepare_fsspec_args
from support.sharepoint import graph
from support.sheets import fill, xlsx

from project.errors import RunError, UsageError
from project.files import describe
from project.files.listing import places, remote, sharepoint

MANIFEST = """
sources:
  shop: {{type: files, path: "{}", tables: {{t: {{glob: "**/t*"}}}}}}
pipelines:
  shop: {{source: shop, destination: duckdb, dataset_name: raw}}
"""
FILES = {"in box/t #1.csv": "n\n1\n", "in box/new é/t2.xlsx": xlsx(A=[["n"], [2]])}


def loads_incrementally(make_project, url, credentials, put):
    secrets = "".join(f"{key} = {json.dumps(value)}\n" for key, value in credentials.items())
    project = make_project(
        MANIFEST.format(url), {".dlt/secrets.toml": f"[sources.shop.credentials]\n{secrets}"}
    )
    for name, content in FILES.items():
        put(name, content)
    project.ok("run")
    put("in box/t #1.csv", "n\n3\n")
    project.ok("run")
    assert project.rows("raw", "select n, _file from t order by n") == [
        (2, "new é/t2.xlsx"),
        (3, "t #1.csv"),
    ]


@pytest.mark.slow
def test_s3(make_project, bucket, monkeypatch):
    monkeypatch.setattr(places, "KEPT_BYTES", 0)  # As large files are read.
    loads_incrementally(make_project, f"{bucket.url}/in box/", bucket.credentials, bucket.put)
    with pytest.raises(RunError, match="does not exist"):
        describe(f"{bucket.url}/outbox", None, bucket.credentials)
    with pytest.raises(RunError, match="`credentials`"):
        describe(bucket.url, None, bucket.credentials | {"aws_secret_access_key": "wrong"})


@pytest.mark.parametrize(
    ("url", "credentials", "passed"),
    [
        (
            "az://box/in",
            {"azure_storage_account_name": "shop", "azure_storage_account_key": "a2V5"},
            ("account_key", "a2V5"),
        ),
        (
            "gs://box/in",
            {"project_id": "shop", "private_key": "key\n", "client_email": "a@shop.test"},
            ("project", "shop"),
        ),
    ],
)
def test_azure_and_gcs_get_their_credentials(monkeypatch, url, credentials, passed):
    """No server stands in for these two, so this stops short of connecting."""
    if url.startswith("az"):
        pytest.importorskip("adlfs", reason="needs the azure extra")
    monkeypatch.setattr(remote, "fsspec_from_config", prepare_fsspec_args)
    assert passed in remote.connect(url, credentials).items()


def login(sftp, known_hosts):
    return {
        "sftp_username": sftp.username,
        "sftp_key_filename": str(sftp.key_file),
        "sftp_known_hosts": str(known_hosts),
        "sftp_allow_agent": False,
        "sftp_look_for_keys": False,
    }


@pytest.mark.slow
def test_sftp(make_project, sftp, monkeypatch):
    monkeypatch.setattr(places, "KEPT_BYTES", 0)
    loads_incrementally(
        make_project,
        f"{sftp.url}/in box",
        login(sftp, sftp.known_hosts),
        lambda name, content: fill(sftp.path, {name: content}),
    )


def test_an_unknown_host_key_is_refused_until_it_is_added(sftp, tmp_path):
    fill(sftp.path, {"t.csv": "n\n1\n"})
    credentials = login(sftp, known_hosts := tmp_path / "known_hosts")
    with pytest.raises(RunError, match=r"host key .* is not in") as refused:
        describe(sftp.url, None, credentials)
    line = refused.value.hint.splitlines()[-1]
    other_key = sftp.key_file.with_suffix(".pub").read_text(encoding="utf-8")
    known_hosts.write_text(f"{line.split()[0]} {other_key}", encoding="utf-8")
    with pytest.raises(RunError, match="host key"):
        describe(sftp.url, None, credentials)
    known_hosts.write_text(line, encoding="utf-8")
    assert describe(sftp.url, None, credentials)[0]["rows"] == [{"n": 1, "_file": "t.csv"}]


@pytest.mark.slow
def test_sharepoint(make_project, tmp_path):
    library = tmp_path / "library"
    with graph(library) as credentials:
        url = "sharepoint://Finance/Shared Documents/in box"
        loads_incrementally(make_project, url, credentials, lambda n, c: fill(library, {n: c}))
        with pytest.raises(RunError, match="no site named 'Financ'"):
            describe("sharepoint://Financ/Documents", None, credentials)
        with pytest.raises(RunError, match="invalid_client"):
            describe(url, None, credentials | {"client_secret": "wrong"})
    with pytest.raises(UsageError, match="needs tenant_id"):
        describe(url)


def test_sharepoint_waits_when_it_is_throttled(tmp_path, monkeypatch):
    waits, asked, url = [], Counter(), "sharepoint://Finance/Documents"
    answers = {1: (429, {"Retry-After": "7"}), 2: (503, {})}

    def twice(path):
        asked[path] += 1
        return answers.get(asked[path])

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(sharepoint, "sleep", sleep)
    fill(tmp_path, {"t.csv": "n\n1\n"})
    with graph(tmp_path, twice) as credentials:
        assert describe(url, None, credentials)[0]["rows"] == [{"n": 1, "_file": "t.csv"}]
    assert waits[::2] == [7] * len(asked)
    assert min(waits[1::2]) == 2
    for wait, count in [("1", sharepoint.TRIES - 1), ("86400", 0)]:
        waits.clear()
        with (
            graph(tmp_path, lambda _, wait=wait: (429, {"Retry-After": wait})) as credentials,
            pytest.raises(RunError, match="SharePoint is busy: it answers 429"),
        ):
            describe(url, None, credentials)
        assert len(waits) == count


def test_sharepoints_token_follows_no_link_to_another_server(tmp_path):
    reached = []
    with (
        graph(tmp_path, reached.append) as other,
        graph(tmp_path, links_to=other["graph_url"]) as credentials,
        pytest.raises(RunError, match="must not get its token"),
    ):
        describe("sharepoint://Finance/Documents", None, credentials)
    assert reached == []
