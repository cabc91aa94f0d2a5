import re

SHOP = {"sources/shop.py": "def orders(language='en'):\n    return [{'id': 1}]\n"}


def places(result):
    return [int(line) for line in re.findall(r"^dlt\.yml:(\d+):", result.stderr, re.MULTILINE)]


def test_every_mistake_of_every_profile_once_and_in_order(make_project):
    manifest = """\
        sources:
          shop:
            type: shop.orders
            langauge: de
          api: {type: rest_apii}
        destinations:
          warehouse: {type: duckdb}
          warehouse: {type: duckdb}
        pipelines:
          orders:
            source: shop
            destination: warehuose
            datset_name: raw
        transformations:
          marts: {path: transformations/mart}
          a: {inputs: [b]}
          b: {inputs: [a]}
        profiles:
          prod:
            destinations:
              warehouse: {type: postgress}
          stage: {extends: prd}
    """
    project = make_project(manifest, SHOP | {"transformations/marts/dbt_project.yml": ""})
    result = project.cli("validate")
    assert (result.exit_code, result.stdout) == (2, "")
    assert places(result) == [4, 5, 8, 12, 13, 15, 16, 21, 22]
    suggested = re.findall(r"Did you mean '(\w+)'", result.stderr)
    assert suggested == [
        *("language", "rest_api", "warehouse", "dataset_name", "marts", "postgres", "prod")
    ]
    assert "pipeline 'orders' names destination 'warehuose', which is not declared" in result.stderr
    assert "'postgress' (in profile prod)" in result.stderr
    assert not (project.root / "_data").exists()


def test_it_needs_no_secret_and_no_variable_of_another_profile(make_project):
    project = make_project("""\
        sources:
          api:
            type: rest_api
            client:
              base_url: http://127.0.0.1:1/
              auth: {type: bearer, token: "{env.SHOP_TOKEN}"}
            resources: [orders]
          crm: {type: sql_database}
        destinations: {warehouse: {type: duckdb}}
        pipelines: {p: {source: api, destination: warehouse}}
        profiles:
          prod:
            destinations: {warehouse: {type: "{env.SHOP_WAREHOUSE}"}}
            pipelines: {p: {dev_mode: "{env.SHOP_DEV_MODE}"}}
    """)
    result = project.ok("validate", "--json").json
    assert result["profiles"] == ["dev", "tests", "prod"]
    assert re.findall(r"SHOP_\w+", " ".join(result["notes"])) == [
        *("SHOP_TOKEN", "SHOP_WAREHOUSE", "SHOP_DEV_MODE")
    ]
    under_prod = project.cli("validate", "--profile", "prod")
    assert (under_prod.exit_code, places(under_prod)) == (2, [13, 14])


def test_one_faulty_key_of_a_table_hides_no_other(make_project):
    manifest = "sources: {s: {type: shop.orders, tables: {orders: {hsh: a, validate: shop.Row}}}}"
    stderr = make_project(manifest, SHOP).cli("validate").stderr
    assert "Did you mean 'hash'?" in stderr
    assert "has no 'Row'" in stderr


def test_code_that_is_yet_to_be_generated_is_a_note(make_project):
    assert "has no" in make_project("transformations: {marts: }").ok("validate").stdout


def test_an_unknown_profile(make_project):
    result = make_project().cli("validate", "--profile", "test")
    assert (result.exit_code, "Did you mean 'tests'?" in result.stderr) == (2, True)
