from collections.abc import Sequence

import pytest


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *[(text, text) for text in ("no", "NO", "on", "12:30", "00501", "2024-01-01", "1e5")],
        *[(text, text) for text in ("0x1F", "+4930123", "2023-01-12T11:21:28Z", ".inf", "1_2")],
        ("42", 42),
        ("-1.50", -1.5),
        ("100_000", 100_000),
        ("9007199254740993", 9007199254740993),
        ("False", False),
        ("'42'", "42"),
        ("'true'", "true"),
        ("!!str 42", "42"),
        ("~", None),
    ],
)
def test_text_stays_text(load, written, value):
    found = load(f"sources:\n  s:\n    x: {written}").sources["s"].arguments["x"]
    assert (found, type(found)) == (value, type(value))


def test_switches_are_booleans_only_where_one_is_wanted(load):
    manifest = load("""
        project: {allow_undefined_entities: yes, name: no}
        runtime: {dlthub_telemetry: off}
        mine: {country: NO}
        destinations:
          pg: {type: postgres, create_indexes: no, credentials: {database: no, password: 1234}}
          own: {type: printer.out, language: no}
        sources:
          api:
            client: {headers: {X-Version: 2}}
            resources: [{name: no, selected: no, endpoint: {params: {v: 1.10, n: 5, c: NO}}}]
            tables: {t: {primary_key: no, columns: {no: {nullable: no}}}}
        pipelines: {p: {source: api, destination: pg, dev_mode: off, dataset_name: 2024}}
    """)
    assert manifest.project.name == "no"
    assert manifest.config == {"runtime": {"dlthub_telemetry": False}, "mine": {"country": "NO"}}
    assert manifest.destinations["pg"].arguments == {
        "create_indexes": False,
        "credentials": {"database": "no", "password": "1234"},
    }
    assert manifest.destinations["own"].arguments == {"language": "no"}
    assert manifest.sources["api"].arguments == {
        "client": {"headers": {"X-Version": "2"}},
        "resources": [
            {
                "name": "no",
                "selected": False,
                "endpoint": {"params": {"v": "1.10", "n": 5, "c": "NO"}},
            }
        ],
    }
    assert manifest.sources["api"].tables == {
        "t": {"primary_key": ["no"], "columns": {"no": {"nullable": False}}}
    }
    assert manifest.pipelines["p"].pipeline_arguments == {"dev_mode": False}
    assert manifest.pipelines["p"].dataset_name == "2024"


@pytest.mark.parametrize(
    ("written", "wanted", "value"),
    [
        ("no", bool, False),
        ("ON", bool | None, True),
        ("no", str, "no"),
        ("1.10", str, "1.10"),
        ("1.10", float, 1.1),
        ("true", str | None, "true"),
        ("orders", list[str], ["orders"]),
        ("[1.10, 2]", Sequence[str], ["1.10", "2"]),
        ("{a: off}", dict[str, bool], {"a": False}),
        ("orders", str | list[str], "orders"),
    ],
)
def test_an_argument_fits_its_annotation(load, written, wanted, value):
    manifest = load(f"sources:\n  s:\n    x: {written}")
    assert manifest.fit(manifest.sources["s"].arguments["x"], wanted, "sources", "s", "x") == value


def test_variables(load, monkeypatch):
    monkeypatch.setenv("SHOP_ID", "007 {data_dir}")
    monkeypatch.setenv("SHOP_EMPTY", "")
    manifest = load("""
        project: {name: shop}
        sources:
          s:
            quoted: "id-{env.SHOP_ID}"
            bare: {env.SHOP_ID}
            default: "{env.SHOP_UNSET:-postgres://db:5432/{current_profile}}"
            empty: "{env.SHOP_EMPTY:-fallback}|{env.SHOP_EMPTY}|{env.SHOP_UNSET:-}"
            settings: ["{name}", {local_dir}]
            layout: "{table_name}/{load_id}.{ext} {resources.issues.id} {{name}} {"
            endpoint: {path: "users/{name}", params: {name: {type: resolve}}}
    """)
    assert manifest.sources["s"].arguments == {
        "quoted": "id-007 {data_dir}",
        "bare": "007 {data_dir}",
        "default": "postgres://db:5432/dev",
        "empty": "fallback||",
        "settings": ["shop", str(manifest.root / "_data" / "dev" / "local")],
        "layout": "{table_name}/{load_id}.{ext} {resources.issues.id} {{name}} {",
        "endpoint": {"path": "users/{name}", "params": {"name": {"type": "resolve"}}},
    }


def test_a_variable_is_needed_only_by_the_profile_that_uses_it(load, refusal):
    text = """\
        x-prod: &prod {destination: "{env.SHOP_UNSET}"}
        pipelines: {p: {source: s, destination: duckdb}}
        profiles: {prod: {pipelines: {p: *prod}}}
    """
    assert load(text).pipelines["p"].destination == "duckdb"
    message = refusal(text, "prod")
    assert message.startswith("dlt.yml:1:29: the environment variable SHOP_UNSET is not set")
    assert message.count("dlt.yml:") == 1
