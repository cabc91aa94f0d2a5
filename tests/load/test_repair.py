"""The commands that inspect and mend a pipeline."""

import shutil

import pytest
from support import loads
from support.loads import Shop, batch

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("databases_stay_open")]

destination = loads.destination


def test_inspection_works_on_a_machine_that_never_ran_the_pipeline(tmp_path):
    shop = Shop(tmp_path, kinds="append")
    assert shop.ok("pipeline", "shop", "info", "--json").json["tables"] == []
    assert "has loaded nothing yet" in shop.cli("pipeline", "shop", "schema").stderr
    shop.load(batch(1, 2))
    steps = shop.ok("pipeline", "shop", "trace", "--json").json
    assert [step["step"] for step in steps] == ["extract", "normalize", "load"]
    assert shop.ok("pipeline", "shop", "failed-jobs", "--json").json == []
    assert shop.ok("pipeline", "shop", "drop-pending-packages", "--json").json == {"dropped": []}

    shutil.rmtree(tmp_path / "_data/dev/pipelines")
    state = shop.ok("pipeline", "shop", "state", "--json").json
    assert state["sources"]["feed"]["resources"]["appends"]["incremental"]["u"]["last_value"] == 2
    schema = shop.ok("pipeline", "shop", "schema", "--json").json
    assert schema["tables"]["appends"]["columns"]["id"]["data_type"] == "bigint"
    assert shop.ok("pipeline", "shop", "sync", "--json").json["cursors"] == {"appends.u": 2}
    assert "appends.u: 2" in shop.ok("pipeline", "shop", "info").stdout


@pytest.mark.parametrize("destination", ["duckdb", "postgres"], indirect=True)
def test_drop_takes_tables_and_cursors_together(tmp_path, destination):
    shop = Shop(tmp_path, destination, kinds="append_nested merge")
    shop.load(batch(1, 2))
    assert shop.cli("pipeline", "shop", "drop", input="n\n").exit_code == 2
    assert "Did you mean 'merges'" in shop.cli("pipeline", "shop", "drop", "merge", "-y").stderr
    shop.ok("pipeline", "shop", "drop", "append_nesteds", "--yes")
    assert "append_nesteds" not in shop.ok("dataset", "raw", "row-counts").stdout
    shop.load(batch(1))
    assert (shop.ids("append_nesteds"), shop.ids("merges")) == ([1], [1, 2])
    shop.ok("pipeline", "shop", "drop", "--yes")
    shop.load(batch(1))
    assert shop.ids("append_nesteds") == shop.ids("merges") == [1]
