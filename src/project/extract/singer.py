"""`type: singer`: a Singer tap."""

import gzip
import json
from collections.abc import Generator, Iterator
from contextlib import closing
from copy import deepcopy
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from dlt.extract import DltSource

from project.extract import connectors
from project.extract.connectors.program import Failed, Program
from project.extract.connectors.protocol import Message, Record, Schema, State, Stream, Version
from project.extract.declaration import Declaration, SourceType
from project.rows.values.items import file_batches
from project.rows.values.python import Row

METHODS = {"full": "FULL_TABLE", "incremental": "INCREMENTAL", "log": "LOG_BASED"}
# A tap for a database says these of a table, and leaves the method to whoever runs it.
OF_A_DATABASE = {"database-name", "schema-name", "is-view"}


def check(declared: Declaration) -> list[str]:
    return list(connectors.arguments(declared, declared.written, {})["streams"])


def build(declared: Declaration) -> DltSource:
    return connectors.build(declared, connectors.arguments(declared, declared.arguments(), {}), Tap)


class Tap:
    deleted_at = "_sdc_deleted_at"

    def __init__(self, program: Program) -> None:
        self.program = program
        self._catalog: list[dict[str, Any]] | None = None

    def discover(self, wanted: list[str]) -> list[Stream]:
        self._catalog = self._discovered()
        if self._catalog is not None:
            return [_stream(entry) for entry in self._catalog]
        if wanted:
            return [Stream(name, name) for name in wanted]
        messages = self.program.messages(self.program.lines())
        keys = {m["stream"]: _key(m) for m in messages if m["type"] == "SCHEMA"}
        return [Stream(name, name, key=key) for name, key in keys.items()]

    def read(self, streams: list[Stream], state: Any) -> Generator[Message]:
        catalog, appeared = self._selecting(streams), set[str]()
        # Older taps know only `--properties`. Some of them ignore `--catalog`, and read nothing.
        for option in ("catalog", "properties") if catalog else ("catalog",):
            try:
                with closing(self.program.lines(state=state, **{option: catalog})) as lines:
                    yield from self._parse(lines, streams, appeared)
            except Failed as error:
                if appeared or not error.refuses(f"--{option}"):
                    raise
            if appeared:
                break
        self.program.require((stream.table for stream in streams), appeared)

    def _discovered(self) -> list[dict[str, Any]] | None:
        """None if the tap has no catalog: it refuses the option, or starts to send rows."""
        printed: list[bytes] = []
        try:
            with closing(self.program.lines("--discover")) as lines:
                for line in lines:
                    if not printed and not line.lstrip().startswith(b"{"):
                        self.program.log(line.decode(errors="replace"))
                    elif not printed and b'"type"' in line and b'"streams"' not in line:
                        return None
                    else:
                        printed.append(line)
            text = b"".join(printed).decode()
            return json.JSONDecoder(parse_float=Decimal).raw_decode(text.lstrip())[0]["streams"]
        except Failed as error:
            if error.refuses("--discover"):
                return None
            raise
        except (ValueError, LookupError):
            hint = "Check that the program is a Singer tap."
            raise self.program.error("printed no catalog for --discover", hint) from None

    def _selecting(self, streams: list[Stream]) -> dict[str, Any] | None:
        """The whole catalog, since a tap may read a stream that it does not find there."""
        if self._catalog is None:
            return None
        chosen, entries = {stream.id: stream for stream in streams}, deepcopy(self._catalog)
        for entry in entries:
            stream, own = chosen.get(_id(entry)), _metadata(entry)
            own["selected"] = entry.setdefault("schema", {})["selected"] = bool(stream)
            for each in entry["metadata"] if stream else ():
                if each["metadata"].get("inclusion") != "unsupported":
                    each["metadata"]["selected"] = True
            if stream and stream.method:
                own["replication-method"] = entry["replication_method"] = METHODS[stream.method]
            if stream and stream.cursor:
                own["replication-key"] = entry["replication_key"] = stream.cursor
        return {"streams": entries}

    def _parse(
        self, lines: Iterator[bytes], streams: list[Stream], appeared: set[str]
    ) -> Iterator[Message]:
        tables = {s.name: s.table for s in streams} | {s.id: s.table for s in streams}
        versions: dict[str, Any] = {}
        for message in self.program.messages(lines):
            try:
                kind = message["type"].upper()
                if kind == "STATE":
                    yield State(None, message["value"])
                if not (table := tables.get(message.get("stream", ""))):
                    continue
                appeared.add(table)
                if kind == "RECORD":
                    if (version := message.get("version")) and version != versions.get(table):
                        versions[table] = version
                        yield Version(table, str(version), is_active=False)
                    yield Record(table, {**message["record"]})
                elif kind == "SCHEMA":
                    has_cursor = bool(message.get("bookmark_properties"))
                    yield Schema(table, message["schema"], _key(message), has_cursor)
                elif kind == "ACTIVATE_VERSION":
                    versions[table] = message["version"]
                    yield Version(table, str(message["version"]), is_active=True)
                elif kind == "BATCH":
                    for url in message["manifest"]:
                        yield from (Record(table, r) for r in self._batch(url, message["encoding"]))
            except (KeyError, TypeError, AttributeError):
                raise self.program.error(f"printed a malformed {message['type']}") from None

    def _batch(self, url: str, encoding: dict[str, str]) -> Iterator[Row]:
        address, form = urlsplit(url), encoding["format"]
        if address.scheme not in ("file", "") or form not in ("jsonl", "parquet"):
            raise self.program.error(
                f"sent a batch as {form} at {address.scheme}://",
                "In its `batch_config`, ask for jsonl or parquet under a file:// root.",
            )
        path = self.program.folder / url2pathname(address.netloc + address.path)
        try:
            if form == "parquet":
                yield from (row for part in file_batches(str(path), form) for row in part.rows())
                return
            with (gzip.open if encoding.get("compression") == "gzip" else open)(path, "rb") as file:
                for line in filter(bytes.strip, file):
                    self.program.printed += len(line)
                    yield {**json.loads(line, parse_float=Decimal)}
        except (OSError, EOFError, ValueError) as error:
            cause = type(error).__name__
            raise self.program.error(
                f"sent a batch that cannot be read ({cause}): {path}"
            ) from None


