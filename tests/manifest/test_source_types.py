"""A source type that is a YAML file."""

import pytest
from support.api import serve

from project.extract.declaration import built_in_names
from project.manifest.source_types import BUILT_IN

CRM = """\
arguments: {region: null, key: null, host: crm.example.com, page_size: 100}
type: rest_api
client:
  base_url: "http://{arguments.host}/{arguments.region}"
  auth: {type: bearer, token: {arguments.key}}
resource_defaults:
  endpoint: {params: {size: "{arguments.page_size}"}}
resources:
  - {name: contacts, endpoint: people}
  - {name: notes, endpoint: "people/{resources.contacts.id}/notes"}
  - deals
tables:
  deals: {primary_key: id}
"""


def crm(make_project, entry, file=CRM):
    manifest = (
        f"sources:\n  crm: {entry}\npipelines:\n  crm: {{source: crm, destination: duckdb}}\n"
    )
    return make_project(manifest, {"sources/crm.yml": file})


def arguments(folder, name="crm"):
    return folder.api().manifest.sources[name].arguments


@pytest.mark.slow
def test_arguments_come_from_the_entry_the_secrets_and_the_environment(make_project):
    with serve({"01.10/people": [{"id": 7}], "01.10/people/7/notes": [{"text": "hi"}]}) as api:
        folder = crm(make_project, "{region: 01.10, page_size: 5, resources: [notes]}")
        folder.ok("validate")
        refused = folder.cli("run")
        assert "SOURCES__CRM__KEY" in refused.stderr
        folder.write(".dlt/secrets.toml", '[sources.crm]\nkey = "open-sesame"')
        folder.ok("run", env={"SOURCES__CRM__HOST": api.url.removeprefix("http://")})
    assert {(r.query["size"], r.headers["Authorization"]) for r in api.requests} == {
        ("5", "Bearer open-sesame")
    }
    assert folder.rows("crm_dataset", "select text from notes") == [("hi",)]
    tables = "select table_name from information_schema.tables where table_name not like '_dlt%'"
    assert folder.rows("crm_dataset", tables) == [("notes",)]
    assert folder.files_holding("open-sesame") == []


def test_config_shows_the_arguments_that_a_run_would_use(make_project):
    folder, env = crm(make_project, "{region: eu}"), {"SOURCES__CRM__HOST": "other.example"}
    folder.write(".dlt/secrets.toml", '[sources.crm]\nkey = "abc"\npage_size = 7')
    source = folder.ok("config", "show", "--json", env=env).json["sources"]["crm"]
    assert source["client"]["base_url"] == "http://other.example/eu"
    assert source["client"]["auth"]["token"] == "***"
    assert source["resource_defaults"]["endpoint"]["params"] == {"size": "***"}
    host, region = (
        folder.ok("config", "explain", f"sources.crm.{key}", "--json", env=env).json
        for key in ("host", "region")
    )
    assert host["overrides"] == [{"value": "crm.example.com", "from": "sources/crm.yml:1"}]
    assert (region["value"], region["from"]) == ("eu", "dlt.yml:2")


def test_the_entry_overrides_any_key(make_project):
    entry = """{region: eu, client: {auth: {type: api_key}}, tables: {deals: {hash: [email]}},
        resources: [deals, {name: contacts, endpoint: {method: POST}}, tasks]}"""
    source = crm(make_project, entry).api().manifest.sources["crm"]
    assert source.type == "rest_api"
    assert source.tables == {"deals": {"primary_key": ["id"], "hash": ["email"]}}
    assert source.arguments["client"]["base_url"] == "http://crm.example.com/eu"
    assert source.arguments["client"]["auth"] == {"type": "api_key"}
    assert source.arguments["resource_defaults"]["endpoint"]["params"] == {"size": 100}
    assert source.arguments["resources"] == [
        "deals",
        {"name": "contacts", "endpoint": {"path": "people", "method": "POST"}},
        "tasks",
    ]


@pytest.mark.parametrize(
    ("entry", "old", "new", "told"),
    [
        ("{regoin: eu}", "", "", ["dlt.yml:2", "crm takes no 'regoin'", "'region'"]),
        ("{}", "  auth:", "  aut:", ["sources/crm.yml:5", "'auth'"]),
        ("{}", "ts.host", "ts.hots", ["sources/crm.yml:4", "no argument 'hots'", "'host'"]),
        ("{}", "primary_key", "primary_ky", ["sources/crm.yml:13", "primary_key"]),
        ("{}", "- deals", "- [deals", ["sources/crm.yml:11", "invalid YAML"]),
        ("{}", "type: rest_api", "", ["sources/crm.yml:1", "needs a 'type'"]),
        ("{}", "_key: id", "_key: '{arguments.region}'", ["dlt.yml:2", "has no 'region'"]),
        (
            "{page_size: x}",
            "_key: id",
            "_key: id, max_rejected: {arguments.page_size}",
            ["dlt.yml:2"],
        ),
    ],
)
def test_a_mistake_is_shown_in_its_own_file(make_project, entry, old, new, told):
    result = crm(make_project, entry, CRM.replace(old, new)).cli("validate")
    assert result.exit_code == 2
    assert [each for each in told if each not in result.stderr] == [], result.stderr


def test_a_pipeline_may_name_the_type_alone(make_project):
    folder = make_project(
        "pipelines: {crm: {source: crm, destination: duckdb}}", {"sources/crm.yml": CRM}
    )
    assert len(arguments(folder)["resources"]) == 3


def test_one_type_builds_on_another(make_project):
    folder = crm(make_project, "{type: europe, size: 7}")
    folder.write(
        "sources/europe.yaml",
        "arguments: {size: 9}\ntype: crm\nregion: eu\npage_size: '{arguments.size}'",
    )
    found = arguments(folder)
    assert found["client"]["base_url"] == "http://crm.example.com/eu"
    assert found["resource_defaults"]["endpoint"]["params"] == {"size": 7}


def test_source_list_shows_the_types_on_offer(make_project):
    folder = crm(make_project, "{region: eu}")
    assert folder.ok("source", "list", "--json").json == [{"name": "crm", "type": "crm"}]
    assert "region, key, host, page_size" in folder.ok("source", "list").stdout
    offered = {row["type"]: row for row in folder.ok("source", "list", "--types", "--json").json}
    assert offered["crm"]["from"].endswith("crm.yml")
    assert set(BUILT_IN) == {name.partition(".")[0] for name in built_in_names()}


def test_an_argument_that_is_named_like_a_secret_is_masked_wherever_it_goes(make_project):
    file = CRM.replace("region", "password")
    shown = crm(make_project, "{password: correct-horse}", file).ok("config", "show").stdout
    assert "crm.example.com" in shown
    assert "correct-horse" not in shown
