import json

import pytest

from project.rows.target.plan import (
    Conflict,
    DeleteCopies,
    DeleteRows,
    DropTable,
    EmptyTable,
    LoadPlan,
    combined,
)


def test_a_plan_is_saved_whole_and_prints_no_value():
    operations = [
        DropTable("old"),
        DeleteRows("orders", "_file", ["salaries.csv"], former_names=["shop"]),
        DeleteCopies("events", ["id"]),
    ]
    state = {}
    LoadPlan(operations, keys_are_unique=True).save(state, {"old": {"name": "old"}})

    plan = LoadPlan.of(json.loads(json.dumps(state)))

    assert plan == LoadPlan(operations, keys_are_unique=True)
    assert str(plan).splitlines() == [
        "drop table old",
        "delete from orders by _file (1 listed)",
        "delete from events what arrives again, by id",
    ]


def test_deletes_add_up():
    first, copies = DeleteRows("t", "_file", ["a"]), DeleteCopies("t", [])
    by_id = DeleteRows("t", "_dlt_id", ["x"])
    found = combined([first, copies, by_id, DeleteRows("t", "_file", ["b"]), copies])
    assert found == [DeleteRows("t", "_file", ["a", "b"]), copies, by_id]
    assert first.values == ["a"]


@pytest.mark.parametrize(
    "other", [EmptyTable("t"), DeleteRows("t", "id", ["1"]), DeleteCopies("t", [])]
)
def test_a_table_that_is_dropped_takes_no_other_operation(other):
    for operations in ([DropTable("t"), other], [other, DropTable("t")]):
        with pytest.raises(Conflict):
            combined(operations)
