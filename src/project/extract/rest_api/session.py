"""How a REST source talks to its server: politely, and with no URL's query in an error."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext, suppress
from copy import copy
from functools import partial
from threading import RLock
from typing import Any
from urllib.parse import parse_qs, urljoin, urlsplit
from weakref import WeakKeyDictionary

import dlt
from dlt.common.configuration import resolve_configuration
from dlt.common.configuration.specs import RuntimeConfiguration
from dlt.sources.helpers.requests import Session
from dlt.sources.helpers.requests.retry import DEFAULT_RETRY_EXCEPTIONS, DEFAULT_RETRY_STATUS
from dlt.sources.helpers.rest_client.auth import APIKeyAuth
from requests import PreparedRequest, Request, RequestException, Response
from requests.utils import get_auth_from_url
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from project import masking
from project.environment.failures import causes
from project.errors import RunError
from project.extract.rest_api import graphql
from project.extract.rest_api.oauth import CheckedOAuth
from project.extract.rest_api.origins import Origin, Trust
from project.extract.rest_api.response import POLL, BoundedAdapter, CutShort, excerpt, place
from project.unix_time import unit_of

HINTS = {
    **dict.fromkeys((401, 403), "Check the source's auth and its secret."),
    404: "Check base_url and the endpoint's path.",
}
# How searches refuse a page that is too far on.
REFUSALS = (400, 403, 413, 416, 422)
RATE_LIMIT = re.compile(rb"rate.?limit.{0,20}(exceed|reach)|(exceed|reach).{0,30}rate.?limit", re.I)


class TryAgain(RequestException):
    pass


def try_again(response: Response, *_: object, **__: object) -> None:
    """`action: retry`, under `response_actions`."""
    raise TryAgain(response=response)


class Unsigned(PreparedRequest):
    """Prepared for each attempt and each redirect, whose credentials may differ from the last."""

    def __init__(self, request: Request) -> None:
        super().__init__()
        self.request, self.url = request, request.url


class PoliteSession(Session):
    """Retries as `runtime` says. At a rate limit, every thread waits, and then they take turns."""

    def __init__(self, allowed: tuple[Origin, ...], megabytes: float) -> None:
        self.limits = resolve_configuration(RuntimeConfiguration())
        super().__init__(self.limits.request_timeout, raise_for_status=False)
        for scheme in ("http://", "https://"):
            self.mount(scheme, BoundedAdapter(megabytes, self.limits.request_timeout))
        # For the OAuth request; those for pages bring hooks of their own.
        self.hooks["response"].append(lambda response, **_: response.raise_for_status())
        self.allowed = allowed
        # dlt sends one Request for all of an endpoint's pages, and changes its URL.
        self.trusts: WeakKeyDictionary[Request, Trust] = WeakKeyDictionary()
        self.turn = RLock()
        self.resume_at = 0.0

    def prepare_request(self, request: Request) -> PreparedRequest:
        return Unsigned(request)

    def resolve_redirects(self, *_: object, **__: object) -> Iterator[Response]:
        """`send` follows them: requests would take every header but two to another server."""
        return iter(())

    def send(self, unsigned: Unsigned, **options: Any) -> Response:  # type: ignore[override]
        request = unsigned.request
        trust = self.trusts.get(request) or Trust(request.url, self.allowed)
        for _ in range(self.max_redirects):
            response = self._answer(request, trust, options)
            if not response.is_redirect:
                return response
            request = self._redirected(request, response)
            options |= self.merge_environment_settings(request.url, {}, None, None, None)
        hint = "It may lead to a sign-in page. Check the URL and the auth."
        raise RunError(f"{place(unsigned.url)} redirects {self.max_redirects} times over", hint)

    def _answer(self, request: Request, trust: Trust, options: dict[str, Any]) -> Response:
        attempt, retry_at, stranger = 1, 0.0, None
        oauth = request.auth if isinstance(request.auth, CheckedOAuth) else None
        may_renew = bool(oauth)
        with ExitStack() as held:
            while True:
                if self.resume_at:
                    held.enter_context(self.turn)
                while time.monotonic() < max(retry_at, self.resume_at) and dlt.current.source():
                    time.sleep(POLL)
                try:
                    if trust.covers(origin := Origin.of(request.url)):
                        with self.turn if oauth else nullcontext():
                            prepared = self._signed(request)
                    else:
                        prepared, stranger, may_renew = trust.anonymous(request), origin, False
                        _note(request, origin)
                    prepared.hooks["response"].insert(0, partial(_raise_if_passing, may_renew))
                    return super().send(prepared, **options)
                except RequestException as error:
                    if oauth and may_renew and getattr(error.response, "status_code", 0) == 401:
                        # Others wait for the new token, and may have fetched one already.
                        held.enter_context(self.turn)
                        if oauth.has_signed(prepared):
                            oauth.access_token, may_renew = None, False
                        continue
                    failure, pause = _explain(request, error, stranger), self._pause(error, attempt)
                    if pause is None:
                        break
                    attempt, retry_at, may_renew = (
                        attempt + 1,
                        time.monotonic() + pause,
                        bool(oauth),
                    )
                    if _is_rate_limit(error.response):
                        self.resume_at = max(self.resume_at, retry_at)
                logging.getLogger("project").info("%s; again in %.0f s", failure.message, pause)
        raise failure  # Out here, it has no link to the exception that quotes the whole URL.

    def _signed(self, request: Request) -> PreparedRequest:
        auth = request.auth
        is_in_query = isinstance(auth, APIKeyAuth) and auth.location != "header"
        if is_in_query and parse_qs(urlsplit(request.url).query).get(auth.name) == [auth.api_key]:
            request = copy(request)
            request.auth = None  # The server's link has the key already.
        prepared = super().prepare_request(request)
        # No configuration has shown the mask what requests makes of a URL's password.
        masking.remember(str(prepared.headers.get("Authorization", "")).rpartition(" ")[2])
        return prepared

    def _redirected(self, request: Request, response: Response) -> Request:
        moved, method = copy(request), response.request.copy()
        self.rebuild_method(method, response)
        moved.method, moved.params = method.method, {}
        if response.status_code not in (307, 308):
            moved.data = moved.json = None
        if not moved.auth and any(login := get_auth_from_url(request.url)):
            moved.auth = login
        try:
            moved.url = urljoin(response.url, self.get_redirect_target(response))
        except ValueError:
            hint = "Check base_url and the endpoint's path."
            raise RunError(f"{place(response.url)} redirects to no valid URL", hint) from None
        return moved

    def _pause(self, error: RequestException, attempt: int) -> float | None:
        """The seconds until the next attempt, or None if there is to be none."""
        response, longest = error.response, self.limits.request_max_retry_delay
        may_pass = (
            getattr(response, "status_code", 0) in DEFAULT_RETRY_STATUS
            or _is_rate_limit(response)
            or isinstance(error, (TryAgain, *DEFAULT_RETRY_EXCEPTIONS))
        )
        if not may_pass or attempt >= self.limits.request_max_attempts:
            return None
        if response is None or (asked := _asked_pause(response)) is None:
            refill = 0 if response is None else graphql.seconds_to_refill(response)
            return min(
                max(self.limits.request_backoff_factor * 2.0 ** (attempt - 1), refill), longest
            )
        return asked if asked <= longest else None


def _raise_if_passing(may_renew: bool, response: Response, **_: object) -> None:
    """Comes before response_actions: to ignore what is forbidden is not to ignore a rate limit."""
    status = response.status_code
    if (status == 401 and may_renew) or (status == 403 and _is_rate_limit(response)):
        response.raise_for_status()
    if graphql.is_throttled(response):
        try_again(response)


def _is_rate_limit(response: Response | None) -> bool:
    if response is not None and graphql.is_throttled(response):
        return True
    if response is None or response.status_code != 403:
        return getattr(response, "status_code", 0) == 429
    return _asked_pause(response) is not None or bool(RATE_LIMIT.search(response.content[:2000]))


def _asked_pause(response: Response) -> float | None:
    said = {re.sub("^x-|-", "", name.lower()): value for name, value in response.headers.items()}
    is_spent = said.get("ratelimitremaining") == "0"
    asked = said.get("retryafter") or (said.get("ratelimitreset", "") if is_spent else "")
    if re.fullmatch(r"\d+(\.\d+)?", asked):
        unit = unit_of(asked)  # Without one, these are seconds from now.
        return max(float(asked) / unit - time.time(), 0) + 1 if unit else float(asked)
    with suppress(InvalidHeader, ValueError, OverflowError):
        return Retry().parse_retry_after(asked)
    return None


def _note(request: Request, origin: Origin) -> None:
    """A server may show a stranger fewer rows, and still answer 200."""
    if request.auth or request.headers:
        note = f"{origin} was read without the source's headers and auth. {origin.how_to_allow}"
        if note not in (notes := dlt.current.resource_metrics().setdefault("notes", [])):
            notes.append(note)


def _explain(request: Request, error: RequestException, stranger: Origin | None) -> RunError:
    if (response := error.response) is None:
        *_, cause = causes(error)
        reason = getattr(cause, "strerror", None) or type(error).__name__
        hint = "Check the URL, and that the server is up."
        url = (error.request or request).url  # It may be that of a token.
        return RunError(f"cannot read {place(url)}: {reason}", hint)
    said = f"{response.status_code} {response.reason}{excerpt(response, response.text)}"
    message = f"{place(response.url)} answered {said}"
    if _is_rate_limit(response):
        return RunError(message, "The rate limit did not lift in time. Run again later.")
    if stranger and response.status_code < 500:
        return RunError(message, f"It was sent no credentials. {stranger.how_to_allow}")
    kind = CutShort if response.status_code in REFUSALS else RunError
    return kind(message, HINTS.get(response.status_code))
