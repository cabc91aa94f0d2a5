"""How a REST source talks to its server: politely, exactly, and with no URL's query in an error."""

import json
import logging
import re
import time
from concurrent.futures import Future, wait
from contextlib import ExitStack
from decimal import Decimal
from itertools import count
from threading import RLock, Thread
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import dlt
from dlt.common.configuration import resolve_configuration
from dlt.common.configuration.specs import RuntimeConfiguration
from dlt.sources.helpers.requests import Session
from dlt.sources.helpers.requests.retry import DEFAULT_RETRY_EXCEPTIONS, DEFAULT_RETRY_STATUS
from requests import PreparedRequest, RequestException, Response
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from project import masking
from project.errors import RunError
from project.runtime.failures import causes

TOO_MANY_REQUESTS = 429
FLOAT_DIGITS = 15
# Ctrl-C does not reach a worker thread, so a waiting one asks this often, in seconds, for
# dlt.current.source(), which raises once the extraction has ended.
POLL = 0.05
HINTS = {
    **dict.fromkeys((401, 403), "Check the source's auth and its secret."),
    404: "Check base_url and the endpoint's path.",
    TOO_MANY_REQUESTS: "The rate limit did not lift in time. Run again later.",
}
# Patterns of paths whose groups must not be shown.
HIDDEN_PATHS: set[str] = set()


class PoliteSession(Session):
    """Retries as `runtime` says. After a 429, every thread waits, and then they take turns."""

    def __init__(self) -> None:
        self.limits = resolve_configuration(RuntimeConfiguration())
        super().__init__(self.limits.request_timeout, raise_for_status=False)
        self.mount("http://", ExactAdapter())
        self.mount("https://", ExactAdapter())
        # For the OAuth request; those for pages bring hooks of their own.
        self.hooks["response"].append(lambda response, **_: response.raise_for_status())
        self.turn = RLock()
        self.resume_at = 0.0

    def send(self, request: PreparedRequest, **options: Any) -> Response:
        # OAuth tokens come from the server, so no configuration has shown them to the mask.
        masking.remember(str(request.headers.get("Authorization", "")).rpartition(" ")[2])
        retry_at = 0.0
        with ExitStack() as held:
            for attempt in count(1):
                if self.resume_at:
                    held.enter_context(self.turn)
                while time.monotonic() < max(retry_at, self.resume_at) and dlt.current.source():
                    time.sleep(POLL)
                try:
                    return super().send(request, **options)
                except RequestException as error:
                    failure, pause = _explain(request, error), self._pause(error, attempt)
                    if pause is None:
                        break
                    retry_at = time.monotonic() + pause
                    if getattr(error.response, "status_code", None) == TOO_MANY_REQUESTS:
                        self.resume_at = max(self.resume_at, retry_at)
                logging.getLogger("project").info("%s; again in %.0f s", failure.message, pause)
        raise failure  # Out here, it has no link to the exception that quotes the whole URL.

    def _pause(self, error: RequestException, attempt: int) -> float | None:
        """The seconds until the next attempt, or None if there is to be none."""
        status, longest = (
            getattr(error.response, "status_code", 0),
            self.limits.request_max_retry_delay,
        )
        may_pass = status in DEFAULT_RETRY_STATUS or isinstance(error, DEFAULT_RETRY_EXCEPTIONS)
        if not may_pass or attempt >= self.limits.request_max_attempts:
            return None
        try:
            asked = Retry().parse_retry_after(getattr(error.response, "headers", {})["Retry-After"])
        except (KeyError, InvalidHeader):
            return min(self.limits.request_backoff_factor * 2.0 ** (attempt - 1), longest)
        return asked if asked <= longest else None


class ExactAdapter(HTTPAdapter):
    def send(self, request: PreparedRequest, *args: Any, **options: Any) -> Response:
        """In a daemon thread, so that a server that hangs cannot keep the process alive."""
        answer: Future[Response] = Future()

        def fetch() -> None:
            try:
                response = HTTPAdapter.send(self, request, *args, **options)
                _ = response.content
                answer.set_result(response)
            except Exception as error:
                answer.set_exception(error)

        Thread(target=fetch, daemon=True).start()
        while not wait([answer], POLL).done:
            dlt.current.source()
        response = answer.result()
        if "charset" not in response.headers.get("Content-Type", "").lower():
            response.encoding = "utf-8"  # requests takes text/plain for Latin-1.
        response.__class__ = ExactResponse
        return response


class ExactResponse(Response):
    parsed: tuple[bytes | None, Any] = (None, None)

    def json(self, **_: Any) -> Any:
        # A response action may have replaced the content since it was last parsed.
        if self.parsed[0] is not self.content and self.status_code != 204:
            try:
                text = self.content.decode(self.encoding or "utf-8").removeprefix("\ufeff")
                self.parsed = self.content, json.loads(text, parse_float=exact_number)
            except (ValueError, LookupError):
                kind = self.headers.get("Content-Type", "no content type")
                raise RunError(
                    f"{place(self.url)} did not answer with valid JSON ({kind})",
                    "It may be a sign-in or maintenance page. Check the URL and the auth.",
                ) from None
        return self.parsed[1]


def exact_number(text: str) -> float | Decimal:
    """A float, as in dlt, unless that would change the number."""
    number = float(text)
    is_exact = len(text) <= FLOAT_DIGITS or Decimal(repr(number)) == Decimal(text)
    return number if is_exact else Decimal(text)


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


def _explain(request: PreparedRequest, error: RequestException) -> RunError:
    shown = place(request.url)
    if (response := error.response) is not None:
        said = f"{response.status_code} {response.reason}{excerpt(response, response.text)}"
        return RunError(f"{shown} answered {said}", HINTS.get(response.status_code))
    *_, cause = causes(error)
    reason = getattr(cause, "strerror", None) or type(error).__name__
    hint = "Check the URL, and that the server is up."
    return RunError(f"cannot read {shown}: {reason}", hint)
