"""The build hook that `init --package` writes, run by hatchling itself."""

import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from project.manifest.scaffold import scaffold


@pytest.fixture
def build(make_project):
    def build_wheel(manifest, files=None):
        root = make_project(manifest, files).root
        scaffold(root, package=True)
        [wheel] = WheelBuilder(str(root)).build(versions=["standard"])
        return zipfile.ZipFile(wheel).read(f"{root.name}/dlt.yml")

    return build_wheel


@pytest.mark.parametrize(
    "setting",
    [
        "auth: {type: bearer, token: s3cret}",
        "client_secret: 123456",
        "apiKey: 's3cret' # for now",
        "private_key: |\n    s3cret\n    s3cret",
        "a: &a s3cret\n  password: *a",
        "headers: {Authorization: Bearer s3cret}",
        "headers: {X-Api-Key: s3cret}",
        "credentials: postgresql://loader:s3cret@db/shop",
        "credentials: s3cret",
        "base_url: https://example.com/?v=2&access_token=s3cret",
        "token: '{env.TOKEN:-s3cret}'",
        "token: {env.TOKEN:-s3cret}",
        "on_failure: https://example.com/hooks/s3cret",
        "# password: s3cret",
        "password: null  # password: s3cret",
    ],
)
def test_a_typed_secret_stops_the_build(build, setting):
    with pytest.raises(SystemExit, match=r"^dlt\.yml:2: a secret") as refusal:
        build(f"x-settings:\n  {setting}\n")
    assert "s3cret" not in str(refusal.value)


def test_every_place_is_named_in_both_files_and_any_encoding(build):
    manifest = "# Zürich\r\nprofiles:\r\n  prod: {hash_key: s3cret}\r\n".encode("utf-16")
    with pytest.raises(SystemExit, match=r"^dlt\.yml:3, config\.toml:2: "):
        build(manifest, {".dlt/config.toml": '[sources.api]\napi_key = "s3cret"\n'})


def test_references_to_secrets_are_packed(build):
    manifest = b"""
x-settings:
  - token: null  # a secret: see .dlt/secrets.toml
  - password:
  - token: {env.TOKEN}
  - on_failure: "{env.ALERT_URL:-}"
  - headers: {Authorization: "Bearer {env.TOKEN}"}
  - credentials: "postgresql://loader:{env.PASSWORD}@db:5432/shop"
  - credentials: "{local_dir}/shop.duckdb"
  - credentials: {host: db, username: loader}
  - params: {page_token: "{incremental.start_value}"}
  - {primary_key: token, cursor_path: next_token, access_token_url: "https://example.com/token"}
  - {key: customer_id}  # not a secret
  # token: "{env.TOKEN}"
"""
    assert build(manifest) == manifest
    assert b"sources:" in build(None)
