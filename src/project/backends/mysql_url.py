"""A URL as MySQL's hosts hand it out, in the words of the driver that is installed."""

import inspect
from importlib.util import find_spec

import sqlalchemy as sa

from project.errors import UsageError, suggest

# For each of MySQL's modes, PyMySQL's options. Any `ssl_` option makes it insist on TLS.
TLS_MODES = {
    "DISABLED": {"ssl_disabled": "true"},
    "PREFERRED": {},
    "REQUIRED": {"ssl_check_hostname": "false"},
    "VERIFY_CA": {"ssl_check_hostname": "false"},
    "VERIFY_IDENTITY": {"ssl_check_hostname": "true"},
}


def for_driver(url: sa.URL, owner: str) -> sa.URL:
    """`mysql://…?ssl-mode=REQUIRED`, for example. `owner` is its source or destination."""
    if url.drivername in ("mysql", "mariadb") and not find_spec("MySQLdb"):
        url = url.set(drivername=f"{url.drivername}+pymysql")
    query = {key.replace("-", "_"): value for key, value in url.query.items()}
    for key in [key for key in query if key.lower() == "sslmode"]:
        query["ssl_mode"] = query.pop(key)
    if not url.drivername.endswith("+pymysql") or not find_spec("pymysql"):
        return url.set(query=query)
    mode = str(query.pop("ssl_mode", "PREFERRED")).upper().replace("-", "_")
    if mode not in TLS_MODES:
        hint = f"Use one of: {', '.join(TLS_MODES)}."
        raise UsageError(f"{owner}: its URL has the unknown ssl-mode '{mode}'", hint)
    if mode.startswith("VERIFY") and not query.keys() & {"ssl_ca", "ssl_capath"}:
        from requests.utils import DEFAULT_CA_BUNDLE_PATH

        query["ssl_ca"] = DEFAULT_CA_BUNDLE_PATH  # With no authority, PyMySQL would check nothing.
    url = url.set(query={**query, **TLS_MODES[mode]})
    _check_options(url, owner)
    return url


def _check_options(url: sa.URL, owner: str) -> None:
    import pymysql  # type: ignore[import-untyped]

    known = inspect.signature(pymysql.Connection).parameters
    for option in url.get_dialect()().create_connect_args(url)[1]:
        if option not in known:
            hint = suggest(option, [*known, "ssl-mode"]) or "Leave it out."
            raise UsageError(f"{owner}: its URL has the unknown option '{option}'", hint)
