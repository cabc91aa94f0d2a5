"""`type: airbyte`: an Airbyte source, as a Python package, a manifest or any command."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any

from dlt.extract import DltSource

from project import masking
from project.extract import connectors
from project.extract.connectors.program import Program
from project.extract.connectors.protocol import Message, Record, Schema, State, Stream
from project.extract.declaration import Declaration, SourceType

# What runs a `manifest`, unless `package` names another version.
CDK = "airbyte-cdk==7.39.1"


def check(declared: Declaration) -> list[str]:
    return list(_arguments(declared, declared.written)["streams"])


def build(declared: Declaration) -> DltSource:
    given, options = _arguments(declared, declared.arguments()), []
    if "manifest" in given:
        options = ["--manifest-path", given["manifest"]]
        if "command" not in given:
            given = {"package": [CDK], "command": ["source-declarative-manifest"]} | given
    return connectors.build(declared, given, partial(Source, options=options))


def _arguments(declared: Declaration, given: Mapping[str, Any]) -> dict[str, Any]:
    found = connectors.arguments(declared, given, {"manifest": str})
    if "manifest" in found and not (declared.context.manifest.root / found["manifest"]).is_file():
        message, hint = f"there is no file {found['manifest']}", "Its path starts at dlt.yml."
        declared.mistakes.append(declared.error(("manifest",), message, hint))
    return found


class Source:
    deleted_at = "_ab_cdc_deleted_at"

    def __init__(self, program: Program, options: list[str]) -> None:
        self.program, self._options = program, options

    def discover(self, wanted: list[str]) -> list[Stream]:
        catalogs = [m["catalog"] for m in self._run("discover") if m["type"] == "CATALOG"]
        if not catalogs:
            hint = "Check that the program is an Airbyte source."
            raise self.program.error("printed no catalog", hint)
        return [self._stream(entry) for entry in catalogs[-1]["streams"]]

    def read(self, streams: list[Stream], state: Any) -> Generator[Message]:
        tables = {s.name: s.table for s in streams} | {s.id: s.table for s in streams}
        statuses: dict[str, str | None] = {}
        catalog = {"streams": [_configured(stream) for stream in streams]}
        yield from (Schema(each.table, each.entry.get("json_schema") or {}) for each in streams)
        with closing(self._run("read", catalog=catalog, state=state)) as messages:
            for message in messages:
                try:
                    yield from _parse(message, tables, statuses)
                except (KeyError, TypeError, AttributeError):
                    raise self.program.error(f"printed a malformed {message['type']}") from None
        self.program.require((stream.table for stream in streams), statuses)
        # Older connectors tell no status at all.
        if cut := {t: status for t, status in statuses.items() if status not in (None, "COMPLETE")}:
            said = ", ".join(f"'{table}' {status}" for table, status in cut.items())
            raise self.program.error(f"left the stream {said}")

    def _run(self, command: str, **files: Any) -> Generator[dict[str, Any]]:
        """The messages, less those of the log, which shares the output."""
        has_failed = False
        with closing(self.program.lines(command, *self._options, **files)) as lines:
            for message in self.program.messages(lines):
                if message["type"] == "LOG":
                    self.program.log(str(message.get("log", {}).get("message", "")))
                elif message["type"] == "CONTROL":
                    masking.remember_all(message)
                elif message["type"] == "TRACE" and (
                    error := message.get("trace", {}).get("error")
                ):
                    has_failed = True
                    for key in ("internal_message", "message"):
                        self.program.log(str(error.get(key) or ""))
                else:
                    yield message
        if has_failed:
            raise self.program.error("reported an error")

    def _stream(self, entry: dict[str, Any]) -> Stream:
        cursor = ".".join(entry.get("default_cursor_field") or ()) or None
        method: Any = "full"
        if "incremental" in entry.get("supported_sync_modes", ()):
            if self.deleted_at in (entry.get("json_schema") or {}).get("properties", {}):
                method = "log"
            elif cursor or entry.get("source_defined_cursor"):
                method = "incremental"
        key = ["__".join(path) for path in entry.get("source_defined_primary_key") or ()]
        return Stream(entry["name"], _id(entry["name"], entry), method, cursor, key, entry)


def _id(name: str, holder: dict[str, Any]) -> str:
    return f"{holder['namespace']}.{name}" if holder.get("namespace") else name


def _configured(stream: Stream) -> dict[str, Any]:
    is_full = stream.method == "full"
    return {
        "stream": stream.entry,
        "sync_mode": "full_refresh" if is_full else "incremental",
        "destination_sync_mode": "overwrite" if is_full else "append",
        "cursor_field": stream.cursor.split(".") if stream.cursor else [],
        "primary_key": stream.entry.get("source_defined_primary_key") or [],
    }


def _parse(
    message: dict[str, Any], tables: dict[str, str], statuses: dict[str, str | None]
) -> Iterator[Message]:
    """Notes in `statuses` each stream that appears. INCOMPLETE is final."""

    def table_of(name: str, holder: dict[str, Any]) -> str | None:
        if table := tables.get(_id(name, holder)):
            statuses.setdefault(table, None)
        return table

    if message["type"] == "RECORD":
        record = message["record"]
        if table := table_of(record["stream"], record):
            yield Record(table, {**record["data"]})
    elif message["type"] == "STATE":
        state = {key: value for key, value in message["state"].items() if "Stats" not in key}
        if not state.get("stream"):
            yield State(None, [state] if state.get("global") else state["data"])
        elif table := table_of((of := state["stream"]["stream_descriptor"])["name"], of):
            yield State(table, state)
    elif message["type"] == "TRACE" and (status := message["trace"].get("stream_status")):
        table = table_of((of := status["stream_descriptor"])["name"], of)
        if table and statuses[table] != "INCOMPLETE":
            statuses[table] = status["status"]


TYPE = SourceType(("airbyte",), build, check, connectors.deciding, parallelizes=True)
