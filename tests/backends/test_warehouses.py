"""Warehouses that no test can reach: dbt's adapters judge the profiles, with no connection made.

The adapters need an environment of their own. There, WAREHOUSES=1 makes a missing one a failure.
"""

import importlib
import json
import os
import socket
from argparse import Namespace
from base64 import b64encode
from contextlib import ExitStack

import pytest
import tomlkit

from project.backends import backend
from project.transform.dbt import child
from project.transform.dbt.profile import write_profile
from project.transform.transformation import Transformation

SECRET = "s3cr3t-{{ x }}-'\"-$1"
ACCOUNT = {"host": "org-account", "database": "db", "username": "loader", "warehouse": "wh"}
WORKSPACE = {"server_hostname": "127.0.0.1", "http_path": "/sql/1.0/warehouses/1", "catalog": "c"}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """No client may find a login of this machine, or look for a service."""

    def refuse(*_, **__):
        pytest.fail("a connection was attempted")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    for name in list(os.environ):
        if name.upper().startswith(("GOOGLE_", "DATABRICKS_", "MOTHERDUCK_", "SNOWFLAKE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("DATABRICKS_AUTH_TYPE", "pat")


def need(kind):
    module = "duckdb_extension_motherduck" if kind == "motherduck" else f"dbt.adapters.{kind}"
    (importlib.import_module if os.environ.get("WAREHOUSES") else pytest.importorskip)(module)


@pytest.fixture
def project_on(make_project):
    def make(kind, credentials, **settings):
        need(kind)
        manifest = {
            "sources": {"shop": {"type": "shop.orders"}},
            "destinations": {
                "wh": {"type": kind, **settings},
                "stage": {"type": "filesystem", "bucket_url": "stage"},
            },
            "pipelines": {"shop": {"source": "shop", "destination": "wh", "staging": "stage"}},
            "transformations": {"marts": {"inputs": ["shop_dataset"]}},
        }
        secrets = tomlkit.dumps({"destination": {"wh": {"credentials": credentials}}})
        return make_project(json.dumps(manifest), {".dlt/secrets.toml": secrets.encode()})

    return make


def judged(folder):
    """The credentials that dbt makes of the generated profile, as it does on starting."""
    from dbt.config.runtime import load_profile
    from dbt.flags import set_flags
    from dbt_common.context import set_invocation_context

    project = folder.api()
    with project.active():
        dbt = Transformation(project.context, "marts").dbt_project()
        env = write_profile(dbt.target, dbt.folder, dbt.work_dir, dbt.target_name)
        location = backend(project.context, "wh").location
    folder.write("transformations/marts/dbt_project.yml", "name: marts\nprofile: default")
    os.environ.update(env)
    set_invocation_context(os.environ)
    set_flags(Namespace(PROFILES_DIR=str(dbt.work_dir), LOG_CACHE_EVENTS=False))
    credentials = load_profile(str(dbt.folder), {}).credentials

    assert credentials.schema == "marts" and "s3cr3t" not in location
    for secret in ("s3cr3t", "PRIVATE KEY", *(env[name] for name in env if "SECRET" in name)):
        assert folder.files_holding(secret) == []
    return credentials


def rsa_key(passphrase=None):
    """A new key, as PEM, and as the unencrypted DER that connectors sign with."""
    from cryptography.hazmat.primitives import serialization as keys
    from cryptography.hazmat.primitives.asymmetric import rsa

    key, plain = rsa.generate_private_key(65537, 2048), keys.NoEncryption()
    encryption = keys.BestAvailableEncryption(passphrase.encode()) if passphrase else plain
    pem = key.private_bytes(keys.Encoding.PEM, keys.PrivateFormat.PKCS8, encryption)
    return pem.decode(), key.private_bytes(keys.Encoding.DER, keys.PrivateFormat.PKCS8, plain)


@pytest.mark.parametrize(
    "credentials",
    [{"database": "db", "password": "s3cr3t.token"}, "md:db?motherduck_token=s3cr3t.token"],
)
def test_motherduck_token(project_on, credentials):
    found = judged(project_on("motherduck", credentials))
    assert (found.path, found.database, found.is_motherduck) == ("md:db", "db", True)
    # Models can read `target.settings`, so the token goes by MotherDuck's own variable.
    assert (found.settings, os.environ["motherduck_token"]) == ({"TimeZone": "UTC"}, "s3cr3t.token")  # noqa: SIM112


def test_motherduck_token_in_its_own_variable(project_on, monkeypatch):
    monkeypatch.setenv("motherduck_token", "s3cr3t.token")
    assert judged(project_on("motherduck", {"database": "db"})).path == "md:db"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"password": SECRET}, {"password": SECRET}),
        ({"authenticator": "oauth", "token": SECRET}, {"authenticator": "oauth", "token": SECRET}),
        ({"authenticator": "PROGRAMMATIC_ACCESS_TOKEN", "token": SECRET}, {"token": SECRET}),
        ({"authenticator": "externalbrowser"}, {"authenticator": "externalbrowser"}),
        (
            {"authenticator": "username_password_mfa", "password": SECRET},
            {"authenticator": "username_password_mfa", "password": SECRET},
        ),
        (
            {"authenticator": "workload_identity", "workload_identity_provider": "OIDC"},
            {"authenticator": "WORKLOAD_IDENTITY", "workload_identity_provider": "OIDC"},
        ),
    ],
)
def test_snowflake_sign_in(project_on, given, expected):
    found = judged(project_on("snowflake", ACCOUNT | given))
    assert (found.account, found.database, found.warehouse) == ("org-account", "db", "wh")
    assert found.auth_args().items() >= {"user": "loader", **expected}.items()


