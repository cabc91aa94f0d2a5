"""Secrets are masked by value: whatever is remembered here is cut from every text we emit."""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "***"
# Masking anything shorter would garble ordinary words and numbers.
SHORTEST_SECRET = 4
SHORTEST_UNNAMED_SECRET = 8

SECRET_NAME = re.compile(
    r"passw|passphrase|secret|token|credential|private|authorization|signature|cookie|webhook"
    r"|on_failure|(api|access|account|hash|auth|subscription)[_-]?key|^(key|sig|pass|pwd|salt)$",
    re.IGNORECASE,
)
# Keys that say where or how, even when they are kept beside the secrets.
PUBLIC_NAME = re.compile(
    r"(^|_)(host|port|database|user(name)?|drivername|type|name|path|dir|url|uri|endpoint|region"
    r"|location|warehouse|role|schema|catalog|storage|bucket|project_id|style|glob|query|param"
    r"|destination|source|sample)$",
    re.IGNORECASE,
)
URL_SECRETS = re.compile(r"://[^/:@\s]*:([^\s]+)@|[?&;\s]([\w.-]+)=([^&;\s]+)")
PLACE_OR_TIME = re.compile(r"\s|^(\w+://|[./~]|[A-Za-z]:\\|\d{4}-\d\d-\d\d)")

_spellings: set[str] = set()


def remember(secret: object) -> None:
    """Mask `secret` from now on, also as it looks inside a URL, JSON or a PEM block."""
    text = str(secret).strip()
    if len(text) < SHORTEST_SECRET:
        return
    _mask_log_records()
    long_lines = [line for line in text.splitlines() if len(line) >= 2 * SHORTEST_UNNAMED_SECRET]
    _spellings.update(
        [text, quote(text), quote(text, safe=""), quote_plus(text), unquote(text), *long_lines],
        [json.dumps(text)[1:-1], repr(text)[1:-1], text.replace("'", "''")],
        [re.sub(r"(['\\])", r"\\\1", text)],  # In libpq's connection string.
    )


def mask(text: str) -> str:
    for spelling in sorted(_spellings, key=len, reverse=True):
        text = text.replace(spelling, MASK)
    return text


def mask_all(value: Any) -> Any:
    """A copy of nested data, such as rows or dlt's trace, with `mask` applied to every text."""
    if isinstance(value, dict):
        return {key: mask_all(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(mask_all, value))
    if isinstance(value, tuple) and (items := tuple(map(mask_all, value))) != value:
        return tuple.__new__(type(value), items)
    return mask(value) if isinstance(value, str) else value


def masked(value: Any, key: str = "") -> Any:
    """A copy of nested settings with secrets masked, by value and by the name of their key."""
    if isinstance(value, Mapping):
        return {name: masked(item, str(name)) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item, key) for item in value]
    if not isinstance(value, str | int) or isinstance(value, bool):
        return value
    text = str(value)
    for secret in secrets_in(key, text):
        text = text.replace(secret, MASK)
    return text if (text := mask(text)) != str(value) else value


def secrets_in(key: str, text: str, *, confidential: bool = False) -> Iterator[str]:
    """The secret parts of a setting.

    `confidential` says that it came from where secrets are kept, so a value that could be a
    token counts as one whatever its key is called.
    """
    text = text.strip()
    for password, parameter, value in URL_SECRETS.findall(text):
        unnamed = confidential and len(value) >= SHORTEST_UNNAMED_SECRET
        if password or SECRET_NAME.search(parameter) or (unnamed and is_token(parameter, value)):
            yield password or value
    # `credentials` may be a connection string or a file's path, of which only a part is secret.
    is_address = key.lower().endswith("credentials") and re.search(r"://|\.\w{2,7}$", text)
    if not text or is_address or PUBLIC_NAME.search(key):
        return
    if SECRET_NAME.search(key) or (confidential and is_token(key, text)):
        yield text


def is_token(key: str, text: str) -> bool:
    return (
        len(text) >= SHORTEST_UNNAMED_SECRET
        and not PLACE_OR_TIME.search(text)
        and not PUBLIC_NAME.search(key)
    )


def remember_all(value: object, key: str = "", *, confidential: bool = False) -> None:
    """Remember every secret in nested settings."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            remember_all(item, str(name), confidential=confidential)
    elif isinstance(value, list):
        for item in value:
            remember_all(item, key, confidential=confidential)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        for secret in secrets_in(key, str(value), confidential=confidential):
            remember(secret)


@cache
def _mask_log_records() -> None:
    """Mask at the record factory, which every logger passes, whoever set up its handlers."""
    make_record = logging.getLogRecordFactory()

    def make_masked_record(*args: object, **kwargs: object) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        try:
            message = record.getMessage()
        except (TypeError, ValueError):
            return record  # A malformed log call is for logging's own handler to report.
        if mask(message) != message:
            record.msg, record.args = mask(message), ()
        if record.exc_info:
            record.exc_text = mask(logging.Formatter().formatException(record.exc_info))
        return record

    logging.setLogRecordFactory(make_masked_record)
