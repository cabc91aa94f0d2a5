"""An export job: one request starts it, another asks until it is done, a third gets its rows."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from dlt.common import jsonpath
from requests import Response

from project.errors import RunError
from project.extract.envelope import is_envelope, keys, reports_failure
from project.extract.rest_api.paths import fields_of
from project.extract.rest_api.response import excerpt, place, sleep_until

INTERVAL, TIMEOUT = 10, 3600
FIRST_PAUSE = 0.1
FAILED = ("failed", "failure", "error", "errored", "aborted", "canceled", "cancelled", "expired")
Values = dict[str, Any]


def finished(
    name: str,
    job: dict[str, Any],
    started: Response,
    poll: Callable[[Values], Response | None] | None,
) -> Values | None:
    """The values of `{job.…}` once it is done. None if `response_actions` ignore an answer."""
    if reports_failure(started.json()):
        raise _error(name, started, "did not start the job", "Run again later.")
    values = _values(started)
    deadline, pause = time.monotonic() + job.get("timeout", TIMEOUT), FIRST_PAUSE
    done, failed = (
        {str(status).lower() for status in statuses}
        for statuses in (job.get("done", ()), job.get("failed", FAILED))
    )
    path = jsonpath.compile_path(job.get("status_path", "status"))
    while poll:
        if (response := poll(values)) is None:
            return None
        values |= _values(response)
        found = jsonpath.find_values(path, response.json())
        if not found and response.status_code != 202:
            what = f"has no '{path}'; its keys are {keys(response.json())[:10]}"
            raise _error(name, response, what, "Check the job's `poll` and `status_path`.")
        status = str(found[0] if found else "pending")[:40]
        if status.lower() in done:
            break
        if status.lower() in failed:
            raise _error(name, response, f"says that the job is '{status}'", "Run again later.")
        if time.monotonic() > deadline:
            what = f"says that the job is still '{status}' after {job.get('timeout', TIMEOUT):g} s"
            hint = "Raise the job's `timeout`, or list that status under `done` or `failed`."
            raise _error(name, response, what, hint)
        sleep_until(time.monotonic() + min(pause, job.get("interval", INTERVAL)))
        pause = min(2 * pause, TIMEOUT)
    return values


def downloads(path: str, values: Values) -> Iterator[Values]:
    """A field that is the whole path may be a list of links, or null if there are no rows."""
    field = path[1:-1]
    if field not in values:
        yield values
        return
    links = values[field] if isinstance(values[field], list) else [values[field]]
    yield from (values | {field: link} for link in links if link is not None)


def _values(response: Response) -> Values:
    location = (
        {"job.location": response.headers["Location"]} if "Location" in response.headers else {}
    )
    return location | fields_of(response.json(), "job")


def _error(name: str, response: Response, what: str, hint: str) -> RunError:
    document = response.json()
    said = {key: document[key] for key in keys(document) if is_envelope(key) and key != "status"}
    return RunError(
        f"{name}: {place(response.url)} {what}{excerpt(response, str(said or ''))}", hint
    )
