import json
import random

import pytest

from project.errors import UsageError
from project.manifest import load_manifest

LAYERED = """
    sources:
      api: {type: sources.api.source, client: {url: a, token: x}, resources: [a, b]}
    destinations:
      duckdb: {credentials: a.db}
      lake: {type: filesystem, bucket_url: lake}
    profiles:
      tests:
      prod:
        sources:
          api: {type: api.source, client: {url: b}, resources: [c]}
        destinations:
          duckdb: {type: duckdb, create_indexes: true}
          lake: {type: postgres}
      eu:
        extends: prod
        pipelines:
        sources:
          api: {client: {token: null}}
        destinations:
          duckdb:
"""


def test_maps_merge_lists_replace_and_a_new_type_starts_afresh(load):
    prod = load(LAYERED, "prod")
    assert prod.sources["api"].arguments == {
        "client": {"url": "b", "token": "x"},
        "resources": ["c"],
    }
    assert prod.destinations["duckdb"].arguments == {"credentials": "a.db", "create_indexes": True}
    assert (prod.destinations["lake"].type, prod.destinations["lake"].arguments) == ("postgres", {})
    assert load(LAYERED, "tests").destinations["lake"].type == "filesystem"


def test_extends(load):
    eu = load(LAYERED, "eu")
    assert eu.sources["api"].arguments["client"] == {"url": "b", "token": None}
    assert eu.destinations == load(LAYERED, "prod").destinations
    assert eu.project.data_dir == eu.root / "_data" / "eu"
    assert eu.config == {}


def test_the_order_of_choice(make_project, monkeypatch):
    project = make_project("project: {default_profile: a}\nprofiles: {a: , b: , c: , d: }")
    assert load_manifest(project.root).profile == "a"
    project.write(".dlt/profile-name", "\ufeffb\r\n")
    assert load_manifest(project.root).profile == "b"
    monkeypatch.setenv("DLT_PROFILE", "c")
    assert load_manifest(project.root).profile == "c"
    assert load_manifest(project.root, "d").profile == "d"
    monkeypatch.setenv("DLT_PROFILE", "test")
    with pytest.raises(UsageError, match=r"'test' in DLT_PROFILE\nDid you mean 'tests'"):
        load_manifest(project.root)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("profiles: {dev: {extends: prd}, prod: }", "Did you mean 'prod'?"),
        ("profiles: {dev: {extends: a}, a: {extends: dev}}", "cycle: a, dev"),
        ("profiles: {dev: {extends: [a]}, a: }", "one profile"),
        ("profiles: {dev: {extend: tests}}", "Did you mean 'extends'?"),
        ("profiles: {dev: {profiles: {}}}", "cannot hold profiles"),
        ("profiles: {dev: duckdb}", "must be a mapping"),
        ("profiles: [dev]", "must be a mapping"),
        ("profiles: {../up: }", "cannot be a name"),
        ("project: {default_profile: prd}\nprofiles: {prod: }", "Did you mean 'prod'?"),
    ],
)
def test_mistakes(refusal, text, cause):
    assert cause in refusal(text)


def test_overlays_equal_a_plain_merge(load):
    chance = random.Random(3)

    def tree(depth):
        if depth == 0 or chance.random() < 0.3:
            return chance.choice([1, "no", [1, 2], ["a"], True])
        return {key: tree(depth - 1) for key in chance.sample("abcd", chance.randrange(4))}

    def merge(base, layer):
        if not (isinstance(base, dict) and isinstance(layer, dict)):
            return layer
        return base | {key: merge(base.get(key), value) for key, value in layer.items()}

    for _ in range(100):
        base, first, second = ({"mine": tree(4)} for _ in range(3))
        text = json.dumps(base | {"profiles": {"a": first, "b": second | {"extends": "a"}}})
        assert load(text, "b").config == merge(merge(base, first), second)
