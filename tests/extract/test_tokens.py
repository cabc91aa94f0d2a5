"""Against a server that ends each refresh token once it is used, and a sign-in if one is reused."""

import shutil
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import pytest
from support.api import Reply
from support.projects import Folder
from support.sources import failure, mistakes, read

from project import RunError, UsageError, token_store
from project.backends.shelf import FolderShelf
from project.extract import tokens
from project.extract.tokens import TokenStore

ROWS = [{"id": 1}]
FIRST = "refresh-first"
AUTH = "type: oauth2_refresh_token, client_id: me, client_secret: hush-hush"
PYTHON = """
    from concurrent.futures import ThreadPoolExecutor

    import dlt
    import requests
    from project import token_store

    def fetch(tokens, url):
        with tokens.locked() as saved:
            form = {"grant_type": "refresh_token", "refresh_token": saved["refresh_token"]}
            issued = requests.post(f"{url}/token", form).json()
            tokens.save(**issued)
        print(issued)
        return {"id": 1}

    def in_resource(url, refresh_token):
        with ThreadPoolExecutor() as threads:
            yield threads.submit(fetch, token_store(refresh_token), url).result()

    @dlt.source
    def in_source(url, refresh_token):
        return dlt.resource([fetch(token_store(refresh_token), url)], name="rows")
"""


class Provider:
    def __init__(self, api):
        self.url, self.refresh, self.access, self.issued = api.url, FIRST, None, 0
        self.lifetime, self.rotates, self.on_issue = 10, True, lambda: None
        api.routes |= {"token": self.token, "items": self.items}

    def token(self, request):
        self.form, self.headers = dict(parse_qsl(request.body.decode())), request.headers
        if self.form["refresh_token"] != self.refresh:
            self.refresh = self.access = None
            return Reply({"error": "invalid_grant", "sent": self.form}, 400)
        self.issued += 1
        self.access = f"access-no-{self.issued}"
        answer = {"access_token": self.access, "expires_in": self.lifetime}
        if self.rotates:
            self.refresh = answer["refresh_token"] = f"refresh-no-{self.issued}"
        self.on_issue()
        return answer

    def items(self, request):
        is_good = request.headers["Authorization"] == f"Bearer {self.access}"
        return ROWS if is_good else Reply({}, 401)


@pytest.fixture
def provider(api, monkeypatch):
    monkeypatch.setattr(tokens, "PAUSE", 0.01)
    return Provider(api)


@pytest.fixture
def machine(tmp_path, provider):
    """A checkout of one project. All of them load into the same destination."""

    def make(name="a", destination=None, first=FIRST, auth=AUTH, resources="items", source=None):
        destination = destination or f"duckdb, credentials: '{tmp_path / 'far/store.duckdb'}'"
        auth += f", refresh_token: {first}, access_token_url: '{provider.url}/token'"
        client = f"client: {{base_url: '{provider.url}', auth: {{{auth}}}}}"
        manifest = f"""
            project: {{lock_timeout: 60}}
            runtime: {{request_max_attempts: 2, request_backoff_factor: 0.01}}
            profiles: {{dev: {{}}, prod: {{}}}}
            sources:
              it: {{{source or f"type: rest_api, {client}, resources: [{resources}]"}}}
            destinations:
              home: {{type: {destination}}}
            pipelines:
              load: {{source: it, destination: home, dataset_name: raw}}
        """
        return Folder(tmp_path / name, manifest, {"sources/own.py": PYTHON})

    return make


def store_of(folder):
    return TokenStore(folder.api().context, "it", FIRST)


@pytest.mark.slow
def test_a_token_survives_a_check_a_failed_run_clean_and_another_profile(
    machine, provider, api, tmp_path
):
    project = machine(destination="duckdb")
    said = project.ok("source", "it", "check").output
    api.routes["items"] = lambda _: Reply({"echo": [provider.access, provider.refresh]}, 400)
    failed = project.cli("pipeline", "load", "run")
    assert failed.exit_code == 1 and "***" in failed.output
    for token in (FIRST, "refresh-no-", "access-no-"):
        assert token not in said + failed.output and not project.files_holding(token)
    api.routes["items"] = provider.items
    project.ok("clean")
    project.ok("pipeline", "load", "run", "--profile", "prod")
    assert project.rows("raw", "select id from items", "prod") == [(1,)]
    assert provider.issued == 3


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["duckdb", "ducklake", "filesystem", "s3", "postgres"])
def test_machines_with_empty_disks_take_turns(machine, provider, kind, tmp_path, request):
    far, destination = tmp_path / "far", None
    if kind == "postgres":
        database = request.getfixturevalue("postgres")
        destination = f"postgres, credentials: '{database.url}'"
    elif kind == "filesystem":
        destination = f"filesystem, bucket_url: '{far}'"
    elif kind == "s3":
        bucket = request.getfixturevalue("bucket")
        destination = f"filesystem, bucket_url: '{bucket.url}', credentials: {bucket.credentials}"
    elif kind == "ducklake":
        places = f"catalog: 'sqlite:///{far}/catalog.sqlite', storage: '{far}/files'"
        destination = f"ducklake, credentials: {{{places}}}"
    # The load holds the destination's lock, and writes to a draft if the destination is a lake.
    machine("first", destination).ok("run", *["--atomic"] if kind == "ducklake" else [])

    def count(store):
        for _ in range(2):
            with store.locked() as saved:
                time.sleep(0.02)
                store.save(turns=saved.get("turns", 0) + 1)

    stores = [store_of(machine(name, destination)) for name in "aabc"]
    with ThreadPoolExecutor() as threads:
        list(threads.map(count, stores))
    with store_of(machine("last", destination)).locked() as saved:
        assert (saved["turns"], saved["refresh_token"]) == (8, provider.refresh)
    if kind == "postgres":
        sql = "select content from dlt_history.runs where name ~ '^(token|claim)'"
        kept = [text for (text,) in database.execute(sql)]
    elif kind == "s3":
        paths = bucket.fs.glob(f"{bucket.name}/_dlt_history/*")
        kept = [bucket.fs.read_text(p) for p in paths if "/token" in p or "/claim" in p]
    else:
        kept = [path.read_text() for path in far.rglob("*") if path.name[:5] in ("token", "claim")]
    assert [text[:5] for text in kept] == ["gAAAA"]  # One Fernet token, and no claim.