def _stream(entry: dict[str, Any]) -> Stream:
    own = _metadata(entry)
    cursors = own.get("valid-replication-keys") or []
    cursor = own.get("replication-key") or entry.get("replication_key")
    cursor = cursor or (cursors if isinstance(cursors, str) else next(iter(cursors), None))
    said = own.get("forced-replication-method") or own.get("replication-method")
    said = said or entry.get("replication_method")
    method: Any = next((ours for ours, theirs in METHODS.items() if theirs == said), None)
    if not method and own.keys() & OF_A_DATABASE:
        method = "full"
    method = method or ("incremental" if cursor else None)
    key = _key(entry) or own.get("table-key-properties") or own.get("view-key-properties") or []
    name = entry.get("stream") or _id(entry)
    return Stream(name, _id(entry), method, None if method == "full" else cursor, _listed(key))


def _id(entry: dict[str, Any]) -> str:
    return entry.get("tap_stream_id") or entry["stream"]


def _key(holder: dict[str, Any]) -> list[str]:
    return _listed(holder.get("key_properties") or [])


def _listed(key: str | list[str]) -> list[str]:
    return [key] if isinstance(key, str) else key


def _metadata(entry: dict[str, Any]) -> dict[str, Any]:
    """That of the stream itself, which is added if it is missing."""
    entry["metadata"] = every = entry.get("metadata") or []
    if all(each["breadcrumb"] for each in every):
        every.append({"breadcrumb": [], "metadata": {}})
    return next(each["metadata"] for each in every if not each["breadcrumb"])


TYPE = SourceType(("singer",), build, check, connectors.deciding, parallelizes=True)
