"""How a REST source talks to its server: politely, exactly, and with no URL's query in an error."""

import json
import logging
import threading
import time
from decimal import Decimal
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import dlt
from dlt.common.configuration import resolve_configuration
from dlt.common.configuration.specs import RuntimeConfiguration
from dlt.sources.helpers.requests import Client
from requests import HTTPError, PreparedRequest, RequestException, Response, Session
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from project import masking
from project.errors import RunError
from project.runtime.failures import causes

TOO_MANY_REQUESTS = 429
FLOAT_DIGITS = 15
HINTS = {
    401: "Check the source's auth and its secret.",
    403: "Check the source's auth and its secret.",
    404: "Check base_url and the endpoint's path.",
    TOO_MANY_REQUESTS: "The rate limit did not lift in time. Run again later.",
}


def open_session() -> Session:
    """dlt's session, which retries server errors and lost connections as `runtime` says."""
    config = resolve_configuration(RuntimeConfiguration())
    client = Client(raise_for_status=False, status_codes=range(500, 600))
    client.update_from_config(config)
    session, adapter = client.session, PoliteAdapter(config)
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    session.send = partial(_send, session.send)  # type: ignore[method-assign]
    return session


def place(url: str | None) -> str:
    """A URL without its query and password, where a key under any name may be."""
    parts = urlsplit(url or "")
    return masking.mask(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")


def _send(send: Any, request: PreparedRequest, **options: Any) -> Response:
    # OAuth tokens come from the server, so no configuration has shown them to the mask.
    if authorization := request.headers.get("Authorization"):
        masking.remember(str(authorization).rpartition(" ")[2])
    try:
        return send(request, **options)
    except HTTPError as error:
        status = error.response.status_code
        said = f"{place(request.url)} answered {status} {error.response.reason}"
        failure = RunError(
            f"{said}{excerpt(error.response, error.response.text)}", HINTS.get(status)
        )
    except RequestException as error:
        *_, cause = causes(error)
        reason = getattr(cause, "strerror", None) or type(error).__name__
        hint = "Check base_url, and that the server is up."
        failure = RunError(f"cannot read {place(request.url)}: {reason}", hint)
    # Raised out here, it has no link to the exception that quotes the whole URL.
    raise failure


def excerpt(response: Response, said: str) -> str:
    """The start of what the server said, less the values that it may echo from the query."""
    if said.lstrip().startswith("<"):
        return ""
    text = masking.mask(" ".join(said[:5000].split()))
    for _, value in parse_qsl(urlsplit(response.url).query):
        if len(value) >= masking.SHORTEST_UNNAMED_SECRET:
            text = text.replace(value, masking.MASK)
    return f": {text[:200]}" if text else ""


class PoliteAdapter(HTTPAdapter):
    """After a 429, every thread waits, and from then on they send one request at a time."""

    def __init__(self, config: RuntimeConfiguration) -> None:
        super().__init__()
        self.limits = config
        self.turn = threading.Lock()
        self.resume_at: float | None = None
        self.refusals = 0

    def send(self, request: PreparedRequest, *args: Any, **options: Any) -> Response:
        if self.resume_at is None:
            response = self._send_in_time(request, *args, **options)
            if not self._must_repeat(response):
                return response
        with self.turn:
            while True:
                response = self._send_in_time(request, *args, **options)
                is_refused = response.status_code == TOO_MANY_REQUESTS
                self.refusals = self.refusals + 1 if is_refused else 0
                if not self._must_repeat(response):
                    return response

    def _send_in_time(self, *args: Any, **options: Any) -> Response:
        # Ctrl-C does not reach this thread, but the source is gone once the extraction has ended.
        while dlt.current.source() and time.monotonic() < (self.resume_at or 0):
            time.sleep(0.05)
        return super().send(*args, **options)

    def _must_repeat(self, response: Response) -> bool:
        if response.status_code != TOO_MANY_REQUESTS:
            return False
        try:
            wait = Retry().parse_retry_after(response.headers.get("Retry-After", ""))
        except InvalidHeader:
            wait = self.limits.request_backoff_factor * 2**self.refusals
        attempts, longest = self.limits.request_max_attempts, self.limits.request_max_retry_delay
        if self.refusals + 1 >= attempts or wait > longest:
            return False
        logging.getLogger("project").info("%s: rate limited for %.0f s", place(response.url), wait)
        self.resume_at = max(self.resume_at or 0, time.monotonic() + wait)
        response.close()
        return True

    def build_response(self, req: PreparedRequest, resp: Any) -> Response:
        response = super().build_response(req, resp)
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
