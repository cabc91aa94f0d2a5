"""Opens `sharepoint://site/library/folder` through Microsoft Graph."""

import logging
from asyncio import sleep
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

import httpx
from msgraphfs import MSGDriveFS
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from project.errors import RunError, UsageError, suggest

GRAPH = "https://graph.microsoft.com"
LOGIN = "https://login.microsoftonline.com"
PASSING = (429, 500, 502, 503, 504)
BROKEN_OFF = (httpx.TimeoutException, httpx.ReadError, httpx.RemoteProtocolError)
TRIES, LONGEST_WAIT, TIMEOUT = 8, 600, 60
FIRST_WAIT = 1.0


class _Busy(Exception):
    def __init__(self, response: httpx.Response) -> None:
        super().__init__(f"it answers {response.status_code} {response.reason_phrase}")
        self.seconds: float | None = None
        with suppress(KeyError, InvalidHeader):
            self.seconds = Retry().parse_retry_after(response.headers["Retry-After"])


async def _notice_busy(response: httpx.Response) -> None:
    """It sees the answers of the login and of downloads too."""
    if response.status_code in PASSING:
        raise _Busy(response)


def _origin(url: str) -> httpx.URL:
    return httpx.URL(url).copy_with(raw_path=b"/", fragment=None)


class _Library(MSGDriveFS):
    """msgraphfs tries every call only once."""

    graph = GRAPH

    async def _call_msgraph(self, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        if _origin(url) != _origin(self.graph):
            raise RunError(
                f"SharePoint links to {httpx.URL(url).host}, which must not get its token",
                "Check `graph_url` in the source's `credentials`.",
            )
        attempt = 0
        while True:
            try:
                return await super()._call_msgraph(method, url, *args, **kwargs)
            except (_Busy, *BROKEN_OFF) as error:
                attempt += 1
                asked = error.seconds if isinstance(error, _Busy) else None
                seconds = FIRST_WAIT * 2 ** (attempt - 1) if asked is None else asked
                if attempt == TRIES or seconds > LONGEST_WAIT:
                    wait = f", and asks for a wait of {asked:g} s" if asked else ""
                    raise RunError(
                        f"SharePoint is busy: {str(error) or type(error).__name__}{wait}",
                        "Nothing was loaded; run again later.",
                    ) from None
                logging.getLogger("project").info("SharePoint is busy; waiting %g s", seconds)
                await sleep(seconds)

    def listed(self, listing: str) -> Iterator[dict[str, str]]:
        url, seen = f"{self.graph}/{listing}", set()
        while url and url not in seen:
            seen.add(url)
            page = self.msgraph_get(url).json()
            yield from page["value"]
            url = page.get("@odata.nextLink")

    def id_of(self, kind: str, name: str, listing: str) -> str:
        """msgraphfs would take the first site that a search finds, whatever its name."""
        known = []
        for item in self.listed(listing):
            known.append(item.get("name", ""))
            names = known[-1], unquote(item.get("webUrl", "")).rpartition("/")[2]
            if name.casefold() in map(str.casefold, names):
                return item["id"]
        raise RunError(f"SharePoint has no {kind} named '{name}'", suggest(name, known))


def open_library(url: str, credentials: Mapping[str, str]) -> tuple[MSGDriveFS, str]:
    keys = ("tenant_id", "client_id", "client_secret")
    if missing := [key for key in keys if not credentials.get(key)]:
        raise UsageError(
            f"SharePoint needs {', '.join(missing)} in the source's `credentials`",
            "Put them in .dlt/secrets.toml, under [sources.NAME.credentials].",
        )
    site, library, folder = [*unquote(url.partition("://")[2]).split("/", 2), "", ""][:3]
    graph = credentials.get("graph_url", GRAPH).rstrip("/")
    login = credentials.get("login_url", LOGIN).rstrip("/")
    client = {
        "client_id": credentials["client_id"],
        "client_secret": credentials["client_secret"],
        "token_endpoint": f"{login}/{credentials['tenant_id']}/oauth2/v2.0/token",
        "scope": f"{graph}/.default",
        "grant_type": "client_credentials",
        "event_hooks": {"response": [_notice_busy]},
        "timeout": TIMEOUT,
    }
    fs = _Library(drive_id="unknown", oauth2_client_params=client, skip_instance_cache=True)
    fs.graph = f"{graph}/v1.0"
    site_id = fs.id_of("site", site, f"sites?search={quote(site)}")
    fs.drive_id = fs.id_of("library", library or "Documents", f"sites/{site_id}/drives")
    fs.drive_url = f"{fs.graph}/drives/{fs.drive_id}"
    return fs, "/" + folder.strip("/")
