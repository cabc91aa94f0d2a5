"""A stand-in for a connector: it prints what a test has written, and notes how it was called."""

import json
import sys
from textwrap import dedent

from support.projects import Folder

# `script.json` has the lines for each state. A stream that is not selected is left out.
PROGRAM = """
    import json, os, sys, time
    words = sys.argv[1:]
    script = json.load(open("script.json"))
    given = {w[2:]: json.load(open(f)) for w, f in zip(words, words[1:]) if f.endswith(".json")}
    with open("calls.jsonl", "a") as calls:
        call = {"words": words, "env": dict(os.environ), "pid": os.getpid(), **given}
        print(json.dumps(call), file=calls)
    if refused := set(script.get("refuses", ())) & set(words):
        sys.exit(f"tap: error: unrecognized arguments: {refused}")
    if "discover" in words:
        lines = [{"type": "CATALOG", "catalog": {"streams": script["catalog"]}}]
    elif "--discover" in words and script["catalog"] is not None:
        lines = json.dumps({"streams": script["catalog"]}, indent=2).splitlines()
    elif script.get("needs", "config") in given:
        lines = script["continued" if "state" in given else "lines"]
    else:
        lines = []
    for line in lines:
        if isinstance(line, str) and line.startswith("!"):
            exec(line[1:])
        else:
            print(line if isinstance(line, str) else json.dumps(line), flush=True)
"""


class StandIn(Folder):
    def __init__(self, root, kind, settings="", files=None):
        super().__init__(root, files={"connector.py": PROGRAM, **(files or {})})
        self.kind = kind
        self.declare(settings)

    def declare(self, settings):
        command = f"[{sys.executable}, -S, connector.py]"
        self.write(
            "dlt.yml",
            dedent(f"""
                sources:
                  it: {{type: {self.kind}, command: {command}, {settings}}}
                pipelines: {{load: {{source: it, destination: duckdb, dataset_name: raw}}}}
            """),
        )

    def script(self, catalog, lines, continued=(), **more):
        """`continued` is printed in place of `lines` if there is a state. `!code` is run."""
        script = {"catalog": catalog, "lines": lines, "continued": continued, **more}
        self.write("script.json", json.dumps(script))
        self.write("calls.jsonl", "")

    def calls(self):
        return list(map(json.loads, (self.root / "calls.jsonl").read_text().splitlines()))

    def states(self):
        """What each call after the discovery was given."""
        return [call.get("state") for call in self.calls()[1:]]

    def table(self, name, columns="*"):
        return self.rows("raw", f'select {columns} from "{name}" order by all')

    def failure(self, *command):
        result = self.cli(*command or ["run"])
        assert result.exit_code and "Traceback" not in result.output, result.output
        return result.output
