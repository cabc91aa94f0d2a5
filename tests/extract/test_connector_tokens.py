"""Connectors that renew their own tokens, against a server that takes each one once."""

import json
import sys
from itertools import count

import pytest
from support.api import Reply
from support.projects import Folder

pytestmark = pytest.mark.slow

CONNECTOR = """
    import json, os, sys, urllib.request

    def say(type, **fields):
        print(json.dumps({"type": type, **fields}), flush=True)

    path = sys.argv[sys.argv.index("--config") + 1]
    config = json.load(open(path))
    login, way = config["credentials"], config["way"]
    login |= json.load(urllib.request.urlopen(f"{config['url']}/token?is={login['refresh_token']}"))
    row, config["label"] = {"label": config["label"]}, "a change that is no token"
    if config["fault"] and "read" in sys.argv:
        # In one write with the token, which is thus still unread when the run fails.
        sys.stdout.write('{"type": "RECORD", broken' + chr(10))
    if way == "control":
        say("CONTROL", control={"type": "CONNECTOR_CONFIG", "connectorConfig": {"config": config}})
    else:
        with open(path + ".new" * (way == "rename"), "w") as file:
            json.dump(config, file)
        if way == "rename":
            os.replace(path + ".new", path)
    if "discover" in sys.argv:
        say("CATALOG", catalog={"streams": [{"name": "items"}]})
    elif "--discover" in sys.argv:
        stream = {"stream": "items", "tap_stream_id": "items", "schema": {}}
        print(json.dumps({"streams": [stream]}))
    elif config["fault"]:
        sys.exit(f"it broke with {login['refresh_token']}")
    elif way == "control":
        say("RECORD", record={"stream": "items", "data": row})
    else:
        say("SCHEMA", stream="items", schema={}, key_properties=[])
        say("RECORD", stream="items", record=row)
"""


@pytest.mark.parametrize("way", ["control", "rewrite", "rename"])
def test_a_connectors_tokens_survive_a_failure_and_an_empty_disk(way, api, tmp_path):
    numbers, valid = count(1), ["refresh-first"]

    def issue(request):
        if request.query["is"] != valid[0]:
            return Reply({"error": "invalid_grant"}, 400)
        valid[0] = f"refresh-no-{next(numbers)}"
        return {"refresh_token": valid[0]}

    def machine(name, fault):
        config = {"url": api.url, "way": way, "fault": fault, "label": f"of {name}"}
        source = {
            "type": "airbyte" if way == "control" else "singer",
            "command": [sys.executable, "-SE", "connector.py"],
            "config": config | {"credentials": {"refresh_token": "refresh-first"}},
        }
        manifest = {
            "sources": {"it": source},
            "destinations": {"home": {"type": "duckdb", "credentials": f"{tmp_path}/far.duckdb"}},
            "pipelines": {"load": {"source": "it", "destination": "home", "dataset_name": "raw"}},
        }
        return Folder(tmp_path / name, json.dumps(manifest), {"connector.py": CONNECTOR})

    api.routes["token"] = issue
    first, second = machine("a", True), machine("b", False)
    failed = first.cli("source", "it", "check")
    assert failed.exit_code == 1 and valid == ["refresh-no-2"], failed.output
    assert "refresh-no" not in failed.output
    second.ok("pipeline", "load", "run")
    assert valid == ["refresh-no-4"] and not second.files_holding("refresh-no")
    assert second.rows("raw", "select label from items") == [("of b",)]
