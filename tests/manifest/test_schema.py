import re

import pytest
import yaml
from jsonschema import Draft7Validator
from support.projects import REPOSITORY

from project.manifest import json_schema

SCHEMA = json_schema()


def complaints(text):
    return list(Draft7Validator(SCHEMA).iter_errors(yaml.safe_load(text)))


def test_it_is_a_schema_and_describes_every_key():
    Draft7Validator.check_schema(SCHEMA)
    for name, model in SCHEMA["definitions"].items():
        if name != "Profile":
            assert all("description" in rules for rules in model["properties"].values()), name


@pytest.mark.parametrize(
    "text",
    [
        "",
        (REPOSITORY / "dlt.yml").read_text(encoding="utf-8"),
        "sources: {s: {language: en, tables: {t: {hash: a, max_rejected: 10%}, u: }}, t: }",
        "sources: {s: {type: files, encoding: cp1252, skip_rows: -1}, t: {type: a.b, decimal: 2}}",
        "pipelines: {p: {destination: {env.D}, dev_mode: '{env.X:-false}', staging: null}}",
        "datasets: {d: {destination: duckdb, contract: {tables: discard_rows}, freshness: 1d}}",
        "sources: {s: {type: rest_api, resources: [a, {endpoint: {job: {done: ok, poll: b}}}]}}",
        "caches: {c: {inputs: [{dataset: d, tables: {a: b}}]}}",
        "runtime: {dlthub_telemetry: off}\nprofiles: {a: {extends: dev}, b: }",
    ],
)
def test_it_accepts(text):
    assert not complaints(text)


@pytest.mark.parametrize(
    "text",
    [
        "pipeline: {}",
        "pipelines: {p: {sourc: s}}",
        "pipelines: [p]",
        "sources: {s: {type: files, decimal: 2}}",
        "datasets: {d: {contract: frozen}}",
        "sources: {s: {type: rest_api, resources: [{endpoint: {job: {download: {format: x}}}}]}}",
        "sources: {s: {tables: {t: {incremental: {step: [1]}}}}}",
        "sources: {s: {type: rest_api, client: {auth: {basic_auth: 3}}}}",
        "sources: {s: {type: rest_api, resources: [{endpoint: {auth: {type: oauth}}}]}}",
        "sources: {s: {tables: {t: {write_disposition: upsert}}}}",
        "profiles: {prod: {transformations: {t: {engine: spark}}}}",
        "project: {allow_undefined_entities: maybe}",
    ],
)
def test_it_refuses(text):
    assert complaints(text)


def test_it_has_every_key_of_auth():
    from project.extract.rest_api.config import AUTHS

    described = SCHEMA["definitions"]["Endpoint"]["properties"]["auth"]["properties"]
    taken = {key for kind in AUTHS.values() for key in kind.get_resolvable_fields()}
    assert described.keys() - {"type"} == taken - {"access_token", "session"}
    assert described["type"]["anyOf"][0]["enum"] == list(AUTHS)


def test_the_manual_names_every_key():
    manual = (REPOSITORY / "docs" / "manifest.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`(\w+)`", manual))
    keys = {
        key
        for model in [SCHEMA, *SCHEMA["definitions"].values()]
        for key, rules in model["properties"].items()
        if rules
    }
    assert keys - named == set()
