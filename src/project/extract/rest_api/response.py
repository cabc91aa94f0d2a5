"""One answer of a server: read within limits, parsed exactly, and quoted with no secret."""

import json
import re
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from decimal import Decimal
from tempfile import SpooledTemporaryFile
from threading import Thread
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import dlt
from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter

from project import masking
from project.errors import RunError
from project.rows.values.numerals import DOUBLE_DIGITS, fits_double

MB = 2**20
MAX_RESPONSE_MB = 512
# The rest of a body waits on the disk, so that one with no end is refused in little memory.
IN_MEMORY = 16 * MB
TIMEOUTS_PER_REQUEST = 5
MAX_NESTING = 100
# Ctrl-C does not reach a worker thread, so a waiting one asks this often, in seconds, for
# dlt.current.source(), which raises once the extraction has ended.
POLL = 0.05
# Patterns of paths whose groups must not be shown.
HIDDEN_PATHS: set[str] = set()


class CutShort(RunError):
    """The server will not give the rest of a list. Asked in another way, it might."""


def sleep_until(moment: float) -> None:
    while (left := moment - time.monotonic()) > 0 and dlt.current.source():
        time.sleep(min(left, POLL))


class BoundedAdapter(HTTPAdapter):
    def __init__(self, megabytes: float, timeout: float) -> None:
        super().__init__()
        self.megabytes, self.seconds = megabytes, timeout * TIMEOUTS_PER_REQUEST

    def send(self, request: PreparedRequest, *args: Any, **options: Any) -> Response:
        """In a daemon thread, so that a server that hangs cannot keep the process alive."""
        answer: Future[Response] = Future()
        begun: list[Response] = []

        def fetch() -> None:
            try:
                begun.append(HTTPAdapter.send(self, request, *args, **options))
                answer.set_result(self._read(begun[0]))
            except Exception as error:
                answer.set_exception(error)

        deadline = time.monotonic() + self.seconds
        Thread(target=fetch, daemon=True).start()
        while not wait([answer], POLL).done:
            dlt.current.source()
            if time.monotonic() > deadline:
                with suppress(IndexError, OSError, RuntimeError, ValueError):
                    begun[0].raw.shutdown()  # Ends the thread, if it is reading the body.
                raise RunError(
                    f"{place(request.url)} did not finish its answer in {self.seconds:g} s",
                    "Ask for smaller pages, or raise runtime.request_timeout: a request may take "
                    f"{TIMEOUTS_PER_REQUEST} times as long.",
                )
        return answer.result()

    def _read(self, response: Response) -> Response:
        with response, SpooledTemporaryFile(IN_MEMORY) as body:
            for unpacked in response.iter_content(MB // 4):
                body.write(unpacked)
                if body.tell() > self.megabytes * MB:
                    raise RunError(
                        f"{place(response.url)} answered with more than {self.megabytes:g} MB",
                        "Ask for smaller pages, or raise max_response_mb under client.",
                    )
            body.seek(0)
            response._content = body.read()
        if "charset" not in response.headers.get("Content-Type", "").lower():
            response.encoding = "utf-8"  # requests takes text/plain for Latin-1.
        response.__class__ = ExactResponse
        return response


class ExactResponse(Response):
    parsed: tuple[bytes | None, Any] = (None, None)

    def json(self, **_: object) -> Any:
        # A response action may have replaced the content since it was last parsed.
        if self.parsed[0] is not self.content and self.status_code != 204:
            self.parsed = self.content, self._parse()
        return self.parsed[1]

    def _parse(self) -> object:
        try:
            text = self.content.decode(self.encoding or "utf-8").removeprefix("\ufeff")
            document = json.loads(text, parse_float=exact_number)
            _check_nesting(document)
        except RecursionError:
            raise RunError(
                f"{place(self.url)} answered with JSON nested more than {MAX_NESTING} levels deep",
                "Ask the endpoint for fewer levels or fields.",
            ) from None
        except (ValueError, LookupError, ArithmeticError):
            kind = self.headers.get("Content-Type", "no content type")
            raise RunError(
                f"{place(self.url)} did not answer with valid JSON ({kind})",
                "It may be a sign-in or maintenance page. Check the URL and the auth. For CSV or "
                "JSON Lines, write under its endpoint `format: csv` or `format: jsonl`.",
            ) from None
        except MemoryError:
            raise RunError(
                f"{place(self.url)} answered with more JSON than fits in memory",
                "Ask for smaller pages.",
            ) from None
        return document


def _check_nesting(document: object) -> None:
    """Fails as the parser itself does, some hundred levels further down."""
    level: list[Any] = [[document]]
    for _ in range(MAX_NESTING + 1):
        level = [
            value
            for part in level
            for value in (part.values() if type(part) is dict else part)
            if type(value) is dict or type(value) is list
        ]
        if not level:
            return
    raise RecursionError


def exact_number(text: str) -> float | Decimal:
    """A float, as in dlt, unless that would change the number."""
    is_short = len(text) <= DOUBLE_DIGITS and "e" not in text and "E" not in text
    return float(text) if is_short or fits_double(Decimal(text)) else Decimal(text)


def place(url: str | None) -> str:
    """A URL without its query and password, where a key under any name may be."""
    parts = urlsplit(url or "")
    for found in filter(None, (re.search(path, parts.path) for path in HIDDEN_PATHS)):
        for value in found.groups():
            masking.remember(value)
    return masking.mask(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")


def excerpt(response: Response, said: str) -> str:
    """The start of what the server said, less the values that it may echo from the request."""
    if said.lstrip().startswith("<"):
        return ""
    text = masking.mask(" ".join(said[:5000].split()))
    request = response.request
    sent = [value for _, value in parse_qsl(urlsplit(response.url).query)]
    sent += [word for word in re.findall(r"[\w-]+", str(request.body)) if re.search(r"\d", word)]
    for value in map(str, [*sent, *request.headers.values()]):
        if len(value) >= masking.SHORTEST_UNNAMED_SECRET:
            text = text.replace(value, masking.MASK)
    return f": {text[:200]}" if text else ""
