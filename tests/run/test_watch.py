"""`watch`, and the parts of a project that `--if-changed` and `--select` build."""

from contextlib import closing

import pytest
import yaml
from support.marts import FILES, MODELS, marts

pytestmark = pytest.mark.slow


def names(built):
    return {node.name for step in built.steps for node in step.nodes}


def test_each_save_builds_what_it_affects_and_no_error_ends_it(tmp_path):
    files = FILES | {"macros/fee.sql": "{% macro fee() %}0{% endmacro %}"}
    files["models/total.sql"] = MODELS["total"].replace(
        "sum(amount)", "sum(amount) {% if execute %} + {{ fee() }} {% endif %}"
    )
    files["packages.yml"] = "packages: [{local: ../../shared}]"
    with marts("duckdb", tmp_path, files=files) as shop:
        shop.write("shared/dbt_project.yml", "name: shared")
        shop.write("shared/models/lent.sql", "select 1 as n")
        shop.orders(_1=2, _2=3).ok("run", "shop")
        with closing(shop.api().watch()) as builds:

            def after(path, text):
                shop.write(path, text)
                return next(built for built in builds if built.steps[0].status != "unchanged")

            assert names(next(builds)) >= {*MODELS, "labels", "past"}
            built = after("transformations/t/macros/fee.sql", "{% macro fee() %}1{% endmacro %}")
            assert names(built) == {"total"}
            assert built.tables[0].examples[-1].after == {"amount": "6"}
            assert names(after("shared/models/lent.sql", "select 2 as n")) == {"lent"}
            assert shop.execute("from marts_sums.total") == [(6,)]  # So it holds no lock.

            assert (
                "nowhere"
                in after("transformations/t/models/new.sql", "{{ ref('nowhere') }}").steps[0].error
            )
            assert names(after("transformations/t/models/new.sql", "select 1 as n")) == {"new"}
            built = after("transformations/t/seeds/labels.csv", "id,label\n1,one\n")
            assert names(built) == {"labels", "shown"}
            assert names(after("transformations/t/tests/more.sql", "select 1 where false")) == {
                "more"
            }
            manifest = (shop.root / "dlt.yml").read_text("utf-8")
            moved = after(
                "dlt.yml", manifest.replace("output: marts", "output: marts\n    vars: {a: 1}")
            )
            assert names(moved) >= set(MODELS)

        shop.orders(_3=4).ok("run", "shop")
        assert shop.built("transformation", "t", "run", "--select", "orders") == {"orders"}
        assert shop.built("run", "t", "--if-changed") >= {"total", "seen", "past"}
        assert shop.state() == (9, 10, 3, 3, 1)
        shop.ok("transformation", "t", "run", "--full-refresh", "-s", "seen", "-s", "past")
        assert shop.state() == (9, 10, 1, 3, 1)
        wrong = shop.cli("transformation", "t", "run", "--select", "ordrs")
        assert wrong.exit_code == 2 and "matches nothing" in wrong.stderr


def test_a_transformation_may_be_renamed_meanwhile(tmp_path):
    files = {"dbt_project.yml": "{name: t, profile: t}", "models/one.sql": "select 1 as n"}
    with marts("duckdb", tmp_path, files=files) as shop, closing(shop.api().watch()) as builds:
        assert [(step.name, step.status) for step in next(builds).steps] == [("t", "ok")]
        manifest = yaml.safe_load((shop.root / "dlt.yml").read_text("utf-8"))
        entry = manifest["transformations"]["t"] | {"path": "transformations/t", "output": "top"}
        shop.write("dlt.yml", yaml.safe_dump(manifest | {"transformations": {"u": entry}}))
        assert [(step.name, step.status) for step in next(builds).steps] == [("u", "ok")]
        assert shop.rows("top", "select n from one") == [(1,)]
