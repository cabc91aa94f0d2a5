"""The config of a connector that renews its own tokens, and hands the new ones back.

An Airbyte source prints them in a CONTROL message. A Singer tap rewrites its config file.
"""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from project import masking
from project.environment.config import merge
from project.errors import RunError
from project.extract.declaration import Declaration
from project.extract.tokens import TokenStore

REFRESH_TOKEN = re.compile(r"refresh[_-]?token$", re.I)
# Other changes are not kept, since they would overrule later edits of dlt.yml.
WORTH_KEEPING = re.compile(r"token|expir", re.I)
POLL_SECONDS = 0.05


class ChangingConfig:
    """Does nothing unless `given` has a refresh token."""

    def __init__(self, declared: Declaration, given: dict[str, Any]) -> None:
        self.given = given
        self._first = "\n".join(_refresh_tokens(given))
        self._tokens = None
        if self._first:
            self._tokens = TokenStore(declared.context, declared.name, self._first)
        self._held, self._saving = ExitStack(), threading.RLock()
        self._changes: dict[str, Any] = {}
        self._failure: RunError | None = None

    @contextmanager
    def current(self) -> Iterator[dict[str, Any]]:
        """The config with the latest tokens, under their lock."""
        if not self._tokens:
            yield self.given
            return
        with self._held:
            saved = self._held.enter_context(self._tokens.locked())
            config = merge([saved.get("config"), self.given])
            if "\n" not in self._first:  # Another source of this sign-in may have renewed it.
                config = _with_token(config, saved["refresh_token"])
            self._changes = _changes(config, self.given)
            yield config

    @contextmanager
    def watching(self, file: Path, output: Iterator[bytes]) -> Iterator[Iterator[bytes]]:
        """Saves the changes in `file` and in the lines. End the process before the block ends."""
        if not self._tokens:
            yield output
            return
        done, seen = threading.Event(), file.read_bytes()

        def look() -> None:
            nonlocal seen
            with self._saving, suppress(OSError, ValueError):  # It is being written.
                if (text := file.read_bytes()) != seen:
                    self._save(json.loads(seen := text))

        def watch() -> None:
            while not done.wait(POLL_SECONDS):
                look()

        def lines() -> Iterator[bytes]:
            is_signed_in = False
            for line in output:
                self._heed(line)
                if not is_signed_in and (is_signed_in := b'"RECORD"' in line):
                    look()
                    if not any(_refresh_tokens(self._changes)):
                        self._held.close()  # Its token does not rotate, so others need not wait.
                yield line

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield lines()
        finally:
            done.set()
            watcher.join()
            look()
            for line in output:  # A run that fails leaves lines unread.
                self._heed(line)
        if self._failure:
            raise self._failure

    def _heed(self, line: bytes) -> None:
        if b'"CONTROL"' in line:
            with suppress(ValueError, KeyError, TypeError):
                self._save(json.loads(line)["control"]["connectorConfig"]["config"])

    def _save(self, config: object) -> None:
        masking.remember_all(config)
        with self._saving:
            if not (self._tokens and isinstance(config, dict)):
                return
            if (changes := merge([_changes(config, self.given), self._changes])) != self._changes:
                self._changes, self._failure = changes, None
                latest = next(_refresh_tokens(changes), self._first)
                try:
                    self._tokens.save(config=changes, refresh_token=latest)
                except RunError as error:  # Told at the end: a later token may yet be saved.
                    self._failure = error


def _refresh_tokens(config: dict[str, Any]) -> Iterator[str]:
    for key, value in sorted(config.items()):
        if isinstance(value, dict):
            yield from _refresh_tokens(value)
        elif _is_refresh_token(key, value):
            yield value.strip()


def _is_refresh_token(key: str, value: object) -> bool:
    return bool(REFRESH_TOKEN.search(key) and isinstance(value, str) and value.strip())


def _with_token(config: dict[str, Any], token: str) -> dict[str, Any]:
    found = dict(config)
    for key, value in config.items():
        if isinstance(value, dict):
            found[key] = _with_token(value, token)
        elif _is_refresh_token(key, value):
            found[key] = token
    return found


def _changes(config: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    found = {}
    for key, value in config.items():
        before = given.get(key)
        if isinstance(value, dict):
            if inner := _changes(value, before if isinstance(before, dict) else {}):
                found[key] = inner
        elif value and value != before and WORTH_KEEPING.search(key):
            found[key] = value
    return found
