from decimal import Decimal

import pytest
from support.connectors import StandIn
from support.sources import mistakes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("databases_stay_open")]
DELETED = "_ab_cdc_deleted_at"


@pytest.fixture
def source(tmp_path):
    return StandIn(tmp_path / "shop", "airbyte")


def entry(name, cursor=None, key="id", namespace=None, **properties):
    return {
        "name": name,
        "namespace": namespace,
        "json_schema": {"properties": properties},
        "supported_sync_modes": ["full_refresh", *(["incremental"] if cursor else [])],
        "default_cursor_field": [cursor] if cursor else [],
        "source_defined_primary_key": [key.split(".")] if key else [],
    }


def record(stream, namespace=None, **row):
    return {"type": "RECORD", "record": {"stream": stream, "namespace": namespace, "data": row}}


def state(stream, at):
    own = {"stream_descriptor": {"name": stream}, "stream_state": {"at": at}}
    return {"type": "STATE", "state": {"type": "STREAM", "stream": own}}


def status(stream, word):
    said = {"stream_descriptor": {"name": stream}, "status": word}
    return {"type": "TRACE", "trace": {"type": "STREAM_STATUS", "stream_status": said}}


def test_each_stream_goes_on_from_its_own_state_in_one_process(source):
    whole = {"type": "number", "airbyte_type": "integer"}
    catalog = [
        entry("plans"),
        entry("orders", "n", key="order.id", total={"type": "number"}, n=whole),
        entry("events", "n", key=None),
    ]
    log = {"type": "LOG", "log": {"level": "INFO", "message": "reading"}}
    first = [log, record("plans", id=1), state("plans", "done")]
    first += [record("orders", order={"id": 1}, n=1, total=1), state("orders", 1)]
    first += [record("events", n=1), state("events", 1)]
    second = [record("orders", order={"id": 1}, n=2, total=0.1)]
    second += [state("orders", 2), record("events", n=1)]
    source.script(catalog, first)
    source.ok("run")
    source.script(catalog, [record("plans", id=2)], second)
    for _ in range(2):
        source.ok("run")

    given = [call.get("state") for call in source.calls() if "read" in call["words"]]
    kept = [[state("orders", at)["state"], state("events", 1)["state"]] for at in (1, 2)]
    assert given == [kept[0], None, kept[1], None]
    configured = [each for call in source.calls()[-2:] for each in call["catalog"]["streams"]]
    modes = [each["sync_mode"] for each in configured]
    assert modes == ["incremental", "incremental", "full_refresh"]
    assert source.table("plans", "id") == [(2,)]
    assert source.table("orders", "order__id, typeof(n), total") == [(1, "BIGINT", Decimal("0.1"))]
    assert source.table("events", "n") == [(1,)]


def test_a_failed_run_goes_on_from_the_last_state_and_doubles_no_row(source):
    catalog = [entry("events", "n", key=None), entry("plans")]
    events = [record("events", n=n) for n in range(4)]
    whole = [*events[:2], state("events", 1), events[2]]
    source.script(catalog, [*whole, "!sys.exit(1)"])
    assert "the next run goes on from" in source.failure()
    source.script(catalog, [record("plans", id=1)], [*events[1:], state("events", 3)])
    source.ok("run")
    assert source.states() == [[state("events", 1)["state"]], None]
    assert source.table("events", "n") == [(0,), (1,), (2,), (3,)]
    assert source.table("plans", "id") == [(1,)]


def test_a_log_has_one_state_and_deletes_rows(source):
    marked = {DELETED: {"type": "string"}}
    catalog = [entry("users", "lsn", namespace=name, **marked) for name in ("eu", "us")]
    shared = {"type": "GLOBAL", "global": {"shared_state": {"lsn": 7}, "stream_states": []}}
    first = [record("users", name, id=n) for name in ("eu", "us") for n in (1, 2)]
    second = [record("users", "eu", id=1, **{DELETED: "2024-01-01"}), record("users", "us", id=3)]
    source.script(catalog, [*first, {"type": "STATE", "state": shared}], second)
    source.ok("run")
    source.ok("run")
    assert source.calls()[-1]["state"] == [shared]
    assert source.table("eu_users", "id") == [(2,)]
    assert source.table("us_users", "id") == [(1,), (2,), (3,)]


def test_a_stream_that_did_not_end_well_fails_the_run(source):
    source.script([entry("a")], [record("a", id=1), status("a", "COMPLETE")])
    source.ok("run")
    row, token = record("a", id=2), "fresh-token-3377"
    control = {"type": "CONTROL", "control": {"connectorConfig": {"config": {"token": token}}}}
    error = {"type": "TRACE", "trace": {"type": "ERROR", "error": {"message": f"403 for {token}"}}}
    for lines, cause in [
        ([row, status("a", "INCOMPLETE"), status("a", "COMPLETE")], "'a' INCOMPLETE"),
        ([status("a", "RUNNING"), row], "'a' RUNNING"),
        ([row, control, error], "403 for ***"),
        ([status("b", "COMPLETE")], "never sent the stream 'a'"),
    ]:
        source.script([entry("a")], lines)
        assert cause in source.failure()
    assert source.table("a", "id") == [(1,)]


def test_validate_looks_for_the_manifest(make_project):
    project = make_project("sources: {it: {type: airbyte, manifest: sources/ads.yaml}}")
    assert "there is no file sources/ads.yaml" in mistakes(project)
