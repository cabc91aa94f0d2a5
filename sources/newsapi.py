"""Articles from NewsAPI's /v2/everything, or from a saved response.

NewsAPI sorts newest first, and its free plan shows only the first 100 results of a search. So a
window of time is read by moving its end back to the oldest article seen, again and again. What
is left of the window is kept in the pipeline's state, and a run that stops is resumed from it.
"""

import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any

import dlt
from dlt.sources.helpers import requests
from pydantic import AfterValidator, BaseModel, BeforeValidator, TypeAdapter, field_validator
from pydantic_core import PydanticCustomError

from project import RunError, UsageError, stop_early

# The free plan shows an article a day after it was published, and outlets add delays of their own.
OVERLAP = timedelta(hours=48)
# One month, less a margin for the clocks' difference.
FREE_PLAN = timedelta(days=30, minutes=-10)
SECOND = timedelta(seconds=1)
REMOVED = "[Removed]"

log = logging.getLogger("project")

Page = list[dict[str, Any]]
Text = Annotated[str | None, AfterValidator(lambda text: (text or "").strip() or None)]
Link = Annotated[
    str | None,
    BeforeValidator(lambda link: link if str(link).startswith(("http://", "https://")) else None),
]
Instant = Annotated[
    datetime,
    AfterValidator(lambda time: time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)),
]
instant = TypeAdapter(Instant).validate_python


class Outlet(BaseModel):
    id: Text = None
    name: Text = None


class Article(BaseModel):
    """Fields are spelled as NewsAPI spells them; dlt stores them in snake case."""

    url: str
    title: str
    publishedAt: Instant
    source: Outlet = Outlet()
    author: Text = None
    description: Text = None
    content: Text = None
    urlToImage: Link = None

    @field_validator("url", "title")
    @classmethod
    def _is_real(cls, text: str) -> str:
        if not text.strip():
            raise ValueError("is blank")
        if text.strip() == REMOVED:
            # Routine: "discard" keeps these from counting towards max_rejected.
            raise PydanticCustomError(
                "discard", "is [Removed], the placeholder for a withdrawn article"
            )
        return text.strip()


@dlt.source
def source(
    query: str,
    api_key: str = dlt.secrets.value,
    base_url: str = "https://newsapi.org/v2",
    language: str | None = None,
    start: Any = None,
) -> Any:
    """Every article that matches `query`, from `start` or as far back as the free plan allows."""
    url = base_url.rstrip("/").removesuffix("/v2") + "/v2/everything"
    search = Search(url, api_key.strip(), query, language)
    try:
        earliest = instant(start) if start else None
    except ValueError:
        raise UsageError(f"newsapi: start '{start}' is not a date", "Write 2025-01-31.") from None

    @dlt.resource
    def articles(
        cursor: Any = dlt.sources.incremental("publishedAt"),  # noqa: B008
    ) -> Iterator[Page]:
        cursor.advance(None)  # Keep every row that NewsAPI sends: the merge drops repeats.
        if cursor.end_value:
            backfill = new_window(instant(cursor.initial_value), instant(cursor.end_value))
            pages = search.read(backfill, strict=True)
        else:
            pages = changed(read_new(search, cursor, earliest))
        try:
            yield from pages
        except Refusal as refusal:
            if refusal.code != "rateLimited" and not search.answered:
                raise
            stop_early(f"{refusal}\nWhat was fetched is kept, and the next run carries on.")

    return articles


@dlt.resource(name="articles")
def sample(path: str = dlt.config.value) -> Iterator[Page]:
    """The articles of a saved response."""
    yield from changed([json.loads(Path(path).read_bytes())["articles"]])


def changed(pages: Iterable[Page]) -> Iterator[Page]:
    """Empty a page that the last run read word for word, so that no news means no write."""
    state = dlt.current.resource_state()
    known, state["digests"] = set(state.get("digests", [])), []
    for page in pages:
        digests = [sha256(json.dumps(article).encode()).hexdigest()[:16] for article in page]
        state["digests"] += digests
        yield [] if known.issuperset(digests) else page


def read_new(search: "Search", cursor: Any, start: datetime | None) -> Iterator[Page]:
    """Finish the window that the last run left, then read from the cursor to the present."""
    state = dlt.current.resource_state()
    settings = [search.query, search.language, start and start.isoformat()]
    first_run = state.get("settings") != settings
    if first_run:
        state.update(settings=settings, window=None, newest=None)
    if state["window"] and state["window"]["to"]:
        yield from search.read(state["window"])
    if not state["window"]:
        since = start or datetime.now(UTC) - FREE_PLAN
        if state["newest"]:
            since = instant(state["newest"]) - OVERLAP
        state["window"] = new_window(max(since, start or since))
    for page in search.read(state["window"], strict=bool(start and not state["newest"])):
        # An article dated in the future must not carry the cursor past those still to come.
        past = [time.isoformat() for time in times(page) if time <= datetime.now(UTC)]
        state["newest"] = max([*past, state["newest"] or ""]) or None
        cursor.advance(state["newest"])
        yield page
    if not start and not state["newest"]:
        # Nothing in a month. With no `from`, NewsAPI goes as far back as this key's plan allows.
        state["window"] = new_window(None)
        yield from search.read(state["window"])


