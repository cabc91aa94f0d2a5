import pytest

STRICT = "project: {allow_undefined_entities: false}\n"
LOAD = "pipelines: {p: {source: s, destination: duckdb, dataset_name: raw}}\n"


def test_undeclared_entities_are_made_on_the_spot(load):
    manifest = load("pipelines: {p: {source: a.b, destination: duckdb, staging: filesystem}}")
    assert manifest.sources["a.b"].type == "a.b"
    assert {d.type for d in manifest.destinations.values()} == {"duckdb", "filesystem"}
    assert manifest.datasets["p_dataset"].destination == ["duckdb"]
    assert manifest.locate("sources", "a.b", "type").column == 25


def test_the_error_for_a_dangling_name(refusal):
    message = refusal("""\
        project: {allow_undefined_entities: false}
        sources: {s: }
        destinations: {warehouse: {type: duckdb}}
        datasets: {orders_dataset: }
        pipelines:
          orders:
            source: s
            destination: warehuose
    """)
    assert message.splitlines() == [
        "dlt.yml:8:18: pipeline 'orders' names destination 'warehuose', which is not declared",
        "    8 |     destination: warehuose",
        "      |                  ^",
        "Did you mean 'warehouse'?",
    ]


def test_a_dataset_is_read_where_its_writers_put_it(load):
    manifest = load("""
        pipelines: {p: {source: s, destination: bigquery, dataset_name: raw}}
        datasets: {raw: {destination: [duckdb, bigquery]}, theirs: {destination: duckdb}}
        caches: {c: {inputs: [{dataset: marts}], outputs: [{dataset: theirs}, {dataset: new}]}}
        transformations:
          export: {engine: arrow, cache: c}
          marts: {inputs: staged}
          stage: {inputs: [raw], output: staged}
    """)
    homes = {name: manifest.destination_of(name) for name in manifest.datasets}
    assert homes == dict.fromkeys(["raw", "staged", "marts", "new"], "bigquery") | {
        "theirs": "duckdb"
    }
    assert manifest.graph() == {
        ("pipeline", "p"): set(),
        ("transformation", "stage"): {("pipeline", "p")},
        ("transformation", "marts"): {("transformation", "stage")},
        ("transformation", "export"): {("transformation", "marts")},
    }


def test_a_transformation_may_write_to_what_it_reads(load):
    graph = load(LOAD + "transformations: {t: {inputs: raw, output: raw}}").graph()
    assert graph["transformation", "t"] == {("pipeline", "p")}


def test_where_a_transformations_code_is(load):
    manifest = load("transformations: {a: , b: , c: {path: x}, d: {engine: arrow, cache: k}}\n"
                    "caches: {k: }")  # fmt: skip
    (manifest.root / "transformations" / "dbt_b").mkdir(parents=True)
    paths = [manifest.transformation_path(name).relative_to(manifest.root) for name in "abcd"]
    assert [path.as_posix() for path in paths] == [
        *("transformations/a", "transformations/dbt_b", "x", "transformations/d.py")
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (STRICT + LOAD, "names source 's', which is not declared"),
        (STRICT + LOAD, "names dataset 'raw', which is not declared"),
        (STRICT + "datasets: {d: {destination: x}}", "names destination 'x'"),
        (LOAD + "datasets: {raw: {destination: [postgres]}}", "may only live in: postgres"),
        ("pipelines: {p: {source: s}}", "has no destination"),
        ("pipelines: {p: {destination: duckdb}}", "has no source"),
        (LOAD + "transformations: {t: {inputs: [rav]}}", "Did you mean 'raw'?"),
        (LOAD + "caches: {c: {inputs: [{dataset: rav}]}}", "Did you mean 'raw'?"),
        ("caches: {events: }\ntransformations: {t: {cache: event}}", "Did you mean 'events'?"),
        ("caches: {c: }\ntransformations: {t: {cache: c, output: o}}", "both a cache and"),
        ("caches: {c: }\ntransformations: {t: {cache: c, in_place: true}}", "and 'in_place'"),
        ("transformations: {t: {engine: arrow}}", "runs on a cache"),
        ("transformations: {a: {inputs: b}, b: {inputs: a}}", "cycle: a -> b -> a"),
        ("destinations: {d: {type: snowflake_plus}}", "open-source dlt lacks"),
        (
            LOAD + "datasets: {o: {destination: postgres}}\ntransformations: {o: {inputs: raw}}",
            "writes dataset 'o' to 'duckdb'",
        ),
        (
            LOAD
            + "datasets: {x: {destination: postgres}}\ntransformations: {t: {inputs: [raw, x]}}",
            "several destinations: duckdb, postgres",
        ),
        (
            "pipelines: {a: &a {source: s, destination: duckdb, pipeline_name: x}, b: *a}",
            "share its working folder",
        ),
        (
            "pipelines: {p: {source: s, destination: duckdb, run_config: {store_trace_info: t}}}",
            "names pipeline 't'",
        ),
    ],
)
def test_mistakes(refusal, text, cause):
    assert cause in refusal(text)


def test_one_slip_is_one_mistake(refusal):
    message = refusal("""
        project: {allow_undefined_entities: false}
        sources: {s: rest_api}
        destinations: {duckdb: }
        datasets: {raw: }
        pipelines: {p: {source: s, destination: duckdb, dataset_name: raw}}
    """)
    assert message.count("dlt.yml:") == 1


def test_a_profile_that_misspells_what_it_overlays_is_refused(make_project):
    manifest = """\
        destinations: {warehouse: {type: duckdb}, warehouses: {type: duckdb}}
        pipelines: {p: {source: files, destination: warehouse}}
        profiles:
          prod: {destinations: {warehuose: {type: postgres}}}
          spare: {destinations: {warehouse2: {type: duckdb}, scratch: {type: duckdb}}}
    """
    project = make_project(manifest)
    refused = project.cli("run", "--profile", "prod")
    assert refused.exit_code == 2
    assert refused.stderr.startswith("dlt.yml:4:")
    assert "Did you mean 'warehouse'?" in refused.stderr
    assert len(project.api("spare").manifest.destinations) == 4


def test_a_pipelines_credentials_are_its_destinations(load, refusal):
    text = "pipelines:\n  a: {source: s, destination: duckdb, credentials: other.duckdb}\n"
    assert load(text).destinations["duckdb"].arguments == {"credentials": "other.duckdb"}
    assert "but not its credentials" in refusal(text + "  b: {source: s, destination: duckdb}")
