import dlt
import pytest
from support.projects import shop

MANIFEST = """
    sources:
      api:
        type: rest_api
        client:
          base_url: https://manifest.test
          headers: {X-Api-Version: "1"}
        resources: [posts]
    profiles:
      prod:
        sources:
          api:
            client: {base_url: "https://prod.test"}
"""
KEY = "sources.api.client.base_url"
FILES = ["config.toml", "secrets.toml", "dev.secrets.toml"]


def value(folder, key, profile=None):
    with folder.api(profile).active():
        return dlt.config[key]


def test_each_layer_beats_the_ones_below_it(make_project, monkeypatch, tmp_path):
    folder = make_project(MANIFEST)
    monkeypatch.setattr("project.environment.context.global_dir", lambda: str(tmp_path / "global"))
    assert value(folder, KEY) == "https://manifest.test"
    for name in ["../../global/config.toml", *FILES]:
        (folder.root / ".dlt").mkdir(exist_ok=True)
        folder.write(f".dlt/{name}", f'{KEY} = "{name}"')
        assert value(folder, KEY) == name
    monkeypatch.setenv("SOURCES__API__CLIENT__BASE_URL", "environment")
    assert value(folder, KEY) == "environment"


def test_a_mapping_is_merged_key_by_key(make_project, monkeypatch):
    folder = make_project(
        MANIFEST, {".dlt/secrets.toml": 'sources.api.client.auth.token = "t0k3n"'}
    )
    monkeypatch.setenv("SOURCES__API__CLIENT__HEADERS__X_API_VERSION", "2")
    assert value(folder, "sources.api.client") == {
        "base_url": "https://manifest.test",
        "headers": {"X-Api-Version": "2"},
        "auth": {"token": "t0k3n"},
    }


def test_the_tests_profile_skips_the_shared_secrets(make_project):
    folder = make_project(MANIFEST, {".dlt/secrets.toml": f'{KEY} = "production"'})
    assert value(folder, KEY, "tests") == "https://manifest.test"


@pytest.mark.slow
@pytest.mark.parametrize("destination", ["duckdb", "ducklake"])
def test_stray_variables_do_not_redirect_a_load(tmp_path, destination):
    folder = shop(tmp_path / "shop", destination)
    elsewhere = str(tmp_path / "elsewhere")
    names = ["BUCKET_URL", "CREDENTIALS", "PIPELINES_DIR", "DLT_DATA_DIR", "DLT_LOCAL_DIR"]
    stray = {"DATASET_NAME": "other", "DEV_MODE": "true", **dict.fromkeys(names, elsewhere)}
    folder.ok("run", env=stray)
    assert folder.rows("raw", "select name from items") == [("pen",)]
    assert [path.name for path in tmp_path.iterdir()] == ["shop"]


def test_broken_toml_is_located_and_not_quoted(make_project):
    folder = make_project("", {".dlt/secrets.toml": "[a]\napi_key = hunter2hunter2\n"})
    result = folder.cli("config", "show")
    assert result.exit_code == 2
    assert ".dlt/secrets.toml:2:11" in result.stderr
    assert "hunter2" not in result.output


def test_explain_names_the_winner_and_what_it_overrode(make_project):
    folder = make_project(MANIFEST, {".dlt/config.toml": f'{KEY} = "https://config.test"'})
    env = {"SOURCES__API__CLIENT__BASE_URL": "https://env.test"}
    assert folder.ok("config", "explain", KEY, "--json", "--profile=prod", env=env).json == {
        "key": KEY,
        "value": "https://env.test",
        "from": "the variable SOURCES__API__CLIENT__BASE_URL",
        "overrides": [
            {"value": "https://config.test", "from": ".dlt/config.toml"},
            {"value": "https://prod.test", "from": "dlt.yml:13"},
            {"value": "https://manifest.test", "from": "dlt.yml:6"},
        ],
    }
    assert KEY in folder.cli("config", "explain", "sources.api.client.base_ulr").stderr


def test_show_and_explain_mask_secrets_however_they_came(make_project):
    folder = make_project(
        """
        sources:
          api:
            type: rest_api
            client: {auth: {token: written-in-place}}
            resource_defaults: {endpoint: {params: {zq: "{env.ODD}"}}}
        destinations:
          db: {type: postgres, credentials: "postgres://ann:url-password@db.test/shop"}
        """,
        {".dlt/secrets.toml": 'sources.api.client.headers.x = "from-the-file"'},
    )
    env = {"ODD": "from-a-variable"}
    shown = "".join(
        folder.ok("config", *words, env=env).stdout
        for words in (["show"], ["explain", "sources.api"], ["explain", "destinations.db"])
    )
    assert "postgres://ann:***@db.test/shop" in shown
    assert "from .dlt/secrets.toml" in shown
    for secret in ("written-in-place", "from-a-variable", "url-password", "from-the-file"):
        assert secret not in shown


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ("destinations.store", "[destination.<name>]"),
        ("destination.ducklake", "[destination.store]"),
    ],
)
def test_secrets_that_would_miss_their_destination_are_refused(tmp_path, section, expected):
    folder = shop(tmp_path)
    folder.write(
        ".dlt/secrets.toml", f'[{section}.credentials]\ncatalog = "sqlite:///other.sqlite"'
    )
    result = folder.cli("run")
    assert result.exit_code == 2
    assert expected in result.stderr