def new_window(since: datetime | None, until: datetime | None = None) -> dict[str, Any]:
    """A span of time still to read, and the place in it. Emptied once it has been read."""
    return {"from": since, "to": until, "page": 1, "seen": 0}


def times(page: Page) -> Iterator[datetime]:
    """When the articles were published, leaving out placeholders and unreadable dates."""
    for article in page:
        try:
            if (
                article["title"] != REMOVED
                and (time := instant(article["publishedAt"])).year > 1970
            ):
                yield time
        except (KeyError, TypeError, ValueError):
            continue


class Refusal(RunError):
    def __init__(self, code: str, message: str) -> None:
        hints = {
            "rateLimited": "The quota of requests is spent.",
            "apiKeyInvalid": "Check api_key in .dlt/ or in SOURCES__NEWSAPI__API_KEY.",
            "parameterInvalid": "Check query and language; start and --from must be in your plan.",
        }
        super().__init__(f"NewsAPI: {message} ({code})", hints.get(code))
        self.code = code


@dataclass
class Search:
    url: str
    api_key: str
    query: str
    language: str | None
    answered: bool = False

    def read(self, window: dict[str, Any], strict: bool = False) -> Iterator[Page]:
        """Yield the window's articles, shrinking it. `strict` insists on the window's start."""
        previous = None
        while window:
            try:
                page, total = self.get(window)
            except Refusal as refusal:
                self.recover(window, refusal, strict)
                continue
            if (missed := window.pop("older", 0) - total) > 0:
                stop_early(
                    f"{missed} articles of {window['to'] + SECOND:%F %T} are out of reach: more"
                    " were published in that second than your NewsAPI plan shows for one search"
                )
            yield page
            window["seen"] += len(page)
            if not page or window["seen"] >= total:
                window.clear()
            elif window["page"] > 1 and page == previous:
                raise Refusal("repeated", "the same page came twice")
            else:
                narrow(window, page, total)
            previous = page

    def recover(self, window: dict[str, Any], refusal: Refusal, strict: bool) -> None:
        if refusal.code == "maximumResultsReached" and window.get("crowded"):
            older = window.pop("crowded")
            window.update(new_window(window["from"], window["to"] - SECOND), older=older)
        elif refusal.code == "parameterInvalid" and window["from"] and not strict:
            log.warning("newsapi: your plan no longer reaches back to %s", window["from"].date())
            window.update(new_window(None, window["to"]))
        else:
            raise refusal

    def get(self, window: dict[str, Any]) -> tuple[Page, int]:
        span = {end: f"{window[end]:%Y-%m-%dT%H:%M:%S}" for end in ("from", "to") if window[end]}
        params = {"q": self.query, "language": self.language, "sortBy": "publishedAt"}
        # 429 is not retried: the quota comes back in hours.
        client = requests.Client(
            raise_for_status=False, status_codes=range(500, 600), request_max_attempts=3
        )
        try:
            response = client.get(
                self.url,
                params={**params, **span, "pageSize": 100, "page": window["page"]},
                headers={"X-Api-Key": self.api_key},
                allow_redirects=False,  # The key would follow to the other host.
            )
        except requests.RequestException as error:
            raise Refusal(type(error).__name__, f"{self.url} cannot be reached") from error
        try:
            body = response.json()
            if body["status"] != "ok":
                raise Refusal(body["code"], body["message"])
            page, total = list(body["articles"] or []), int(body["totalResults"])
        except (KeyError, TypeError, ValueError):
            problem = f"{self.url} did not answer with articles"
            raise Refusal(f"HTTP {response.status_code}", problem) from None
        self.answered = True
        return page, total


def narrow(window: dict[str, Any], page: Page, total: int) -> None:
    """End the window at the page's last article or, where that gains nothing, turn the page."""
    last = next(times(page[::-1]), None)
    end = last and (last + timedelta(microseconds=999_999)).replace(microsecond=0)
    window.pop("crowded", None)
    if end and (not window["to"] or end < window["to"]):
        window.update(new_window(window["from"], end))
        return
    window["page"] += 1
    if end and end <= window["to"] + SECOND:
        # One second fills the page. If the plan refuses the next, step over that second.
        window["crowded"] = total - window["seen"]
