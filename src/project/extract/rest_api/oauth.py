"""OAuth2 on dlt's client, which would take any answer for a token, and has no refresh tokens."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import dlt
import requests
from dlt.common import pendulum
from dlt.common.configuration import configspec, resolve_configuration
from dlt.common.configuration.specs import RuntimeConfiguration
from dlt.common.typing import TSecretStrValue
from dlt.sources.helpers.requests.retry import DEFAULT_RETRY_STATUS
from dlt.sources.helpers.rest_client.auth import OAuth2ClientCredentials

from project import masking
from project.errors import RunError
from project.extract.declaration import Declaration
from project.extract.envelope import keys
from project.extract.rest_api.response import excerpt, place
from project.extract.tokens import TokenStore

# A saved access token with fewer seconds left is not worth a try.
LEAST_LIFE = 30


@configspec
class CheckedOAuth(OAuth2ClientCredentials):
    # A header that takes the bare token, in place of `Authorization: Bearer`.
    token_header: str = ""

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        super().__call__(request)
        if self.token_header:
            signed = str(request.headers.pop("Authorization"))
            request.headers[self.token_header] = signed.removeprefix("Bearer ")
        return request

    def has_signed(self, request: requests.PreparedRequest) -> bool:
        """Whether the request has the token that is now in use."""
        sent = str(request.headers.get(self.token_header or "Authorization"))
        return sent.removeprefix("Bearer ") == self.access_token

    def parse_access_token(self, response_json: Any) -> str:
        token = response_json["access_token"] if "access_token" in keys(response_json) else None
        if not re.fullmatch(r"[ -~]+", token := str(token or "").strip()):
            raise RunError(
                f"{place(self.access_token_url)} answered with no usable access_token; its keys "
                f"are {keys(response_json)[:10]}",
                "Check access_token_url, client_id and client_secret.",
            )
        masking.remember(token)
        return token

    def parse_expiration_in_seconds(self, response_json: Any) -> int:
        """A wrong guess costs one request, since a token that is refused is renewed."""
        seconds = re.fullmatch(r"(\d{1,9})(\.\d*)?", str(response_json.get("expires_in")))
        return int(seconds[1]) if seconds else self.default_token_expiration


@configspec
class RefreshedOAuth(CheckedOAuth):
    """`refresh_token` stays the configured one. Its successors are in the store."""

    refresh_token: TSecretStrValue = None  # type: ignore[assignment]
    # Sends the client's id and secret in a header, and not in the form.
    basic_auth: bool = False

    def of_source(self, declared: Declaration) -> "RefreshedOAuth":
        self._declared, self._last_used = declared, ""
        self._tokens: TokenStore | None = None
        return self

    def obtain_token(self) -> None:
        """Runs share an access token too, since a new one may end the one before."""
        context, source = self._declared.context, self._declared.name
        self._tokens = tokens = self._tokens or TokenStore(context, source, self.refresh_token)
        timeout = resolve_configuration(RuntimeConfiguration()).request_timeout
        with tokens.locked(waiting=dlt.current.source) as saved:
            if (
                saved.get("asked") != self._asked
                or saved.get("access_token") in (None, self._last_used)
                or saved["expires_at"] < time.time() + LEAST_LIFE
            ):
                # In a thread, so that neither Ctrl-C nor a failure elsewhere drops the answer.
                with ThreadPoolExecutor(1) as thread:
                    saved = thread.submit(self._refresh, tokens, saved, timeout).result()
        self.access_token = self._last_used = saved["access_token"]
        self.token_expiry = pendulum.from_timestamp(saved["expires_at"])

    @property
    def _asked(self) -> str:
        """What the access token is good for."""
        return f"{self.access_token_url} {self.access_token_request_data}"

    def _refresh(self, tokens: TokenStore, saved: dict[str, Any], timeout: float) -> dict[str, Any]:
        form = {"grant_type": "refresh_token", "refresh_token": saved["refresh_token"]}
        if not self.basic_auth:
            form |= {"client_id": self.client_id, "client_secret": self.client_secret or None}
        response = requests.post(
            self.access_token_url,
            form | self.access_token_request_data,
            auth=(self.client_id, self.client_secret) if self.basic_auth else None,
            headers={"Accept": "application/json"},
            timeout=timeout,
            allow_redirects=False,
        )
        if response.status_code in DEFAULT_RETRY_STATUS:
            response.raise_for_status()  # The session tries again.
        answer, issued = {}, {}
        with suppress(ValueError, TypeError):
            answer = {**response.json()}
        if successor := answer.get("refresh_token"):
            issued["refresh_token"] = successor
        elif not answer.get("access_token"):
            raise RunError(
                f"{place(self.access_token_url)} gave no token. It answered "
                f"{response.status_code} {response.reason}{excerpt(response, response.text)}",
                "Check access_token_url, client_id and client_secret. If the refresh token has run "
                "out or was used elsewhere, sign in again and set the new one as refresh_token.",
            )
        try:
            issued["access_token"] = self.parse_access_token(answer)
            issued["expires_at"] = time.time() + self.parse_expiration_in_seconds(answer)
            issued["asked"] = self._asked
        finally:
            tokens.save(**issued)
        return issued


def oauth_login(declared: Declaration, auth: dict[str, Any]) -> CheckedOAuth:
    settings = {key: value for key, value in auth.items() if key != "type"}
    if "refresh_token" in settings:
        return RefreshedOAuth(**settings).of_source(declared)
    return CheckedOAuth(**settings)