def test_snowflake_connection_string(project_on):
    found = judged(project_on("snowflake", "snowflake://me:s3cr3t%40@acct/db?warehouse=w&role=r"))
    assert (found.user, found.password, found.warehouse, found.role) == ("me", "s3cr3t@", "w", "r")


@pytest.mark.parametrize("form", ["pem", "encrypted", "base64", "file"])
def test_snowflake_key_pair(project_on, form):
    need("snowflake")
    pem, der = rsa_key(SECRET if form == "encrypted" else None)
    given = {
        "pem": {"private_key": pem},
        "encrypted": {"private_key": pem, "private_key_passphrase": SECRET},
        "base64": {"private_key": b64encode(der).decode()},
        "file": {"private_key_path": "keys/loader.p8"},
    }
    folder = project_on("snowflake", ACCOUNT | given[form])
    folder.write("keys/loader.p8", pem)
    assert judged(folder).auth_args()["private_key"] == der


def test_dbt_opens_snowflake_sessions_in_utc(project_on, monkeypatch):
    credentials = judged(project_on("snowflake", ACCOUNT | {"password": SECRET}))
    import snowflake.connector
    from dbt.adapters.contracts.connection import Connection
    from dbt.adapters.snowflake import SnowflakeConnectionManager

    # The connector's `connect` returns its arguments, in place of reaching the service.
    monkeypatch.setattr(snowflake.connector, "connect", dict)
    with ExitStack() as stack:
        child.give_drivers_their_arguments(stack)
        opened = SnowflakeConnectionManager.open(Connection("snowflake", "test", credentials))
    assert opened.handle["timezone"] == "UTC"


def google(credentials):
    from dbt.adapters.bigquery.credentials import create_google_credentials

    return create_google_credentials(credentials)


def service_account():
    need("bigquery")
    return {
        "type": "service_account",
        "project_id": "home",
        "client_email": "loader@home.example",
        "private_key": rsa_key()[0],
        "token_uri": "https://oauth2.googleapis.com/token",
    }


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_bigquery_service_account(project_on, form):
    found = judged(project_on("bigquery", form(service_account()), location="EU", project_id="p"))
    assert (found.database, found.location) == ("p", "EU")
    assert google(found).service_account_email == "loader@home.example"


def test_bigquery_refresh_token(project_on):
    given = {"client_id": "app-one", "client_secret": SECRET, "refresh_token": "s3cr3t-refresh"}
    found = judged(project_on("bigquery", {"project_id": "home", **given}))
    assert found.database == "home"
    assert {key: getattr(google(found), key) for key in given} == given


def test_bigquery_default_credentials(project_on, monkeypatch, tmp_path):
    from dlt.common.configuration.specs.gcp_credentials import GcpDefaultCredentials

    # dlt looks for them once in ten minutes, and another test may have found none.
    monkeypatch.setattr(GcpDefaultCredentials, "_LAST_FAILED_DEFAULT", 0.0)
    (tmp_path / "key.json").write_text(json.dumps(service_account()), "utf-8")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    found = judged(project_on("bigquery", {}))
    assert (found.method, found.database) == ("oauth", "home")
    assert google(found).service_account_email == "loader@home.example"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"access_token": SECRET}, {"token": SECRET}),
        ({"client_id": "app-one", "client_secret": SECRET}, {"client_secret": SECRET}),
    ],
)
def test_databricks_sign_in(project_on, given, expected):
    found = judged(project_on("databricks", WORKSPACE | given))
    found.validate_creds()
    assert vars(found).items() >= {"host": "127.0.0.1", "database": "c", **expected}.items()
    assert found.connection_parameters["enable_telemetry"] is False


def test_databricks_login_that_the_sdk_finds(project_on, monkeypatch):
    folder = project_on("databricks", WORKSPACE)
    from databricks.sdk.config import Config

    # The SDK would ask the host what kind of workspace it is.
    monkeypatch.setattr(Config, "_resolve_host_metadata", lambda _: None)
    monkeypatch.setenv("DATABRICKS_HOST", "https://127.0.0.1")
    monkeypatch.setenv("DATABRICKS_TOKEN", "s3cr3t-found")
    assert judged(folder).token == "s3cr3t-found"


@pytest.mark.parametrize(
    ("kind", "credentials"),
    [
        ("snowflake", ACCOUNT | {"password": SECRET}),
        ("bigquery", {"project_id": "p", "client_email": "a@b.example", "private_key": SECRET}),
        ("databricks", WORKSPACE | {"access_token": SECRET}),
    ],
)
def test_rows_are_made_ready_for_the_staging_bucket(project_on, kind, credentials):
    folder = project_on(kind, credentials)
    pipeline = folder.api().pipeline("shop")
    pipeline.extract([{"id": 1}], table_name="orders")
    assert pipeline.normalize().row_counts["orders"] == 1
    assert pipeline.staging.destination_name == "stage"
    assert folder.files_holding("s3cr3t") == []


@pytest.mark.parametrize("kind", ["motherduck", "snowflake", "bigquery", "databricks"])
def test_missing_credentials_are_asked_for(project_on, kind):
    folder = project_on(kind, {})
    folder.write("transformations/marts/dbt_project.yml", "name: marts")
    result = folder.cli("transformation", "marts", "run")
    assert result.exit_code == 2 and "DESTINATION__WH__CREDENTIALS" in result.stderr