@pytest.mark.slow
def test_a_new_sign_in_replaces_the_saved_tokens_and_a_new_client_secret_does_not(
    machine, provider
):
    read(machine())
    assert read(machine(auth=f"{AUTH}-2, basic_auth: true")) == {"items": ROWS}
    assert provider.headers["Authorization"] == f"Basic {b64encode(b'me:hush-hush-2').decode()}"
    assert provider.form == {"grant_type": "refresh_token", "refresh_token": "refresh-no-1"}
    provider.refresh = "refresh-again"
    refusal = str(failure(machine()))
    assert "invalid_grant" in refusal and "sign in again" in refusal
    assert "refresh-no" not in refusal and "hush" not in refusal
    provider.refresh = "refresh-again"
    assert read(machine(first="refresh-again")) == {"items": ROWS}


@pytest.mark.slow
def test_an_access_token_is_shared_until_it_is_refused(machine, provider):
    provider.lifetime, provider.rotates = 3600, False
    public = "type: oauth2_refresh_token, client_id: me, client_secret: ''"
    assert read(machine("a", auth=public)) == read(machine("b", auth=public)) == {"items": ROWS}
    assert provider.issued == 1 and "client_secret" not in provider.form
    provider.access = None
    assert read(machine("b")) == {"items": ROWS}
    read(machine("b", auth=f"{AUTH}, access_token_request_data: {{scope: more}}"))
    assert (provider.issued, provider.form["scope"]) == (3, "more")


@pytest.mark.slow
def test_a_token_is_saved_whatever_else_goes_wrong(machine, provider, api):
    asked = threading.Event()
    provider.on_issue = lambda: (asked.set(), time.sleep(0.4))
    api.routes["broken"] = lambda _: asked.wait(5) and Reply({}, 404)
    broken = "{name: broken, endpoint: {auth: {token: other}}}"
    assert "404" in str(failure(machine(resources=f"items, {broken}")))
    provider.on_issue = lambda: None
    api.routes["token"] = lambda request: provider.token(request) | {"access_token": None}
    assert "no usable access_token" in str(failure(machine()))
    busy = [Reply({}, 503)]
    api.routes["token"] = lambda request: busy.pop() if busy else provider.token(request)
    assert read(machine("b")) == {"items": ROWS}
    assert provider.issued == 3


@pytest.mark.slow
def test_a_destination_that_is_down_costs_no_token(machine, provider, tmp_path):
    shelf = tmp_path / "far/store.duckdb.history"
    provider.on_issue = lambda: (shutil.rmtree(shelf), shelf.touch())
    assert "It is kept on this machine" in str(failure(machine()))
    assert "No token was used" in str(failure(machine()))
    assert provider.issued == 1
    shelf.unlink()
    provider.on_issue = lambda: None
    with store_of(machine()).locked():
        pass
    assert read(machine("b")) == {"items": ROWS}


@pytest.mark.slow
def test_a_claim_lasts_while_its_run_lives(machine, monkeypatch, tmp_path):
    monkeypatch.setattr(tokens, "CLAIM_SECONDS", 4)
    here, there = store_of(machine("a")), store_of(machine("b"))
    far, near = tmp_path / "far/store.duckdb.history", tmp_path / "a/_data/.tokens"
    until = time.monotonic() + 4.5

    def waiting():
        if time.monotonic() > until:
            raise RunError("still taken")

    with here.locked():
        with pytest.raises(RunError, match="still taken"), there.locked(waiting):
            pass
        name = next(far.glob("claim*")).name
    # What a killed run leaves: its own machine knows it at once, and another by its age.
    for store, places, age in [(here, (far, near), -1000), (there, (far,), 5)]:
        for place in places:
            FolderShelf(str(place)).swap([], name, str(int(time.time() - age)))
        with store.locked():
            pass
        assert not list(far.glob("claim*"))


@pytest.mark.slow
def test_python_sources_share_the_store(machine, provider):
    read(machine())
    for name in ("in_resource", "in_source"):
        source = f"type: own.{name}, url: '{provider.url}', refresh_token: {FIRST}"
        said = machine(name, source=source).ok("source", "it", "check").output
        assert "'refresh_token': '***'" in said and "access-no" not in said
    assert read(machine()) == {"items": ROWS}
    with pytest.raises(UsageError, match="source's own function"):
        token_store(FIRST)


def test_validate_needs_no_token_and_a_run_names_the_missing_one(machine, api):
    project = machine(first="null")
    assert mistakes(project) == ""
    assert "SOURCES__IT__CLIENT__AUTH__REFRESH_TOKEN" in str(failure(project))
    assert not api.requests
